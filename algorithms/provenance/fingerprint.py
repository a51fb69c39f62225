"""Digests of the code and the data that a run uses, which key stored runs and checkpoints."""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from ...envs.data.dataset import Dataset
from ..registry import AGENTS
from .imports import ENTRY_POINTS, SOURCES, imports_of, package_statements, parsed, used_modules
from .live_code import changed_constants, stray_function
from .user_code import PROJECT, Module, UserCode, code_of, is_ours, own_classes

#: A class or a function, which stands for all the code that it can reach.
Definition = type | Callable[..., Any]
_LIBRARIES = ("torch", "numpy", "scipy", "gymnasium", "icu-sepsis", "mujoco", "gymnasium-robotics")
#: The imports that lead from a name to an agent, among them any wrapper of `make_agent`.
_BY_NAME = re.compile(r"\w+_agent|method_named|AGENTS")
_FOLDER_HAS_CODE = ContextVar("folder_has_code", default=False)


class UnseenCode(Exception):
    """Some code is not what its file holds, or has no file, so an edit to it can't be noticed."""


class UsedCode(NamedTuple):
    modules: dict[str, Module]
    #: The version of each installed package that the user's modules import.
    packages: Mapping[str, str]
    classes: list[type]


@cache
def library_versions() -> dict[str, str]:
    """The versions of the installed packages whose arithmetic decides a result."""
    return {name: found.version for name in _LIBRARIES for found in distributions(name=name)}


def data_digest(data: Dataset) -> str:
    """`content_hash`, and what else an agent can see: the returns, and any known behaviour."""
    arrays = data.episode_returns, data.whole_episodes, data.behavior_probs
    rest = b"".join(array.tobytes() for array in arrays if array is not None)
    return data.content_hash + hashlib.sha256(rest).hexdigest()[:16]


def code_digest(definitions: Iterable[Definition], files: UserCode | None = None) -> str:
    """A digest of every source file that the definitions use, ours and the user's.

    Raises:
        UnseenCode: The digest could stay the same while the code changes.
    """
    modules, packages, classes = code_used(definitions, files)
    for name, source in modules.items():
        # A worker reads our files afresh, and so does an import that is yet to happen.
        if (is_ours(name) or name not in sys.modules) and _differs_on_disk(source):
            raise UnseenCode(f"{source.path} has changed since it was read")
    if homeless := [c for c in classes if c.__module__ not in modules]:
        raise UnseenCode(f"{homeless[0].__qualname__} is not defined in a file")
    loaded = {sys.modules[name]: source for name, source in modules.items() if name in sys.modules}
    if stray := stray_function(classes, loaded, [*modules.values(), *ENTRY_POINTS.values()]):
        raise UnseenCode(f"{stray} is not as its file defines it")
    parts = (
        sorted((name, hashlib.sha256(source.text).hexdigest()) for name, source in modules.items()),
        sorted((m.__name__, *c) for m in loaded for c in changed_constants(m, loaded[m])),
        list(package_statements(filter(is_ours, modules))),
        sorted({**library_versions(), **packages}.items()),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@contextmanager
def code_in_folder_name() -> Iterator[None]:
    """Within this, checkpoints go to a folder that the caller has already keyed by their code.

    An experiment does so, since its workers may not be able to read the files behind an agent.
    """
    token = _FOLDER_HAS_CODE.set(True)
    try:
        yield
    finally:
        _FOLDER_HAS_CODE.reset(token)


def checkpoint_code(agent: type) -> str:
    """What stands for an agent's code in the name of its checkpoint. It may raise UnseenCode."""
    return "" if _FOLDER_HAS_CODE.get() else code_digest([agent])


def code_used(definitions: Iterable[Definition], files: UserCode | None = None) -> UsedCode:
    """All that the definitions and the user's `files` can reach."""
    waiting, seen, user = list(definitions), set[Definition](), files or UserCode()
    while True:
        seen |= set(waiting)
        classes = [c for d in seen if isinstance(d, type) for c in own_classes(d)]
        user = UserCode.joined([user, *(code_of(d) for d in waiting if isinstance(d, type))])
        imports = [(d.__module__, None) for d in (*classes, *seen)]
        of_users = [item for name, m in user.modules.items() for item in imports_of(name, m)]
        modules = {name: SOURCES[name] for name in used_modules([*imports, *of_users])}
        modules |= user.modules
        waiting = list({a for name, m in modules.items() for a in _agents_by_name(name, m)} - seen)
        if not waiting:
            return UsedCode(modules, user.packages, classes)


def _agents_by_name(name: str, module: Module) -> list[type]:
    """The agents that a module can get from the registry: those whose names it spells out.

    A user's module may build a name, so it is taken to use every built-in agent too.
    """
    if not any(_BY_NAME.fullmatch(imported or "") for _, imported in imports_of(name, module)):
        return []
    if name.startswith(f"{PROJECT}.algorithms"):  # these look up only what their callers name
        return []
    texts = {node.value for node in ast.walk(parsed(module)) if isinstance(node, ast.Constant)}
    return [
        agent
        for label, agent in AGENTS.items()
        if label in texts or (is_ours(agent.__module__) and not is_ours(name))
    ]


def _differs_on_disk(source: Module) -> bool:
    path = Path(source.path)
    return path.is_file() and path.read_bytes() != source.text
