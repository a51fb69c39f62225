"""What every agent is: a frozen config that turns a Dataset into a policy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import ClassVar

from gymnasium.spaces import Box, Discrete
from pydantic import BaseModel, ConfigDict

from ..envs.dataset import Dataset
from ..envs.errors import InputError
from ..envs.policy import Mixture, Policy
from ..envs.spaces import Kind


@dataclass(frozen=True)
class Pessimism:
    """The setting that controls an agent's pessimism, and values to try, from least to most."""

    parameter: str
    grid: tuple[float, ...]
    #: Its stand-ins for vectors with discrete actions, and for continuous actions.
    vectors: "Pessimism | None" = None
    control: "Pessimism | None" = None

    def on(self, kind: Kind) -> "Pessimism":
        return {"vectors": self.vectors, "control": self.control}.get(kind) or self


@dataclass(frozen=True)
class Progress:
    """One report to a training callback. `policy` is a snapshot, which later steps leave alone."""

    member: int
    step: int
    policy: Policy | Mixture
    metrics: Mapping[str, float] = field(default_factory=dict)


Callback = Callable[[Progress], None]


@dataclass(frozen=True, kw_only=True)
class Run:
    """Everything that one training run is given."""

    data: Dataset
    gamma: float
    seed: int
    device: str = "cpu"
    member: int = 0
    callback: Callback | None = None
    #: A folder in which a long run may save its state, and from which it resumes.
    checkpoints: Path | None = None

    def report(self, step: int, policy: Policy | Mixture, **metrics: float) -> None:
        if self.callback is not None:
            self.callback(Progress(self.member, step, policy, metrics))


class Agent(BaseModel, ABC):
    """To add a method: declare its settings as fields, write `train`, and `register` the class."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]
    paper: ClassVar[str] = ""
    pessimism: ClassVar[Pessimism | None] = None
    observation_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete,)
    #: Whether training happens on `Run.device`, so that the run needs its share of a GPU.
    uses_device: ClassVar[bool] = False

    def fit(
        self,
        data: Dataset,
        *,
        gamma: float = 0.99,
        seed: int = 0,
        device: str = "cpu",
        callback: Callback | None = None,
        checkpoints: str | Path | None = None,
    ) -> Policy | Mixture:
        return self.fit_many(
            [data],
            gamma=gamma,
            seeds=[seed],
            device=device,
            callback=callback,
            checkpoints=checkpoints,
        )[0]

    def fit_many(
        self,
        datasets: Sequence[Dataset],
        *,
        gamma: float = 0.99,
        seeds: Iterable[int],
        device: str = "cpu",
        callback: Callback | None = None,
        checkpoints: str | Path | None = None,
    ) -> list[Policy | Mixture]:
        """A policy for each dataset and seed: the same ones that `fit` gives, only sooner."""
        seeds = list(seeds)
        if len(seeds) != len(datasets):
            raise InputError(f"there are {len(datasets)} datasets, but {len(seeds)} seeds")
        if not 0 <= gamma < 1:
            raise InputError(f"gamma must be at least 0 and under 1, not {gamma}")
        for data in datasets:
            if reason := self.refusal(data):
                raise InputError(reason)
        folder = None if checkpoints is None else Path(checkpoints)
        run = partial(Run, gamma=gamma, device=device, callback=callback, checkpoints=folder)
        return self.train_many(
            [
                run(data=data, seed=seed, member=k)
                for k, (data, seed) in enumerate(zip(datasets, seeds, strict=True))
            ]
        )

    def refusal(self, data: Dataset) -> str | None:
        """Why this agent can't learn from `data`, or None if it can."""
        for role, space, kinds in (
            ("observations", data.observation_space, self.observation_spaces),
            ("actions", data.action_space, self.action_spaces),
        ):
            if not isinstance(space, kinds):
                needed = " or ".join(kind.__name__ for kind in kinds)
                return f"{self.name} needs {needed} {role}, but these are {type(space).__name__}"
        return None

    def function_class(self, data: Dataset) -> str:
        """The kind of function that is fitted to `data`, for the results."""
        return "other"

    @abstractmethod
    def train(self, run: Run) -> Policy | Mixture: ...

    def train_many(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        """Override this where runs can share work."""
        return [self.train(run) for run in runs]
