"""Digests of the code and the data that a run uses, which key stored runs and checkpoints.

The key is plainly coarse: all of pessibench that computes and, for a user's code, every installed
package. What else such code reads is recorded as it runs, in `reads`.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import joblib

from ...envs.data.dataset import Dataset
from .live_code import changed_constants, live_values, stray_function
from .places import PROJECT, is_ours, own_classes
from .reads import digest_of
from .user_code import Module, UserCode, code_behind, code_of

#: A class or a function, which stands for all the code that it can reach.
Definition = type | Callable[..., Any]
_LIBRARIES = (
    "torch",
    "numpy",
    "scipy",
    "scikit-learn",
    "gymnasium",
    "icu-sepsis",
    "mujoco",
    "gymnasium-robotics",
)
#: Python reports neither a file that a library in C opens, nor one that is only looked for. So of
#: such files that the code spells out, the content or the presence is in the key.
_OPENED_UNSEEN = (
    ".h5",
    ".hdf5",
    ".nc",
    ".parquet",
    ".arrow",
    ".feather",
    ".safetensors",
    ".onnx",
    ".xml",
)
_LOOKED_FOR = (".json", ".toml", ".yaml", ".yml", ".ini")
_FOLDER_HAS_CODE = ContextVar("folder_has_code", default=False)


class UnseenCode(Exception):
    """Some code is not what its file holds, or has no file, so an edit to it can't be noticed."""


def _read_sources() -> dict[str, Module]:
    root, modules = Path(__file__).parents[2], {}
    for part in ("envs", "algorithms", "suite"):
        for path in (root / part).rglob("*.py"):
            name = ".".join([PROJECT, *path.relative_to(root).with_suffix("").parts])
            modules[name.removesuffix(".__init__")] = Module(str(path), path.read_bytes())
    return modules


_ALL_SOURCES = _read_sources()
#: Every module of pessibench but its reports, as it was when this process loaded it.
SOURCES = {n: m for n, m in _ALL_SOURCES.items() if not n.startswith(f"{PROJECT}.suite.reporting")}


@cache
def library_versions() -> dict[str, str]:
    """The versions of the installed packages whose arithmetic decides a result."""
    return {name: found.version for name in _LIBRARIES for found in distributions(name=name)}


def source_digest() -> str:
    """Of pessibench's own code, whatever its lines end in."""
    texts = sorted((name, m.text.replace(b"\r\n", b"\n")) for name, m in SOURCES.items())
    return hashlib.sha256(repr(texts).encode()).hexdigest()


def data_digest(data: Dataset) -> str:
    """`content_hash`, and what else an agent can see: the returns, and any known behaviour."""
    arrays = data.episode_returns, data.whole_episodes, data.behavior_probs, data.propensities
    rest = b"".join(array.tobytes() for array in arrays if array is not None)
    return data.content_hash + hashlib.sha256(rest).hexdigest()[:16]


def own_code_digest() -> str:
    """Of pessibench as it is in memory, with its numerical libraries.

    Raises:
        UnseenCode: The digest could stay the same while the code changes.
    """
    for source in SOURCES.values():  # a worker reads our files afresh
        if Path(source.path).is_file() and Path(source.path).read_bytes() != source.text:
            raise UnseenCode(f"{source.path} has changed since it was read")
    loaded = {sys.modules[name]: source for name, source in SOURCES.items() if name in sys.modules}
    if stray := stray_function([], loaded, _ALL_SOURCES.values()):
        raise UnseenCode(f"{stray} is not as its file defines it")
    patched = sorted((m.__name__, *c) for m in loaded for c in changed_constants(m, loaded[m]))
    return hashlib.sha256(repr((source_digest(), patched, library_versions())).encode()).hexdigest()


def user_homes(definitions: Iterable[Definition], files: UserCode | None = None) -> set[str]:
    """The modules, other than ours, in which these are defined."""
    parts = [c for d in definitions for c in (own_classes(d) if isinstance(d, type) else [d])]
    homes = {part.__module__ for part in parts} | set(files.entries if files else ())
    return {home for home in homes if not is_ours(home)}


def user_code_facts(
    definitions: Iterable[Definition], files: UserCode | None = None
) -> dict[str, str]:
    """Digests of what is known of the user's code before it runs. It is empty if there is none.

    Raises:
        UnseenCode: They could stay the same while the code changes.
    """
    definitions = list(definitions)
    if not (homes := user_homes(definitions, files)):
        return {}
    classes = [c for d in definitions if isinstance(d, type) for c in own_classes(d)]
    code = UserCode.joined([*map(code_behind, sorted(homes)), *map(code_of, classes)])
    parts: list[Definition] = [*classes, *definitions]
    if homeless := [c for c in parts if c.__module__ in homes - set(code.modules)]:
        raise UnseenCode(f"{homeless[0].__qualname__} is not defined in a file")
    reached, values, texts = live_values(homes, code.modules)
    loaded = {sys.modules[name]: code.modules[name] for name in reached}
    if stray := stray_function(classes, loaded, [*code.modules.values(), *_ALL_SOURCES.values()]):
        raise UnseenCode(f"{stray} is not as its file defines it")
    packages = {home.partition(".")[0] for home in homes}
    facts = {
        f"module {name}": hashlib.sha256(source.text).hexdigest()
        for name, source in code.modules.items()
        if name in reached or name.partition(".")[0] in packages
    }
    folders = {Path(), *(Path(source.path).parent for source in loaded.values())}
    for path in (folder / os.path.expanduser(text) for folder in folders for text in texts):  # noqa: PTH111
        if path.suffix in _OPENED_UNSEEN and (digest := digest_of(str(path))):
            facts[f"file {path.name}"] = " ".join(
                sorted({digest, *facts.get(f"file {path.name}", "").split()})
            )
        elif path.suffix in _LOOKED_FOR and digest_of(str(path)):
            facts[f"file {path.name}"] = "present"
    variables = {text: os.environ[text] for text in sorted(texts & set(os.environ))}
    return facts | {"setting": joblib.hash((values, variables, _installed()))}


@cache
def _installed() -> list[tuple[str, str]]:
    """Without the copies that Ray and setuptools put on the path once they are imported."""
    folders = [folder for folder in sys.path if Path(folder).name.endswith("-packages")]
    return sorted(
        {(found.name or "", found.version or "") for found in distributions(path=folders)}
    )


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
    if _FOLDER_HAS_CODE.get():
        return ""
    return repr((own_code_digest(), sorted(user_code_facts([agent]).items())))
