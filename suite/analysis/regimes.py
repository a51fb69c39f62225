"""The map: for each task, size and behaviour, which kind of pessimism is best, and by how much."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from ...envs.coverage.levels import Level
from ...envs.tasks.task import BEHAVIORS
from ..storage.results import LEVEL
from .scores import on_shared_cells, paired_differences, summarise
from .statistics import mean

PLACE = ["task", "unit", "size", "behavior"]
_COLUMNS = ["task", "size", "behavior", "agent", "kind", "mean", "ci_low", "ci_high", "regret"]
_COLUMNS += ["tied_for_best", "unit", "seeds"]


def regime_table(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each agent in each regime, best first. Other sweeps are named in `behavior`."""
    rows = [row for _, own in runs.groupby(["task", "level"]) for row in _regime(own)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _regime(runs: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    if (runs := on_shared_cells(runs)).empty:
        return
    changes = Level(*runs[LEVEL].iloc[0]).changes
    unit = "trajectories" if "trajectories" in changes else "transitions"
    size = int(changes.pop("size", 0) or changes.pop("trajectories", 0))
    behavior = ", ".join([changes.pop("behavior"), *(f"{k} {v}" for k, v in changes.items())])
    agents, differences = paired_differences(runs)
    regrets, tied = differences.means.max(axis=0), differences.could_be_best()
    for k in regrets.argsort(kind="stable"):
        own = runs[runs["agent"] == agents[k]]
        about = own["task"].iloc[0], size, behavior, agents[k], own["kind"].iloc[0]
        yield *about, *summarise(mean, own), regrets[k], tied[k], unit, len(own)


class Standing(NamedTuple):
    """A kind in one regime, represented by its best agent. It is tied if any of its agents is."""

    kind: str
    agent: str
    mean: float
    regret: float
    tied: bool


@dataclass(frozen=True)
class TaskMap:
    task: str
    unit: str
    #: By behaviour and size: the kinds, best first.
    regimes: dict[tuple[str, int], list[Standing]]

    @property
    def sizes(self) -> list[int]:
        return sorted({size for _, size in self.regimes})

    @property
    def behaviors(self) -> list[str]:
        """From broad to narrow. A task's own logging policy goes in the middle."""
        known = list(BEHAVIORS)

        def place(behavior: str) -> tuple[float, str]:
            name = behavior.partition(",")[0]
            return known.index(name) if name in known else len(known) / 2, behavior

        return sorted({behavior for behavior, _ in self.regimes}, key=place)


def task_maps(regimes: pd.DataFrame) -> list[TaskMap]:
    """The largest first."""
    kinds = regimes.assign(tied=regimes.groupby([*PLACE, "kind"])["tied_for_best"].transform("any"))
    maps: dict[tuple[str, str], TaskMap] = {}
    for row in kinds.drop_duplicates([*PLACE, "kind"]).to_dict("records"):
        own = maps.setdefault((row["task"], row["unit"]), TaskMap(row["task"], row["unit"], {}))
        standing = Standing(*(row[name] for name in Standing._fields))
        own.regimes.setdefault((row["behavior"], row["size"]), []).append(standing)
    return sorted(maps.values(), key=lambda own: -len(own.regimes))


def is_worth_a_map(maps: list[TaskMap]) -> bool:
    regimes = [regime for own in maps for regime in own.regimes.values()]
    return len(regimes) > 1 and any(len(regime) > 1 for regime in regimes)
