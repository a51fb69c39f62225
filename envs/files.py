"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from .errors import InputError

_DRAFT = ".pessibench-draft-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StorageError(OSError):
    """Results or the cache can't be written, as on a full disk. No agent is at fault."""


@contextmanager
def draft_of(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """A place for a file or folder, which becomes `path` if the block ends without an error."""
    with TemporaryDirectory(prefix=_DRAFT, dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        if not overwrite:
            require_absent(path)
        draft.replace(path)


def require_absent(path: Path) -> None:
    """Refuse a path at which there is anything, even a broken link."""
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Delete it, or choose another --out")


def write_atomically(path: Path, content: str | bytes) -> None:
    try:
        with draft_of(path) as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:  # a full disk's own message names no file
        message = f"can't write {path}: {error.strerror}. Nothing stored is lost"
        raise StorageError(message) from error


def drop_drafts(folder: Path) -> None:
    """Delete the temporary files that a killed process left in `folder`."""
    for draft in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def cached_file(
    path: Path, make: Callable[[Path], object], suffices: Callable[[Path], bool] = lambda _: True
) -> Iterator[Path]:
    """`path`, made anew unless it matches its checksum. One process makes it, and the rest wait.

    Raises:
        StorageError: It must be made, and the cache is full or can't be written.
    """
    seal = path.with_suffix(".sha256")

    def digest() -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()

    def is_ready() -> bool:
        return path.exists() and seal.exists() and seal.read_bytes() == digest() and suffices(path)

    with ExitStack() as held:
        with _in_cache(path.parent):
            # What is there is read with no lock where none can be made, as in a read-only cache.
            if os.access(path.parent, os.W_OK) or not is_ready():
                held.enter_context(FileLock(path.with_suffix(".lock")))
            if not is_ready():
                with draft_of(path) as draft:
                    make(draft)
                with draft_of(seal) as draft:
                    draft.write_bytes(digest())
        yield path


def cache_folder(name: str, mode: int = 0o777) -> Path:
    """A folder for files that can be made again, under PESSIBENCH_CACHE_DIR."""
    import pooch

    root = Path(os.environ.get("PESSIBENCH_CACHE_DIR") or pooch.os_cache("pessibench"))
    with _in_cache(folder := root.expanduser().absolute() / name):
        folder.mkdir(mode, parents=True, exist_ok=True)
    return folder


@contextmanager
def _in_cache(folder: Path) -> Iterator[None]:
    """Turn an error that is the cache's, and not that of the work being cached, into advice."""
    try:
        yield
    except OSError as error:
        place = Path(str(error.filename))
        if error.errno in _NO_ROOM or place.is_relative_to(folder) or folder.is_relative_to(place):
            raise StorageError(
                f"can't use the cache {folder}: {error.strerror}. "
                "Set PESSIBENCH_CACHE_DIR to a folder that can be written, and has room"
            ) from error
        raise
