"""A record of the files that a user's code really read, by which a stored run is found stale."""

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from .places import PROJECT, is_library, user_modules

#: The digest of each file, or of each folder's listing, by its path. It is empty for an absent one.
Reads = dict[str, str]
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
#: What these read is no business of the user's code that called them.
_OWN_READERS = (
    "importlib",
    "_frozen_importlib",
    "linecache",
    f"{PROJECT}.algorithms",
    f"{PROJECT}.suite",
    f"{PROJECT}.envs.files",
)
_DEVICES = ("/proc/", "/sys/", "/dev/")

#: A module may keep what it has read, so its reads count for as long as it stays loaded.
_READS: WeakKeyDictionary[ModuleType, Reads] = WeakKeyDictionary()
#: The modules that were first imported under watch, and so by no script of the user's.
IMPORTED: WeakSet[ModuleType] = WeakSet()
#: On a worker: the text of each file that was sent to it.
SENT: dict[str, bytes] = {}
_watches: list[None] = []


@contextmanager
def watching(is_wanted: bool = True) -> Iterator[None]:
    """Within this, whatever a user's module opens or imports is added to what `recorded` gives."""
    if not is_wanted:
        yield
        return
    _listen()
    before = set(sys.modules)
    _watches.append(None)
    try:
        yield
    finally:
        _watches.pop()
        IMPORTED.update(module for name, module in user_modules().items() if name not in before)


def recorded() -> Reads:
    """Every loaded module of the user's, apart from a script, and all that they have read."""
    found = dict(_READS.get(sys.modules["__main__"], {}))
    for name, module in user_modules().items():
        if name != "__main__":
            found |= _reads_of(module)
    # What was there, and is gone already, was the code's own temporary file.
    return {
        p: digest for p, digest in found.items() if not digest or p in SENT or os.path.lexists(p)
    }


def is_watching() -> bool:
    return bool(_watches)


def unchanged(reads: Mapping[str, str]) -> bool:
    return all(digest_of(path) == digest for path, digest in reads.items())


def is_outdated(module: ModuleType) -> bool:
    """Whether its file, or one that it has read, has changed since."""
    return not unchanged(_reads_of(module))


def digest_of(path: str) -> str:
    if path in SENT:
        return hashlib.sha256(SENT[path]).hexdigest()
    try:
        if Path(path).is_dir():
            names = sorted(set(os.listdir(path)) - {"__pycache__"})  # noqa: PTH208
            return "folder " + hashlib.sha256(repr(names).encode()).hexdigest()
        facts = Path(path).stat()
        return _content(path, facts.st_size, facts.st_ctime_ns) if Path(path).is_file() else ""
    except (OSError, ValueError):
        return ""


def _content(path: str, size: int, changed_at: int) -> str:
    """A small file is read each time, since two edits can fall in one tick of the clock."""
    return (_kept_content if size > 2**20 else _kept_content.__wrapped__)(path, size, changed_at)


@lru_cache(256)
def _kept_content(path: str, *_: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _reads_of(module: ModuleType) -> Reads:
    reads, file = _READS.setdefault(module, {}), getattr(module, "__file__", None)
    if file and file not in reads:
        reads[file] = digest_of(file)
    return reads


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watches or isinstance(arguments[0], int):
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
        return
    if (reader := _reader(sys._getframe(1))) is not None:
        with suppress(TypeError, OSError):
            path = str(Path(os.fsdecode(arguments[0] or ".")).absolute())
            if not (is_library(path) or path.startswith(_DEVICES)):
                _READS.setdefault(reader, {})[path] = digest_of(path)


def _reader(frame: FrameType | None) -> ModuleType | None:
    """The user's module on whose behalf this frame reads, if there is one."""
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        if name.startswith(_OWN_READERS):
            return None
        if not (name.startswith(f"{PROJECT}.") or is_library(frame.f_code.co_filename)):
            return sys.modules.get(name, sys.modules["__main__"])
        frame = frame.f_back
    return None
