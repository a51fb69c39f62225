"""The part of a results folder that a report shows, and in what form."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ...envs.errors import InputError, unknown


@dataclass(frozen=True)
class View:
    """By default it is everything."""

    agents: Sequence[str] | None = None
    tasks: Sequence[str] | None = None
    #: The only protocol to show. By default tables have them all, and figures the first.
    protocol: str | None = None
    #: Agents that stand out. They are shown whatever `agents` says.
    highlight: Sequence[str] = ()
    #: "pdf" or "svg", to write each figure in that form as well as in PNG.
    figure_format: str | None = None

    def narrowed(self, runs: pd.DataFrame) -> pd.DataFrame:
        """The runs of the chosen agents and tasks. A task's version, as in -v1, may be left off."""
        unversioned = runs["task"].str.replace(r"-v\d+$", "", regex=True)
        for name in self.tasks or ():
            if name not in {*runs["task"], *unversioned}:
                raise InputError(unknown("task", name, sorted(set(runs["task"]))))
        if self.tasks:
            runs = runs[runs["task"].isin(self.tasks) | unversioned.isin(self.tasks)]
        wanted = [*(self.agents or ()), *self.highlight]
        for name in wanted:
            if name not in set(runs["agent"]):
                raise InputError(unknown("agent", name, sorted(set(runs["agent"]))))
        return runs[runs["agent"].isin(wanted)] if self.agents else runs

    def protocols(self, found: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        if self.protocol is None:
            return found
        if self.protocol not in found:
            raise InputError(
                f"these runs have no {self.protocol} protocol, but only: {', '.join(found)}. "
                "The offline and oracle protocols need agents with a grid"
            )
        return {self.protocol: found[self.protocol]}
