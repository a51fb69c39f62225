"""The reports of several results folders as one static site, with relative links."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ...envs.errors import InputError
from ..storage.output_folder import writing_to
from ..storage.results import runs_file
from .degradation_finding import headline_agents
from .documents import render
from .glossary import TRACKS
from .links import Site
from .report import write_site_page


def write_site(folders: Sequence[Path], out: Path, manual: str | None = None) -> None:
    """Write index.html to `out`, and each folder's report to a subfolder of the same name.

    The index begins with the findings of the folders that are benchmarks, or else of the first.
    """
    by_name = {folder.resolve().name: folder for folder in folders}
    if len(by_name) < len(folders):
        raise InputError("two of those folders have the same name, but each page needs its own")
    for name, folder in by_name.items():
        if not runs_file(folder):
            raise InputError(f"{folder} has no runs.csv, so it has no report page")
        if runs_file(out / name):
            raise InputError(f"{out / name} holds results. Give the site a folder of its own")
    site, entries = Site(list(by_name), manual), list[dict[str, Any]]()
    reference: dict[str, str] = {}
    with writing_to(out) as output:
        for name, folder in by_name.items():
            page = write_site_page(folder, out / name, replace(site, current=name))
            experiment = page.manifest.get("experiment", {})
            reference |= site.reference_pages(page.runs)
            entries.append(
                {
                    "name": name,
                    "summary": page.summary,
                    "description": experiment.get("description", ""),
                    "is_benchmark": bool(experiment.get("benchmark")),
                    "kinds": _headline_kinds(page.runs),
                    "figures": [f for f in page.pictures if f.startswith("degradation")],
                }
            )
        main = [entry for entry in entries if entry["is_benchmark"]] or entries[:1]
        kinds = {agent: kind for entry in main for agent, kind in entry["kinds"].items()}
        content = {"main": main, "entries": entries, "kinds": kinds, "tracks": TRACKS}
        text = render("index.html", {}, site=site, reference=reference, **content)
        index = output.write("index.html", text)
    print(f"The site starts at {index}")


def _headline_kinds(runs: pd.DataFrame) -> dict[str, str]:
    """Return the kind of pessimism that each of the headline agents stands for."""
    kinds = dict(runs[["agent", "kind"]].drop_duplicates().to_numpy())
    return {agent: kinds[agent] for agent in headline_agents([*kinds])}
