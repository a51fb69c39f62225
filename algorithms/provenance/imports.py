"""Which of pessibench's own modules some code uses, found by following its import statements."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from ...envs.moves import present_path
from .user_code import PROJECT, Module

#: One imported thing: a module, and a name in it, or None for the module as a whole.
Import = tuple[str, str | None]


def _read_sources() -> dict[str, Module]:
    root, modules = Path(__file__).parents[2], {}
    for part in ("envs", "algorithms", "suite"):
        for path in (root / part).rglob("*.py"):
            name = ".".join([PROJECT, *path.relative_to(root).with_suffix("").parts])
            modules[name.removesuffix(".__init__")] = Module(str(path), path.read_bytes())
    return modules


#: Every module of pessibench, as it was when this process loaded it.
SOURCES = _read_sources()
#: A script imports these to start an experiment, but its agents don't run them.
ENTRY_POINTS = {
    n: SOURCES[n] for n in (f"{PROJECT}.suite{end}" for end in ("", ".cli", ".notebook"))
}


def used_modules(imports: Iterable[Import]) -> set[str]:
    """The modules that these imports lead to, at any depth.

    A name that a package only passes on leads to the module that defines it, and not to all that
    the package imports. So one agent doesn't depend on the others.
    """
    found: set[str] = set()
    waiting = list(imports)
    while waiting:
        module = defining_module(*waiting.pop())
        if module in SOURCES and module not in found and module not in ENTRY_POINTS:
            found.add(module)
            waiting += imports_of(module, SOURCES[module])
    return found


def defining_module(module: str, name: str | None) -> str:
    """The module in which an imported thing is written, wherever it has moved since 1.0."""
    path = module if name is None else f"{module}.{name}"
    if path in SOURCES:
        return path
    if (moved := present_path(path)) != path:
        return moved if moved in SOURCES else moved.rpartition(".")[0]
    if module in SOURCES and is_package(SOURCES[module]):
        for source, passed_on in imports_of(module, SOURCES[module]):
            if passed_on == name:
                return defining_module(source, name)
    return present_path(module)


@cache
def imports_of(name: str, module: Module) -> list[Import]:
    """What a module imports from pessibench, inside functions too."""
    package = name if is_package(module) else name.rpartition(".")[0]
    found: list[Import] = []
    for node in ast.walk(parsed(module)):
        if isinstance(node, ast.Import):
            found += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (not node.level or name in SOURCES):
            source = resolve_name("." * node.level + (node.module or ""), package)
            found += [(source, None if a.name == "*" else a.name) for a in node.names]
    return [item for item in found if item[0].partition(".")[0] == PROJECT]


def package_statements(modules: Iterable[str]) -> Iterator[tuple[str, str]]:
    """What the packages around these modules run on import, apart from passing names on."""
    packages = {name.rsplit(".", k)[0] for name in modules for k in range(1, name.count("."))}
    for package in sorted(packages):
        for statement in parsed(SOURCES[package]).body:
            text = ast.unparse(statement)
            if not text.startswith(("from ", "import ", "__all__", "'", '"')):
                yield package, text


def is_package(module: Module) -> bool:
    return Path(module.path).name == "__init__.py"


@cache
def parsed(module: Module) -> ast.Module:
    """A module's syntax tree, which is empty if the file can't be run either."""
    try:
        return ast.parse(module.text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
