"""The base class of all agents, and the one path by which they are trained."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from gymnasium.spaces import Box, Discrete
from pydantic import BaseModel, ConfigDict, model_validator

from ..envs.data.dataset import Dataset
from ..envs.errors import InputError
from ..envs.policy import Mixture, Policy
from ..envs.spaces import Kind, kind_of
from .adapters import adapted
from .hyperparameters import (
    KIND_NAMES,
    UnusedSettingWarning,
    UsedIf,
    annotations,
    default_on,
    docstring_section,
)
from .provenance.ownership import is_pessibench
from .provenance.reads import recording_reads
from .run import Callback, Run

_SPACES = (Discrete(1), Box(0, 1))


@dataclass(frozen=True)
class Pessimism:
    """The hyperparameter that controls an agent's pessimism, and the values that its grid tries.

    Attributes:
        parameter: The hyperparameter's name.
        grid: Its values, from the least pessimistic to the most. Every built-in grid has seven.
        vectors: What to use instead with continuous observations and discrete actions.
        control: What to use instead with continuous actions.
    """

    parameter: str
    grid: tuple[float, ...]
    vectors: "Pessimism | None" = None
    control: "Pessimism | None" = None

    def on(self, kind: Kind) -> "Pessimism":
        """The hyperparameter and grid for one kind of task."""
        return {"vectors": self.vectors, "control": self.control}.get(kind) or self


class Agent(BaseModel, ABC):
    """An offline RL algorithm with its hyperparameters, which turns a dataset into a policy.

    To add a method, subclass this, declare its hyperparameters as typed fields with a docstring
    under each, write `train`, and `register` the class. Everything else is optional.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: ClassVar[str]
    """The name that `register` gave it."""
    paper: ClassVar[str] = ""
    """The authors and year of the paper that defines it."""
    pessimism_kind: ClassVar[str] = "other"
    """Its kind of pessimism: "start state", "pointwise bonus", "ensemble", "value penalty",
    "policy constraint", "occupancy", "model", "adaptive", "none", or a name of your own. Reports
    also have "floor prior", for `fqi` with `prior="floor"`."""
    pessimism: ClassVar[Pessimism | None] = None
    """The hyperparameter that `grid = true` sweeps in an experiment file, and its values. None
    means that the method has no pessimism to tune."""
    observation_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)
    """The types of observation space that it can learn from."""
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete,)
    """The types of action space that it can learn from."""
    uses_device: ClassVar[bool] = False
    """Whether it trains on `Run.device`, so that its runs need a share of a GPU."""
    is_costly: ClassVar[bool] = False
    """Whether it takes so long that `compare` trains it only if it is named."""
    shared_hyperparameters: ClassVar[Mapping[str, Any]] = {}
    """Hyperparameters of related agents, with their defaults. This agent accepts and ignores any
    that it doesn't have, and warns if one is not at its default. One set of values can then be
    given to all of those agents."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if cls.__doc__:
            cls.__doc__ = inspect.cleandoc(cls.__doc__) + docstring_section(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _drop_shared_hyperparameters(cls, values: dict[str, Any]) -> dict[str, Any]:
        lacking = cls.shared_hyperparameters.keys() - cls.model_fields.keys()
        for name in sorted(lacking & values.keys()):
            if values[name] != cls.shared_hyperparameters[name]:
                message = _no_effect(cls, name, values[name], "it has no such hyperparameter")
                warnings.warn(message, UnusedSettingWarning, stacklevel=3)
        return {name: value for name, value in values.items() if name not in lacking}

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
        """Learn a policy from a dataset.

        Args:
            data: The dataset to learn from.
            gamma: The discount factor, at least 0 and under 1.
            seed: The random seed. The same seed gives the same policy.
            device: The PyTorch device on which a gradient-trained agent trains, such as "cuda".
            callback: A function that receives a `Progress` at several points of the training.
            checkpoints: A folder in which a gradient-trained agent saves its state every minute.
                The same call resumes from it, unless the agent's code has changed.

        Returns:
            The policy at the end of training. It takes observations and returns actions in the
                dataset's units, whatever scaling the agent uses inside.

        Raises:
            InputError: The agent can't learn from these spaces, or `gamma` is out of range.

        Examples:
            >>> from pessibench.algorithms import make_agent
            >>> from pessibench.envs import make_task
            >>> task = make_task("gridworld")
            >>> policy = make_agent("pevi").fit(task.dataset(size=2000), gamma=task.gamma)
            >>> policy.probs([0]).shape
            (1, 4)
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
        """Learn a policy from each of several datasets.

        A neural agent trains them side by side, which is faster than calling `fit` on each. On a
        CPU the policies are the same as those of `fit`.

        Args:
            datasets: The datasets to learn from.
            gamma: As for `fit`.
            seeds: A random seed for each dataset.
            device: As for `fit`.
            callback: As for `fit`. `Progress.member` says which dataset a report is about.
            checkpoints: As for `fit`.

        Returns:
            A policy for each dataset, in order.
        """
        seeds = list(seeds)
        if len(seeds) != len(datasets):
            raise InputError(f"there are {len(datasets)} datasets, but {len(seeds)} seeds")
        kinds = {kind_of(data.observation_space, data.action_space) for data in datasets}
        already_warned = unused_messages(self, supported_kinds(self))  # by `make_agent`
        for name, message in unused_messages(self, kinds & supported_kinds(self)).items():
            if name not in already_warned:
                warnings.warn(message, UnusedSettingWarning, stacklevel=2)
        members = [(self, data, seed) for data, seed in zip(datasets, seeds, strict=True)]
        folder = None if checkpoints is None else Path(checkpoints)
        fits = fit_all(members, gamma=gamma, device=device, callback=callback, checkpoints=folder)
        return [fit.policy for fit in fits]

    @abstractmethod
    def train(self, run: Run) -> Policy | Mixture:
        """Learn a policy from `run.data`. This is the one method that a new agent must write.

        Draw all randomness from `run.seed`, leave the dataset unchanged, and call `run.report` for
        each point of the learning curve. `pessibench check` tests these rules.

        Args:
            run: The dataset, the discount factor, the seed and the device.

        Returns:
            A `DiscretePolicy`, another `Policy`, or a `Mixture`, which acts in the dataset's units.
                A function from a batch of observations to a batch of actions will also do, and so
                will a `torch.nn.Module`.
        """

    def train_many(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        """Learn the policy that `train` gives for each run. Override it if runs can share work.

        If a subclass overrides `train` but not `train_many`, the inherited `train_many` is
        bypassed, and `train` is called on each run.
        """
        return [self.train(run) for run in runs]

    def stack_key(self, run: Run) -> Hashable:
        """Return a key that is equal for the runs that `train_many` trains side by side.

        Their training time is divided among them in the results. If a class overrides both this
        and `train_many`, one call may get runs from different points of a grid. `Run.overrides`
        then holds the hyperparameters in which each run differs from `self`.
        """
        return ()

    def implementation_for(self, kind: Kind) -> "Agent":
        """The agent that runs on one kind of task.

        That is this one, unless its name stands for several algorithms, as `cql` does.
        """
        return self

    def settings_for(self, run: Run) -> dict[str, Any]:
        """The hyperparameters for one run, with the defaults for its dataset filled in.

        Override it to compute a default from the data, and call it in `train`. Then
        `resolved_hyperparameters` reports the value that was used.
        """
        fields = type(self).model_fields
        return {
            name: default_on(fields[name], run.kind) if value is None else value
            for name, value in self
        }

    def resolved_hyperparameters(
        self, data: Dataset, *, gamma: float = 0.99, seed: int = 0
    ) -> dict[str, Any]:
        """The value of each hyperparameter that affects `fit` with these arguments.

        Defaults that depend on the task or on the data are resolved, and nothing is trained. A
        value stays None where None is itself a choice, as for the default `reward_scale` below.

        Args:
            data: As for `fit`.
            gamma: As for `fit`.
            seed: As for `fit`.

        Raises:
            InputError: As for `fit`.

        Examples:
            >>> from pessibench.algorithms import make_agent
            >>> from pessibench.envs import make_task
            >>> data = make_task("gridworld").dataset(size=2000)
            >>> make_agent("cql", alpha=0.1).resolved_hyperparameters(data)
            {'alpha': 0.1, 'penalty_temperature': 1.0, 'reward_scale': None}
        """
        _require_trainable(self, data, gamma)
        run = Run(data=data.centred, logged=data, gamma=gamma, seed=seed)
        values = dict(self) | self.implementation_for(run.kind).settings_for(run)
        unused = unused_hyperparameters(self, run.kind)
        return {name: values[name] for name in type(self).model_fields if name not in unused}

    def refusal(self, data: Dataset) -> str | None:
        """The reason that this agent can't learn from a dataset, or None if it can."""
        for role, space, types in (
            ("observations", data.observation_space, self.observation_spaces),
            ("actions", data.action_space, self.action_spaces),
        ):
            if not isinstance(space, types):
                needed = " or ".join(each.__name__ for each in types)
                subject = _name_of(type(self))
                return f"{subject} needs {needed} {role}, but these are {type(space).__name__}"
        return None

    def function_class(self, data: Dataset) -> str:
        """The function class that it fits to a dataset, such as "tabular" or "mlp".

        Leaderboards are grouped by it.
        """
        return "other"

    def _delegated_fields(self) -> Collection[str]:
        """The hyperparameters that it only passes on to its implementations."""
        return ()


#: The agent, dataset and seed of each of several runs.
Members = Sequence[tuple[Agent, Dataset, int]]


class Fit(NamedTuple):
    """The result of one training run."""

    policy: Policy | Mixture
    #: The class that was trained and, if it has several, its solver.
    implementation: str


def fit_all(
    members: Members,
    *,
    gamma: float,
    device: str = "cpu",
    callback: Callback | None = None,
    checkpoints: Path | None = None,
) -> list[Fit]:
    """Train each agent on its dataset, in as few calls of `train_many` as the agents allow."""
    new_run = partial(Run, gamma=gamma, device=device, callback=callback, checkpoints=checkpoints)
    groups: dict[Hashable, list[tuple[Agent, Run]]] = defaultdict(list)
    for member, (agent, data, seed) in enumerate(members):
        _require_trainable(agent, data, gamma)
        is_linear = data.feature_map is not None and agent.function_class(data) == "linear"
        run = new_run(data=data.centred, logged=data, seed=seed, member=member, is_linear=is_linear)
        trainer = trainer_of(agent, run.kind)
        groups[group_key(trainer, member)].append((trainer, run))
    fits: dict[int, Fit] = {}
    has_user_code = not all(is_pessibench(type(agent).__module__) for agent, _, _ in members)
    with recording_reads(checkpoints is not None and has_user_code):
        for group in groups.values():
            first = group[0][0]
            runs = [replace(run, overrides=_differences(agent, first)) for agent, run in group]
            is_single = _inherits(first, "train_many", above="train")
            policies = map(first.train, runs) if is_single else first.train_many(runs)
            for run, policy in zip(runs, policies, strict=True):
                name = type(first).__name__ + (f" ({run.solvers[-1]})" if run.solvers else "")
                data = members[run.member][1]
                fits[run.member] = Fit(adapted(policy, data, is_linear=run.is_linear), name)
    return [fits[member] for member in range(len(members))]


def trainer_of(agent: Agent, kind: Kind) -> Agent:
    """The agent's implementation or, if it is a subclass with its own training, the agent."""
    methods = "train", "train_many"
    overrides = any(_inherits(agent, "implementation_for", above=name) for name in methods)
    return agent if overrides else agent.implementation_for(kind)


def group_key(trainer: Agent, member: int) -> Hashable:
    """What the runs that go to one call of `train_many` have in common."""
    if _inherits(trainer, "train_many", above="train"):
        return "member", member
    if _inherits(trainer, "stack_key", above="train_many"):
        return "agent", id(trainer)
    return type(trainer)


def supported_kinds(agent: Agent | type[Agent]) -> set[Kind]:
    """The kinds of task whose spaces an agent accepts."""
    return {
        kind_of(observations, actions)
        for observations, actions in product(_SPACES, _SPACES)
        if isinstance(observations, agent.observation_spaces)
        and isinstance(actions, agent.action_spaces)
    }


def unused_hyperparameters(agent: Agent, kind: Kind) -> dict[str, str]:
    """The hyperparameters that have no effect on one kind of task, each with the reason.

    Those are the ones that its implementation lacks, and the ones whose `UsedIf` fails.
    """
    implementation = agent.implementation_for(kind)
    fields = type(implementation).model_fields
    lacks = f"{type(implementation).__name__}, which runs on {KIND_NAMES[kind]}, doesn't have it"
    return {name: lacks for name in agent._delegated_fields() if name not in fields} | {
        name: used_if.otherwise
        for name, field in fields.items()
        for used_if in annotations(field, UsedIf)
        if not used_if.condition(implementation, kind)
    }


def unused_messages(agent: Agent, kinds: Collection[Kind]) -> dict[str, str]:
    """A warning for each changed hyperparameter that has no effect on any of these kinds."""
    by_kind = [unused_hyperparameters(agent, kind) for kind in sorted(kinds)]
    messages = {}
    for name, field in type(agent).model_fields.items():
        is_unused = by_kind and all(name in unused for unused in by_kind)
        if is_unused and (value := getattr(agent, name)) != field.default:
            reasons = " or ".join(dict.fromkeys(unused[name] for unused in by_kind))
            messages[name] = _no_effect(type(agent), name, value, reasons)
    return messages


def _no_effect(method: type[Agent], name: str, value: object, reason: str) -> str:
    return f"{_name_of(method)}: {name}={value!r} has no effect, because {reason}"


def _name_of(method: type[Agent]) -> str:
    """Its registered name or, if it has none, that of its class."""
    return getattr(method, "name", method.__name__)


def _require_trainable(agent: Agent, data: Dataset, gamma: float) -> None:
    if not 0 <= gamma < 1:
        raise InputError(f"gamma must be at least 0 and under 1, not {gamma}")
    if reason := agent.refusal(data):
        raise InputError(reason)


def _differences(agent: Agent, other: Agent) -> dict[str, Any]:
    """The agent's hyperparameters whose values differ from those of another of its class."""
    pairs = () if agent is other else zip(agent, other, strict=True)
    return {name: value for (name, value), (_, theirs) in pairs if value != theirs}


def _inherits(agent: Agent, method: str, *, above: str) -> bool:
    """Whether the agent inherits `method` from above the class that last defined `above`."""
    classes = type(agent).__mro__
    return method not in next(vars(c) for c in classes if {method, above} & vars(c).keys())
