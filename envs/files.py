"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_DRAFT = ".draft-"


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A place for a file or folder, which becomes `path` if the block ends without an error."""
    with TemporaryDirectory(prefix=_DRAFT, dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)


def write_atomically(path: Path, content: str | bytes) -> None:
    try:
        with draft_of(path) as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:  # a full disk's own message names no file
        raise OSError(f"can't write {path}: {error.strerror}. Nothing stored is lost") from error


def drop_drafts(folder: Path) -> None:
    """Those that a killed process left."""
    for draft in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)
