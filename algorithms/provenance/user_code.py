"""A user's own Python files: found from their imports, digested, and carried to workers."""

import ast
import importlib
import py_compile
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.metadata import packages_distributions, version
from importlib.util import cache_from_source, find_spec, spec_from_loader
from pathlib import Path
from typing import Any, NamedTuple, Self

from ...envs.errors import InputError

PROJECT = __name__.partition(".")[0]
_SITE = [Path(sysconfig.get_path(kind)) for kind in ("purelib", "platlib")]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_FOUNDATIONS = {*sys.stdlib_module_names, "gymnasium", "pydantic"}
_providers = cache(packages_distributions)


class Module(NamedTuple):
    path: str
    text: bytes


@dataclass(frozen=True)
class UserCode:
    """A snapshot of source files. Once it is unpickled, they can be imported without the files."""

    modules: Mapping[str, Module] = field(default_factory=dict)
    #: The versions of the installed packages that they import.
    packages: Mapping[str, str] = field(default_factory=dict)
    #: The modules that a worker imports at once, for what they register.
    entries: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        modules: dict[str, Module] = {}
        packages: dict[str, str] = {}
        entries: list[str] = []
        for part in parts:
            modules |= part.modules
            packages |= part.packages
            entries += part.entries
        return cls(modules, packages, tuple(dict.fromkeys(entries)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.modules, self.entries)


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == PROJECT


@cache
def is_library(file: str) -> bool:
    """Whether a file belongs to Python itself, or to an installed package."""
    place = Path(file)
    return _is_installed(place) or place.is_relative_to(_STANDARD_LIBRARY) or "<frozen" in file


def own_classes(cls: type) -> list[type]:
    """A class and its ancestors, without those from libraries that pessibench's classes extend."""
    ours = [ancestor for ancestor in cls.__mro__ if is_ours(ancestor.__module__)]
    theirs = {base for ancestor in ours for base in ancestor.__mro__} - set(ours)
    return [
        ancestor
        for ancestor in cls.__mro__
        if ancestor not in theirs and ancestor.__module__.partition(".")[0] not in _FOUNDATIONS
    ]


@cache
def code_of(cls: type) -> UserCode:
    """The user's code that a class is made of, as it was when this was first asked."""
    modules = {ancestor.__module__ for ancestor in own_classes(cls)}
    return UserCode.joined(code_behind(name) for name in sorted(modules) if not is_ours(name))


def code_behind(module: str) -> UserCode:
    """A loaded module's package, and whatever that imports, at any depth.

    It is empty for code with no file, such as a notebook's, or that of `python -`.
    """
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or not Path(file).is_file():
        return UserCode()
    return _code_from(module, file)


def _code_from(module: str, file: str) -> UserCode:
    modules = {module: Module(file, Path(file).read_bytes())}
    packages: dict[str, str] = {}
    home = module.partition(".")[0]
    waiting, seen = {home, *_imported(modules[module])}, {PROJECT, "__main__"}
    while waiting := waiting - seen - sys.stdlib_module_names:
        seen.add(name := waiting.pop())
        places = _places(name)
        if name != home and any(map(_is_installed, places)):
            packages |= {package: version(package) for package in _providers().get(name, ())}
            continue
        for place in places:
            for inner, found in _modules_at(name, place):
                modules[inner] = found
                waiting.update(_imported(found))
    return UserCode(modules, packages)


def load_file(path: Path) -> UserCode:
    """Run a Python file afresh. It may import the files beside it."""
    path, name = path.resolve(), path.stem
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"{path}: no such Python file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    if "." in name or _places(name) != [path]:
        raise InputError(f"{path}: its name is another module's, or has a dot. Rename the file")
    code = _code_from(name, str(path))
    for stale, module in code.modules.items():
        sys.modules.pop(stale, None)
        _refresh_bytecode(module.path)
    try:
        importlib.import_module(name)
    except Exception as error:
        raise InputError(f"{path} can't be imported: {type(error).__name__}: {error}") from error
    return UserCode(code.modules, code.packages, (name,))


def _refresh_bytecode(file: str) -> None:
    """Python would run its cached bytecode after an edit in the same second that keeps the size."""
    if Path(cache_from_source(file)).exists():
        with suppress(OSError):
            py_compile.compile(file, quiet=2)


def _imported(module: Module) -> Iterator[str]:
    """The top-level packages that a module imports, inside functions too."""
    try:
        tree = ast.parse(module.text)
    except (SyntaxError, ValueError):  # then it can't be run either
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _places(name: str) -> list[Path]:
    """A top-level package's folders, or a lone module's file."""
    if (spec := find_spec(name)) is None:
        return []
    return [Path(place) for place in spec.submodule_search_locations or [spec.origin or "?"]]


def _is_installed(place: Path) -> bool:
    return any(map(place.is_relative_to, _SITE)) or any(
        part.endswith("-packages") for part in place.parts
    )


def _modules_at(name: str, place: Path) -> Iterator[tuple[str, Module]]:
    if place.suffix == ".py":
        yield name, Module(str(place), place.read_bytes())
    elif place.is_dir():
        start = place / "__init__.py"
        yield name, Module(str(start), start.read_bytes() if start.exists() else b"")
        for inner in sorted(place.iterdir()):
            if inner.stem.isidentifier() and inner.stem not in ("__init__", "__pycache__"):
                yield from _modules_at(f"{name}.{inner.stem}", inner)


class _Importer(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # the stubs disagree
    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self.modules else None

    def get_filename(self, fullname: str) -> str:
        return self.modules[fullname].path

    def get_data(self, path: str) -> bytes:
        texts = dict(self.modules.values())
        return texts[path] if path in texts else Path(path).read_bytes()


_IMPORTER = _Importer()


def _arrive(modules: Mapping[str, Module], entries: tuple[str, ...]) -> UserCode:
    _IMPORTER.modules |= modules
    if modules and _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    for name in entries:
        importlib.import_module(name)
    return UserCode(modules, entries=entries)
