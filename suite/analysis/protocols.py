"""How a setting is chosen from an agent's grid: not at all, from the data, or by true scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ...envs.errors import InputError, unknown
from ..storage.results import SELECTORS, grid_columns
from .scores import ALL_TASKS, CELL, CROSS_VALIDATED, summarise
from .statistics import expected_best, mean

DEFAULT_SELECTOR = "lead"
_CHOICE = [*CELL, "agent"]


def by_protocol(runs: pd.DataFrame, selector: str | None = None) -> dict[str, pd.DataFrame]:
    """For each protocol, one run for each cell and agent, with how many `settings` it had."""
    default, grid = runs[runs["setting"] == ""].assign(settings=1), grid_runs(runs)
    # With no setting to choose, an agent stands as it is beside those that were tuned.
    gridless = default[default["task"].isin(grid["task"]) & ~default["agent"].isin(grid["agent"])]
    # Results from before there was `lead` keep the selector that they were made with.
    selector = selector or (DEFAULT_SELECTOR if grid[DEFAULT_SELECTOR].notna().any() else "fqe")
    if selector not in SELECTORS:
        raise InputError(unknown("selector", str(selector), SELECTORS))
    tuned = {"offline": chosen_offline(runs, selector), "oracle": chosen_by_oracle(grid)}
    tables = {"default": default} | {
        name: pd.concat([own, gridless]).sort_index() for name, own in tuned.items() if len(own)
    }
    return {name: table for name, table in tables.items() if len(table)}


def grid_runs(runs: pd.DataFrame) -> pd.DataFrame:
    grid = runs[runs["setting"] != ""]
    return grid.assign(settings=grid.groupby(_CHOICE)["setting"].transform("size"))


def chosen_offline(runs: pd.DataFrame, selector: str) -> pd.DataFrame:
    """In each cell, the setting that the selector scores highest. With no score, the run fails.

    Under `lead` the default competes too.
    """
    grid = runs[(runs["setting"] != "") | (runs[selector].notna() & (selector == "lead"))]
    points = (grid["setting"] != "").groupby(grid.groupby(_CHOICE).ngroup()).transform("sum")
    grid = grid.assign(settings=points)
    grid = grid[grid.groupby("agent")[selector].transform("count") > 0]
    chosen = _highest(grid, grid[selector].fillna(-np.inf))
    blind = chosen[selector].isna()
    return chosen.assign(
        status=chosen["status"].mask(blind, "failed"),
        result=chosen["result"].mask(blind, chosen["lowest"]),
    )


def chosen_by_oracle(grid: pd.DataFrame) -> pd.DataFrame:
    """For each task and level, the setting with the best mean on the other seeds."""
    alike = grid.groupby(["task", "level", "agent", "setting"])["result"]
    others = (alike.transform("sum") - grid["result"]) / (alike.transform("size") - 1)
    return _highest(grid[others.notna()], others.dropna()).assign(**{CROSS_VALIDATED: True})


def selection_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Each selector against the truth, for each agent."""
    grid, choices = grid_runs(runs), runs.groupby(_CHOICE).ngroup()
    best = grid["result"].reindex(runs.index).groupby(choices).transform("max")
    oracle = chosen_by_oracle(grid)[[*_CHOICE, "result"]].rename(columns={"result": "oracle"})
    rows = []
    for selector in SELECTORS:
        chosen = chosen_offline(runs, selector)
        chosen = chosen.assign(best=best, correlation=_rank_correlations(runs, selector))
        for group, agent, own in _tasks_and_all(chosen.merge(oracle, how="left")):
            regret = summarise(mean, own, own["best"] - own["result"])
            gap = summarise(mean, own, own["oracle"] - own["result"])[0]
            rows.append((selector, group, agent, *regret, own["correlation"].mean(), gap, len(own)))
    columns = ["selector", "group", "agent", "regret", "regret_low", "regret_high"]
    columns += ["rank_correlation", "gap_to_oracle", "cells"]
    return pd.DataFrame(rows, columns=columns)


def budget_table(grid: pd.DataFrame) -> pd.DataFrame:
    """The expected best result among settings that are drawn at random and tried online."""
    rows = []
    for (task, agent), own in grid.groupby(["task", "agent"]):
        results = own.pivot(index=CELL, columns="setting", values="result").dropna()
        cells = results.index.to_frame()
        for tried, best in enumerate(expected_best(results.to_numpy()).T if len(cells) else (), 1):
            rows.append((task, agent, tried, *summarise(mean, cells, best)))
    return pd.DataFrame(rows, columns=["task", "agent", "tried", "mean", "ci_low", "ci_high"])


def settings_table(grid: pd.DataFrame) -> pd.DataFrame:
    """Each point's mean result, and a column for each setting that it varies."""
    points = grid.groupby(["task", "agent", "setting"])
    return points["result"].agg(["mean"]).join(points[grid_columns(grid)].first()).reset_index()


def _highest(grid: pd.DataFrame, merit: "pd.Series[float]") -> pd.DataFrame:
    """A row for each choice. Tied settings give their mean result, as drawing lots would."""
    choices = grid.groupby(_CHOICE).ngroup()
    tied = grid[np.isclose(merit, merit.groupby(choices).transform("max"), rtol=1e-7, atol=0)]
    return tied.assign(result=tied.groupby(_CHOICE)["result"].transform("mean")).drop_duplicates(
        _CHOICE
    )


def _rank_correlations(grid: pd.DataFrame, selector: str) -> "pd.Series[float]":
    """Spearman's, over the settings of each row's cell. It is NaN where either side is constant."""
    grid = grid[grid[selector].notna()]
    cells = grid.groupby(_CHOICE).ngroup()
    ranks = grid[["result", selector]].groupby(cells).rank()
    true, guessed = (ranks - ranks.groupby(cells).transform("mean")).T.to_numpy()
    sums = pd.DataFrame(
        {"both": true * guessed, "true": true**2, "guessed": guessed**2}, grid.index
    )
    sums = sums.groupby(cells).transform("sum")
    return sums["both"] / (sums["true"] * sums["guessed"]) ** 0.5


def _tasks_and_all(runs: pd.DataFrame) -> Iterator[tuple[Any, Any, pd.DataFrame]]:
    for agent, own in runs[runs["metric"] == "score"].groupby("agent"):
        if own["task"].nunique() > 1:
            yield ALL_TASKS, agent, own
    for (task, name), own in runs.groupby(["task", "agent"]):
        yield task, name, own
