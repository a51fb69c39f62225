"""Where the files that a run read now are, after its project was copied, moved or renamed."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from .places import user_modules
from .reads import Reads, digest_of

#: The folder of each of the user's modules, by its name, and the working folder.
Folders = Mapping[str, str]
_WORKING_FOLDER = "."
_MAX_BYTES_SEARCHED = 2**20


def project_folders() -> dict[str, str]:
    """The folders from which the user's code can find its files, without naming their place."""
    files = {name: Path(str(module.__file__)) for name, module in user_modules().items()}
    folders = {name: str(file.absolute().parent) for name, file in files.items() if "." not in name}
    return folders | {_WORKING_FOLDER: str(Path.cwd())}


def current_reads(
    reads: Mapping[str, str], then: Folders, now: Folders, settings: str = ""
) -> Reads | None:
    """The same reads at the paths where the code would now look, or None if a file differs there.

    Args:
        reads: The digest of each file, by the path that it had.
        then: `project_folders` when they were read.
        now: `project_folders` now.
        settings: Any text, other than files, from which the code may take a path.
    """
    roots = {name: _roots(then[name], now[name]) for name in then.keys() & now.keys()}
    code_moved = any(old != new for name, (old, new) in roots.items() if name != _WORKING_FOLDER)
    current, left_behind = Reads(), set[Path]()
    for name, digest in reads.items():
        path = Path(name)
        around = {(old, new) for old, new in roots.values() if path.is_relative_to(old)}
        root = max((old for old, _ in around), key=lambda old: len(old.parts), default=None)
        places = {new / path.relative_to(old) for old, new in around if old == root}
        if not (places and code_moved):
            places.add(path)
        # If the path could have come from either of two folders, the one that has the file counts.
        found = {str(place): digest_of(str(place)) for place in places}
        if {*found.values()} - {""} != {digest} - {""}:
            return None
        current |= {place: digest for place, own in found.items() if own == digest}
        is_module = path.suffix == ".py" and path.stem in now
        if root and path not in places and not is_module and digest_of(name) not in (digest, ""):
            left_behind.add(root)
    # Code that spells out the old folder still reads from there.
    is_stale = any(_is_named(root, map(Path, current), settings) for root in left_behind)
    return None if is_stale else current


def _roots(then: str, now: str) -> tuple[Path, Path]:
    """The folder that moved, before and after: from a/src to b/src, it is a that became b."""
    old, new = Path(then), Path(now)
    while old != new and old.name == new.name:
        old, new = old.parent, new.parent
    return old, new


def _is_named(folder: Path, files: Iterable[Path], settings: str) -> bool:
    variables = (value for name, value in os.environ.items() if not name.endswith("PWD"))
    small = (file for file in files if file.is_file() and file.stat().st_size < _MAX_BYTES_SEARCHED)
    return (
        folder.name in settings
        or any(str(folder) in value for value in variables)
        or any(os.fsencode(folder.name) in file.read_bytes() for file in small)
    )
