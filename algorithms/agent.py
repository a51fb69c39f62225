"""What every agent is: a frozen set of settings that turns a Dataset into a policy."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import ClassVar, Self

from gymnasium.spaces import Box, Discrete
from pydantic import BaseModel, ConfigDict

from ..envs.data.dataset import Dataset
from ..envs.errors import InputError
from ..envs.policy import Mixture, Policy
from ..envs.spaces import Kind, kind_of
from .adapters import adapted
from .provenance.places import is_ours
from .provenance.reads import watching

_SPACES = (Discrete(1), Box(0, 1))


class UnusedSettingWarning(UserWarning):
    """A setting was changed from its default, but has no effect."""


@dataclass(frozen=True)
class Pessimism:
    """The setting that controls an agent's pessimism, and the values of it that a grid tries."""

    #: The name of the setting.
    parameter: str
    #: Its values, from the least pessimistic to the most. Every built-in agent has seven.
    grid: tuple[float, ...]
    #: Used instead where observations are vectors and actions are discrete.
    vectors: "Pessimism | None" = None
    #: Used instead where actions are continuous.
    control: "Pessimism | None" = None

    def on(self, kind: Kind) -> "Pessimism":
        """The setting and grid for one kind of task."""
        return {"vectors": self.vectors, "control": self.control}.get(kind) or self


@dataclass(frozen=True)
class Progress:
    """One report to the `callback` of `Agent.fit`."""

    #: The run's position in the call of `fit_many`, and 0 for `fit`.
    member: int
    #: How many training steps have been taken.
    step: int
    #: A snapshot of the policy, which later steps don't change.
    policy: Policy | Mixture
    #: The agent's losses, and whatever else it reports, by name.
    metrics: Mapping[str, float] = field(default_factory=dict)


Callback = Callable[[Progress], None]


@dataclass(frozen=True, kw_only=True)
class Run:
    """Everything that one training run is given. It never holds a simulator or a true model."""

    #: The transitions to learn from.
    data: Dataset
    #: The discount.
    gamma: float
    #: The source of all of the run's randomness.
    seed: int
    #: The PyTorch device to train on.
    device: str = "cpu"
    #: The run's position in the call of `fit_many`.
    member: int = 0
    #: Receives what `report` is given.
    callback: Callback | None = None
    #: A folder in which a long run may save its state, and from which it resumes.
    checkpoints: Path | None = None
    #: The dataset in the user's units, of which `data` may be a centred copy.
    logged: Dataset | None = None

    def report(self, step: int, policy: Policy | Mixture, **metrics: float) -> None:
        """Add a point to the learning curve: the policy after `step` steps, and any losses."""
        if self.callback is not None:
            shown = adapted(policy, self.logged or self.data)
            self.callback(Progress(self.member, step, shown, metrics))


class Agent(BaseModel, ABC):
    """An offline RL method, with its settings.

    To add a method, subclass this, declare its settings as typed fields, write `train`, and
    `register` the class. The class variables and the other methods are optional.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    #: The name that `register` gave it.
    name: ClassVar[str]
    #: The authors and year of the paper that defines it.
    paper: ClassVar[str] = ""
    #: Its kind on the map of results: "start state", "pointwise bonus", "ensemble",
    #: "value penalty", "policy constraint", "model", "adaptive", "none", or a name of your own.
    pessimism_kind: ClassVar[str] = "other"
    #: What `grid = true` varies. None means that the method has no pessimism to tune.
    pessimism: ClassVar[Pessimism | None] = None
    #: The kinds of observation space that it can learn from.
    observation_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)
    #: The kinds of action space that it can learn from.
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete,)
    #: Whether training happens on `Run.device`, so that the run needs its share of a GPU.
    uses_device: ClassVar[bool] = False
    #: Whether it takes so long that `compare` trains it only if it is named.
    is_costly: ClassVar[bool] = False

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
        """Learn a policy from `data`.

        Args:
            data: The transitions to learn from.
            gamma: The discount, at least 0 and under 1.
            seed: The same seed gives the same policy.
            device: Where a gradient-trained agent trains, such as "cuda".
            callback: Called with a `Progress` at several points of the training.
            checkpoints: A folder in which a gradient-trained agent saves its state every minute.
                The same call resumes from it, unless the agent's code has changed.

        Raises:
            InputError: The agent can't learn from these spaces, or `gamma` is out of range.
        """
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
        """A policy for each dataset and its seed: the same ones that `fit` gives, only sooner."""
        seeds = list(seeds)
        if len(seeds) != len(datasets):
            raise InputError(f"there are {len(datasets)} datasets, but {len(seeds)} seeds")
        if not 0 <= gamma < 1:
            raise InputError(f"gamma must be at least 0 and under 1, not {gamma}")
        for data in datasets:
            if reason := self.refusal(data):
                raise InputError(reason)
        kinds = {kind_of(data.observation_space, data.action_space) for data in datasets}
        warned = ignored_settings(self, supported_kinds(self))  # by `make_agent`
        for name, message in ignored_settings(self, kinds).items():
            if name not in warned:
                warnings.warn(message, UnusedSettingWarning, stacklevel=2)
        folder = None if checkpoints is None else Path(checkpoints)
        run = partial(Run, gamma=gamma, device=device, callback=callback, checkpoints=folder)
        pairs = enumerate(zip(datasets, seeds, strict=True))
        runs = [run(data=d.centred, logged=d, seed=seed, member=k) for k, (d, seed) in pairs]
        with watching(folder is not None and not is_ours(type(self).__module__)):
            alone = bypasses(self, "train_many", "train")
            policies = [*map(self.train, runs)] if alone else self.train_many(runs)
        return [*map(adapted, policies, datasets)]

    @abstractmethod
    def train(self, run: Run) -> Policy | Mixture:
        """Learn a policy from `run.data`. This is the one method that a new agent must write.

        Draw all randomness from `run.seed`, leave the data unchanged, and call `run.report` for
        each point of the learning curve. `pessibench check` tests these rules.

        Returns:
            A `DiscretePolicy`, another `Policy`, or a `Mixture`, which acts in the data's units.
        """

    def train_many(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        """What `train` gives for each run. Override this where runs can share work.

        If a subclass overrides `train` again, its runs go through that, one by one.
        """
        return [self.train(run) for run in runs]

    def stacks_with(self, other: "Agent") -> bool:
        """Whether `train_together` gains by taking runs of this agent and of `other` at once."""
        return self == other

    def stack_key(self, run: Run) -> Hashable | None:
        """What the runs that share work with this one have in common, or None if it goes alone.

        Runs that share work share their training time too.
        """
        alone = all(bypasses(self, method, "train") for method in ("train_many", "train_together"))
        return None if alone else ()

    @classmethod
    def train_together(cls, agents: Sequence[Self], runs: Sequence[Run]) -> list[Policy | Mixture]:
        """What each agent's `train` gives for its run. The agents may differ in their settings."""
        return [agent.train(run) for agent, run in zip(agents, runs, strict=True)]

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
        """The kind of function that is fitted to `data`. Leaderboards are grouped by it."""
        return "other"

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        """The settings that have no effect on one kind of task, each with the reason.

        Changing one of them gives a warning, and a grid over one is refused.

        Args:
            kind: "finite" for numbered states and discrete actions, "vectors" for vector states
                and discrete actions, or "control" for continuous actions.
        """
        return {}


def bypasses(agent: Agent, method: str, other: str) -> bool:
    """Whether the agent inherits `method` from above the class that last overrode `other`."""
    classes = type(agent).__mro__
    return method not in next(vars(c) for c in classes if {method, other} & vars(c).keys())


def supported_kinds(agent: Agent) -> set[Kind]:
    """The kinds of task whose spaces the agent accepts."""
    return {
        kind_of(observations, actions)
        for observations, actions in product(_SPACES, _SPACES)
        if isinstance(observations, agent.observation_spaces)
        and isinstance(actions, agent.action_spaces)
    }


def ignored_settings(agent: Agent, kinds: Collection[Kind]) -> dict[str, str]:
    """A message for each changed setting that has no effect on any of these kinds of task."""
    unused = [agent.unused_settings(kind) for kind in sorted(kinds)]
    messages = {}
    for name, declared in type(agent).model_fields.items():
        if unused and all(name in reasons for reasons in unused):
            value, why = getattr(agent, name), " or ".join(dict.fromkeys(r[name] for r in unused))
            if value != declared.default:
                messages[name] = f"{agent.name}: {name}={value!r} has no effect, because {why}"
    return messages
