"""Which of a table's columns is what, and which of the rest can describe a state."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ...errors import InputError
from ...types import Array
from ..layouts import NAMES
from .candidates import candidate_columns
from .encoding import header
from .order import holds_dates
from .reader import DATE, TextTable

_USUAL = {
    "episode": ("episode", *NAMES["episode_ids"]),
    "step": ("step", "timestep"),
    "reward": NAMES["rewards"][:2],
    "terminal": NAMES["terminals"],
    "timeout": NAMES["timeouts"],
    "propensity": (),
    "allowed": (),
}
_PROPENSITY = (
    r"propensit.*|p_?score|(action|behaviou?r|logging)[ _](prob\w*|log_?p\w*)|prob(ability)?"
)
_ID = r"(.*[ _])?(id|uuid|index)"
_AMOUNT = r"[-+(]?[$€£¥] ?[-\d.,]+\)?|[-+]?\d[\d.,]* ?[%$€£¥]"
_MEASURE = rf"{_AMOUNT}|[-+]?\d[\d.,]* ?\D+"
# Fewer distinct values than this make usable categories, whatever they look like.
_FEW = 20


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which column is what. One that is left out goes by its usual name, if it has one."""

    episode: str | None = None
    step: str | None = None
    reward: str | None = None
    terminal: str | None = None
    timeout: str | None = None
    #: A column, one probability for every row, or one for each action, as in `a=0.9,b=0.1`.
    propensity: str | None = None
    allowed: str | None = None
    #: Columns that hold what a rule of the user's would have done.
    candidate: Sequence[str] = ()
    action: Sequence[str] = ()
    #: Left out, every column that has no other role.
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    action_kind: Literal["discrete", "continuous"] | None = None
    #: With no terminal column: whether episodes were cut short, and didn't end.
    cut_short: bool = False

    @property
    def headers(self) -> list[str]:
        """Names by which the header is known."""
        rewards = [self.reward] if self.reward else _USUAL["reward"]
        return [*rewards, *(self.action or NAMES["actions"][:2]), *filter(None, [self.episode])]


class Columns:
    """The columns that the roles name in one table. Columns of vectors are split there."""

    def __init__(self, sheet: TextTable, roles: Roles) -> None:
        def all_named(option: str, names: Sequence[str]) -> list[str]:
            return list(dict.fromkeys(str(sheet.named(option, name)) for name in names))

        ignored = all_named("--ignore", roles.ignore)
        is_stated = header(roles.propensity) not in sheet.table and re.search(
            r"^[-\d.]+(/\d+)?$|=", roles.propensity or ""
        )
        #: The propensities, where they are given in place of a column.
        self.stated = roles.propensity if is_stated else None
        found = {
            role: sheet.named(f"--{role}", getattr(roles, role), _usual(usual, sheet, ignored))
            for role, usual in _USUAL.items()
            if not (is_stated and role == "propensity")
        }
        #: The column of each role that has one.
        self.of = {role: name for role, name in found.items() if name}
        actions = all_named("--action", roles.action) or [
            name for name in [sheet.named("--action", None, NAMES["actions"][:2])] if name
        ]
        for role, present in (("reward", "reward" in self.of), ("action", actions)):
            if not present:
                raise sheet.lacking(f"column {role!r}: name it with --{role}")
        if sheet.table.empty:
            raise InputError("it has a header, but no rows")
        #: The columns of each rule of the user's.
        self.candidates = candidate_columns(sheet, roles.candidate, actions)
        self.categorical = all_named("--categorical", roles.categorical)
        later = {later: name for name in sheet.table for later in _next_names(name)}
        sheet.table = sheet.table.rename(columns={n: f"next_{later[n]}" for n in later})
        taken = {*self.of.values(), *actions, *ignored, *_USUAL["terminal"]}
        taken |= {name for own in self.candidates.values() for name in own}
        taken |= {f"next_{name}" for name in sheet.table}
        named = [name for name in all_named("--features", roles.features) if name not in ignored]
        features = named or [str(name) for name in sheet.table if name not in taken]
        sheet.split_vectors([f"next_{n}" for n in features if f"next_{n}" in sheet.table])
        self.actions, self.features = sheet.split_vectors(actions), sheet.split_vectors(features)
        #: The features that were taken only because they had no other role.
        self.assumed = [] if named else [n for n in self.features if n not in self.categorical]


def _usual(names: tuple[str, ...], sheet: TextTable, ignored: list[str]) -> tuple[str, ...]:
    """Beside `terminated` and `truncated`, a column `done` adds nothing."""
    present = [name for name in names if name in sheet.table and name not in ignored]
    return tuple([name for name in present if not name.startswith("done")] or present)


def _next_names(name: str) -> list[str]:
    return [f"{name}_next", *(["new_obs"] if name == "obs" else [])]


def why_not_state(sheet: TextTable, name: str, episodes: Array) -> str | None:
    """What a column seems to be, if that is no part of the state. The table is in time order."""
    cells = sheet.table[name]
    if re.fullmatch(_PROPENSITY, name):
        return "may be the logged action's probability, for --propensity"
    if len(cells) < _FEW:
        return None
    if holds_dates(sheet, name) and episodes[-1] + 1 == len(cells):
        return "holds dates, which won't come again"
    if re.fullmatch(r"-?\d+\.\d*[1-9]\d*", cells.iloc[0]):
        return None  # a measurement
    distinct, count = cells.nunique(), episodes[-1] + 1
    last = np.append(np.diff(episodes) != 0, True)
    if distinct == 2:
        raised = cells.str.lower().isin(["1", "1.0", "true", "yes"]).to_numpy()
        if raised.any() and not raised[~last].any() and not last.all():
            return "is raised only on episodes' last rows, as --terminal and --timeout are"
        return None
    if distinct < _FEW or distinct not in (len(cells), count):
        return None
    is_whole = cells.str.fullmatch(r"\d{1,18}").all()
    is_id = bool(re.fullmatch(_ID, name) or (is_whole and np.ptp(cells.astype(int)) < distinct))
    if distinct == len(cells) and (is_id or count < distinct):
        return "numbers the rows" if is_id else None
    is_constant = (cells.groupby(episodes).nunique() == 1).all()
    is_text = not sheet.looks_numeric(name) and cells.str.fullmatch(_MEASURE).mean() < 0.5
    return "names the episodes" if is_constant and (is_id or is_text) else None


def refuse_false_labels(name: str, labels: "pd.Series[str]") -> None:
    """Refuse text that would become categories, but holds quantities or differs in most rows."""
    distinct = pd.Series(labels.unique(), dtype=str)
    if len(distinct) < _FEW:
        return
    advice = "or leave it out with --ignore. If they are labels, give --categorical"
    for pattern, problem in (
        (
            DATE,
            f"holds dates. Turn them into numbers, order the rows by them with --step, {advice}",
        ),
        (_AMOUNT, f"holds amounts with a unit. Save them as plain numbers, {advice}"),
    ):
        if (matches := distinct.str.fullmatch(pattern)).mean() > 0.5:
            raise InputError(f"column {name}, with {distinct[matches].iloc[0]!r}, {problem}")
    if len(distinct) > len(labels) / 2:
        raise InputError(
            f"column {name} has {len(distinct):,} different values in {len(labels):,} rows, such "
            f"as {distinct[0]!r}. Save them as plain numbers, {advice}"
        )
