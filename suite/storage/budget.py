"""The budget of `deep`: the most steps, and the largest batches and networks, of any method."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from .benchmark import published_experiment


class Budget(NamedTuple):
    """The largest value of each hyperparameter that has one of these names."""

    steps: int
    batch_size: int
    hidden: list[int]

    @classmethod
    def of(cls, benchmark: str) -> Self | None:
        """Return a benchmark's budget, which is that of its control agent, if it has one."""
        experiment = published_experiment(benchmark)
        for agent in experiment["agents"]:
            if agent["label"] == experiment.get("control"):
                return cls(*(agent[name] for name in cls._fields))
        return None

    def __str__(self) -> str:
        return f"{self.steps:,} steps, batches of {self.batch_size} and hidden = {self.hidden}"

    def values_for(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values for a method with these hyperparameters. `hidden` may be one width."""
        values = {name: value for name, value in self._asdict().items() if name in defaults}
        if isinstance(defaults.get("hidden"), int):
            values["hidden"] = min(self.hidden)
        return values

    def excesses(self, hyperparameters: Mapping[str, Any]) -> Iterator[str]:
        """Yield a message for each hyperparameter that isn't within the budget."""
        for name, limit in self._asdict().items():
            if name in hyperparameters and not _is_within(hyperparameters[name], limit):
                yield f"{name} = {hyperparameters[name]} is not within the budget of {self}"

    def statement(self, hyperparameters: Mapping[str, Any]) -> str:
        """State the budget, and which parts of it can't be checked for a method."""
        if lacking := " or ".join(name for name in self._fields if name not in hyperparameters):
            unchecked = f"It has no hyperparameter {lacking}, so that"
        elif isinstance(hyperparameters["hidden"], int):
            unchecked = "Its number of layers"
        else:
            return f"The budget is {self}."
        return f"The budget is {self}. {unchecked} rests on its authors' word."


def _is_within(value: Any, limit: int | list[int]) -> bool:
    """Whether a number is at most the limit, or layers are no more and no wider than its own."""
    if isinstance(limit, int):
        return isinstance(value, int | float) and value <= limit
    widths = value if isinstance(value, list) else [value]
    return len(widths) <= len(limit) and all(map(_is_within, widths, limit))
