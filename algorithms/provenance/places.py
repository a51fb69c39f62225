"""Whose a module or a file is: pessibench's, an installed library's, or the user's."""

import os
import re
import sys
import sysconfig
from functools import cache
from glob import escape
from pathlib import Path
from types import ModuleType

PROJECT = __name__.partition(".")[0]
_LIBRARIES = [Path(sysconfig.get_path(kind)) for kind in ("purelib", "platlib", "stdlib")]
_FOUNDATIONS = {*sys.stdlib_module_names, "gymnasium", "pydantic"}


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == PROJECT


@cache
def is_library(file: str) -> bool:
    """Whether a file belongs to Python itself, or to an installed package."""
    place = Path(file)
    is_installed = any(part.endswith("-packages") for part in place.parts)
    return is_installed or any(map(place.is_relative_to, _LIBRARIES)) or "<frozen" in file


@cache
def is_installed_elsewhere(file: str) -> bool:
    """Whether a file's package has its metadata beside it, as after `pip install --target`."""
    folders = Path(file).parents
    return any(any(folder.parent.glob(f"{escape(folder.name)}-*.dist-info")) for folder in folders)


def without_folders(message: str) -> str:
    """The message, with only the last name of each absolute path in it."""
    # Outside quotes, only the folders that are known can be followed across a space.
    known = {str(Path.cwd()), os.path.expanduser("~"), *filter(os.path.isabs, sys.path)}  # noqa: PTH111
    roots = "|".join(map(re.escape, sorted(known - {"/"}, key=len, reverse=True)))
    quoted = r"""(?<=['"])/[^'"\n]*/"""
    bare = rf"""(?<![\w./:)\]])(?:{roots}|/[^\s/'"]+)(?:/[^\s/'"]+)*/"""
    return re.sub(f"{quoted}|{bare}", "", message)


def user_modules() -> dict[str, ModuleType]:
    """The loaded modules that have a file of the user's."""
    files = {
        name: (module, vars(module).get("__file__"))
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and not is_ours(name)
    }
    return {
        name: module
        for name, (module, file) in files.items()
        if isinstance(file, str) and not is_library(file) and module.__name__ == name
    }


def own_classes(cls: type) -> list[type]:
    """A class and its ancestors, without those from libraries that pessibench's classes extend."""
    ours = [ancestor for ancestor in cls.__mro__ if is_ours(ancestor.__module__)]
    theirs = {base for ancestor in ours for base in ancestor.__mro__} - set(ours)
    return [
        ancestor
        for ancestor in cls.__mro__
        if ancestor not in theirs and ancestor.__module__.partition(".")[0] not in _FOUNDATIONS
    ]
