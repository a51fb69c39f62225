"""Where a page's links lead: to its site's other pages, to the manual, and to submissions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin
from zipfile import ZipFile

import pandas as pd

from ...algorithms.registry import AGENTS
from ..storage.archive import SUBMISSION_ARCHIVE, archive_stem
from ..storage.results import MANIFEST
from ..storage.submission import MARK

_NOT_HYPERPARAMETERS = ("label", "name", "tasks", "file")


@dataclass(frozen=True)
class Site:
    """A site, as one of its pages sees it."""

    pages: Sequence[str]
    """The names of its results folders."""
    manual: str | None
    """The address of the manual's folder, which may be relative to the site's index."""
    current: str | None = None
    """The name of the page's folder, or None for the index."""

    @property
    def root(self) -> str:
        return "" if self.current is None else "../"

    def in_manual(self, page: str) -> str | None:
        """The address of a page of the manual, if the site has one."""
        if self.manual is None:
            return None
        address = urljoin(self.manual.rstrip("/") + "/", page)
        return address if "://" in address or address[0] == "/" else self.root + address

    def reference_pages(self, runs: pd.DataFrame) -> dict[str, str]:
        """The address of the reference page of each agent that is a built-in method."""
        return {
            agent: address
            for agent, method in runs[["agent", "method"]].drop_duplicates().to_numpy()
            if method in AGENTS and AGENTS[method].__module__.startswith("pessibench.")
            if not agent.endswith(MARK) and (address := self.in_manual(f"methods/{method}.html"))
        }


class Submitted(NamedTuple):
    """What a leaderboard's page shows of one submission."""

    label: str
    description: str
    stem: str
    """The name of the folder that its archive unpacks to."""
    archive: Path
    hyperparameters: Mapping[str, str]
    code: Mapping[str, str]


def submissions_in(folder: Path, manifest: Mapping[str, Any]) -> list[Submitted]:
    """Read the archives of a leaderboard's submissions. Those of earlier releases have none."""
    found = []
    for label, description in manifest.get("submissions", {}).items():
        stem = archive_stem(label.removesuffix(MARK))
        if (path := folder / SUBMISSION_ARCHIVE.format(stem)).is_file():
            with ZipFile(path) as packed:
                agent = json.loads(packed.read(f"{stem}/{MANIFEST}"))["experiment"]["agents"][0]
                code = {
                    name.removeprefix(f"{stem}/"): packed.read(name).decode(errors="replace")
                    for name in packed.namelist()
                    if name.endswith(".py")
                }
            values = {k: json.dumps(v) for k, v in agent.items() if k not in _NOT_HYPERPARAMETERS}
            found.append(Submitted(label, description, stem, path, values, code))
    return found
