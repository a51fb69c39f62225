"""Checking that the code in memory is the code in its files, which a notebook can undo."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from importlib.abc import SourceLoader
from types import CodeType, FunctionType, ModuleType

from .imports import parsed
from .user_code import Module, is_library


def stray_function(
    classes: Iterable[type], loaded: Mapping[ModuleType, Module], files: Iterable[Module]
) -> str | None:
    """The name of a function, in these classes or modules, that none of the `files` defines."""
    compiled = frozenset().union(*(_compiled(m) for m in files if not is_library(m.path)))
    # Another kind of loader, such as pytest's, may rewrite the code that it reads.
    rewritten = {
        source.path
        for module, source in loaded.items()
        if not isinstance(module.__loader__, SourceLoader)
    }
    members = [member for owner in classes for member in vars(owner).values()]
    for module in loaded:
        for value in list(vars(module).values()):
            defined_here = isinstance(value, type) and value.__module__ == module.__name__
            members += vars(value).values() if defined_here else [value]
    for function in (function for member in members for function in _functions_in(member)):
        file = function.__code__.co_filename
        generated = file == "<string>" and function.__name__.startswith("__")  # as by a dataclass
        if not (
            function.__code__ in compiled or generated or file in rewritten or is_library(file)
        ):
            return function.__qualname__
    return None


def changed_constants(module: ModuleType, source: Module) -> Iterator[tuple[str, str]]:
    """The upper-case constants that now have another plain value than the file gives them."""
    for name, written in _literals(source).items():
        value = vars(module).get(name, written)
        if isinstance(value, int | float | str | tuple) and repr(value) != repr(written):
            yield name, repr(value)


def _functions_in(member: object) -> Iterator[FunctionType]:
    """A function, and those that it wraps."""
    if isinstance(member, property):
        member = member.fget
    elif isinstance(member, cached_property):
        member = member.func
    while isinstance(member, FunctionType | classmethod | staticmethod):
        if isinstance(member, FunctionType):
            yield member
        member = getattr(member, "__wrapped__", None)


@cache
def _compiled(module: Module) -> frozenset[CodeType]:
    """Every code object in a file."""
    found, waiting = set(), []
    with suppress(SyntaxError, ValueError):
        waiting.append(compile(module.text, module.path, "exec", dont_inherit=True))
    while waiting:
        found.add(code := waiting.pop())
        waiting += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return frozenset(found)


@cache
def _literals(module: Module) -> dict[str, object]:
    values: dict[str, object] = {}
    for statement in parsed(module).body:
        if isinstance(statement, ast.Assign):
            target = statement.targets[0]
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(statement.value)
                if isinstance(target, ast.Tuple):
                    values |= dict(zip(map(ast.unparse, target.elts), value, strict=True))
                else:
                    values[ast.unparse(target)] = value
    return {name: value for name, value in values.items() if name.isupper()}
