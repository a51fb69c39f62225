"""What a page says first about a results folder, which a site's index repeats."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from ...algorithms.methods.adaptive.auto import Auto
from .finding import join_names


class Summary(NamedTuple):
    """A folder's findings, with the sentences that limit them."""

    degradation: Sequence[Sequence[str]]
    """Each track's heading and lines."""
    answers: Mapping[str, tuple[str, str]]
    """For each track's displayed name, its title and its finding in brief."""
    sentences: Sequence[str]
    """The finding on the mean results, on tuning or on the paper's claims."""
    disclosure: str
    """Which of the agents are our own."""


def disclosure(runs: pd.DataFrame) -> str:
    """Say which agents are the benchmark's own method, if any are."""
    if not (ours := sorted(runs["agent"][runs["method"] == Auto.name].unique())):
        return ""
    verb = "is" if len(ours) == 1 else "are forms of"
    return f"{join_names(ours)} {verb} pessibench's own method, and had the most development."


def commands_behind(manifest: Mapping[str, Any]) -> list[str]:
    """Return every command that made a folder, in order, with those of any merged folders."""
    earlier = [command for part in manifest.get("merged", ()) for command in commands_behind(part)]
    return [*filter(None, dict.fromkeys([*earlier, manifest.get("command")]))]
