"""The terms that one page defines: those that its own runs and tables use."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pandas as pd

from ...algorithms.registry import AGENTS
from ...envs.tasks.continuous import ContinuousTask
from ...envs.tasks.registry import TASKS
from ...envs.tasks.task import BY_BREADTH
from ..analysis.kinds import KINDS, sorted_kinds
from ..analysis.scores import named_groups
from .finding import group_title, join_names
from .glossary import BEHAVIORS, COLUMNS, CONTINUOUS_BEHAVIORS, GROUPS, SELECTORS, SWEEPS


def definitions(
    runs: pd.DataFrame,
    manifest: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
    columns: Collection[str],
) -> dict[str, dict[str, str]]:
    """Return each heading's terms and their meanings. `columns` are those that the page shows."""
    kinds = sorted_kinds({*runs["kind"].unique()})
    selectors = set(tables["selection"].get("selector", ()))
    return {
        "Agents": _agents(runs, manifest.get("submissions", {})),
        "Kinds of pessimism": {k: KINDS.get(k, "It is not a built-in kind.") for k in kinds},
        "Sweeps": {name: text for name, text in SWEEPS.items() if runs[name].nunique() > 1},
        "Groups": _groups(runs, manifest, tables),
        "Tasks": _tasks(runs, manifest),
        "Behaviour policies": _behaviors(runs, is_continuous_family(runs, manifest)),
        "Selectors": {name: text for name, text in SELECTORS.items() if name in selectors},
        "Columns": {name: text for name, text in COLUMNS.items() if name in columns},
    }


def _groups(
    runs: pd.DataFrame, manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> dict[str, str]:
    """Describe each named set of tasks, and each word that narrows a group."""
    names = {*tables["leaderboard"]["group"], *tables["degradation"].get("group", ())}
    words, tasks = {word for name in names for word in name.split(", ")}, set(runs["task"])
    described = {
        group_title(name): f"It pools {join_names(present)}."
        for name, members in named_groups(manifest).items()
        if (present := [task for task in members if task in tasks])
    }
    return described | {group_title(word): text for word, text in GROUPS.items() if word in words}


def _first_paragraph(documented: object) -> str:
    text = inspect.getdoc(documented) if documented else None
    return " ".join((text or "").split("\n\n")[0].split())


def _agents(runs: pd.DataFrame, submissions: Mapping[str, str]) -> dict[str, str]:
    """Describe each agent with the first paragraph of its method's docstring."""
    described = {}
    for run in runs.sort_values(["agent", "setting"]).drop_duplicates("agent").to_dict("records"):
        text = submissions.get(run["agent"]) or _first_paragraph(AGENTS.get(run["method"]))
        changed = run["params"] not in ("", "{}") and not run["setting"]
        changes = f" Changed hyperparameters: {run['params']}." if changed else ""
        text = text or "A method that is not built in."
        described[run["agent"]] = f"{text} Kind of pessimism: {run['kind']}.{changes}"
    return described


def _tasks(runs: pd.DataFrame, manifest: Mapping[str, Any]) -> dict[str, str]:
    """Describe each task with the first paragraph of its docstring."""
    described = {}
    for label, is_family in runs.groupby("task")["in_family"].any().items():
        text = _first_paragraph(_builder(str(label), manifest)) or "A task that is not built in."
        described[str(label)] = text + " It is a family of instances." * is_family
    return described


def _builder(label: str, manifest: Mapping[str, Any]) -> Callable[..., Any] | None:
    """Return the function that builds a task, if it is a registered one."""
    tables = manifest.get("experiment", {}).get("tasks", ())
    name = next((table.get("name") for table in tables if table["label"] == label), None)
    return TASKS.get(re.sub(r"-v\d+$", "", name or label), [None])[0]


def is_continuous_family(runs: pd.DataFrame, manifest: Mapping[str, Any]) -> "pd.Series[bool]":
    """Mark the runs on continuous tasks with a known optimum."""
    builders = {label: _builder(label, manifest) for label in runs["task"].unique()}
    made = {label: getattr(f, "__annotations__", {}).get("return") for label, f in builders.items()}
    return runs["task"].isin([label for label in made if made[label] is ContinuousTask])


def _behaviors(runs: pd.DataFrame, is_continuous: "pd.Series[bool]") -> dict[str, str]:
    """Describe each behaviour policy, twice if it has a second meaning in some of the tasks."""
    described: dict[str, str] = {}
    has_own = is_continuous & runs["behavior"].isin(CONTINUOUS_BEHAVIORS)
    usual, continuous = (set(runs["behavior"][mask].unique()) for mask in (~has_own, has_own))
    for name in sorted(usual | continuous, key=lambda b: ([*BY_BREADTH, b].index(b), b)):
        if name in usual:
            described[name] = BEHAVIORS.get(name, "It is specific to the task.")
        if name in continuous:
            term = f"{name}, in the continuous families" if name in usual else name
            described[term] = CONTINUOUS_BEHAVIORS[name]
    return described
