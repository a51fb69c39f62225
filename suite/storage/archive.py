"""A results folder or a submission as one zip file, which a page offers for download."""

import re
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from ..study import study_names
from .results import RUN_FILES, runs_file
from .study_tables import table_name

#: The name of a submission's archive in a leaderboard's folder, which takes its `archive_stem`.
SUBMISSION_ARCHIVE = "submission-{}.zip"


def archive_stem(name: str) -> str:
    """Return a name that is safe in a path and in a command. Different names stay different."""
    return re.sub(r"[^A-Za-z0-9-]|^-", lambda mark: f"_{mark[0].encode().hex()}", name)


def archive(folder: Path, stem: str, others: Iterable[str] = ()) -> bytes:
    """Zip a folder's runs, manifest and `others` among its files, so that they unpack to `stem`."""
    names = {*RUN_FILES, *map(table_name, study_names()), *others}
    paths = sorted(filter(None, (runs_file(folder, name) for name in names)))
    with ZipFile(content := BytesIO(), "w") as packed:
        # A symbolic link in someone's submission must not publish a file from outside it.
        for path in (path for path in paths if path.resolve().is_relative_to(folder.resolve())):
            entry = ZipInfo(f"{stem}/{path.relative_to(folder).as_posix()}")  # it has no date
            entry.external_attr = 0o644 << 16
            packed.writestr(entry, path.read_bytes(), ZIP_DEFLATED)
    return content.getvalue()
