"""The checks that every agent must pass, on small datasets in each pair of spaces."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from traceback import format_exc
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from ..envs.data.dataset import Dataset
from ..envs.errors import InputError
from ..envs.files import StorageError
from ..envs.policy import DiscretePolicy, Mixture, Policy, members_of
from ..envs.spaces import kind_of
from ..envs.streams import stream
from ..envs.types import Array, Space
from .agent import Agent
from .hyperparameters import Default, UnusedSettingWarning
from .neural.agent import GradientAgent
from .neural.training.checkpoint import saving_constantly
from .provenance.fingerprint import code_in_folder_name
from .run import Progress
from .settings import pessimism_grid

_TRANSITIONS, _EPISODE_LENGTH, _BRIEF_STEPS, _GAMMA = 240, 12, 8, 0.9
_RESUMED_STEPS = 60  # a stack can save every 50
# A high rate lets a few steps show a hyperparameter's effect, but it can saturate a tanh actor.
_HIGH_RATE = Default(finite=0.1, vectors=0.1, control=0.01)
_OBSERVATIONS: tuple[Space, ...] = (Discrete(6), Box(-50, 50, (3,)))
_ACTIONS: tuple[Space, ...] = (Discrete(4), Box(2, 10, (2,)))


class Finding(NamedTuple):
    """The outcome of one check, on one pair of spaces."""

    spaces: str
    check: str
    #: None if it passed.
    problem: str | None
    #: Whether the problem is only suspicious, and so fails nothing.
    is_warning: bool = False
    #: Where the agent raised an error, if it did.
    traceback: str = ""


class _CheckFailed(Exception):
    """The agent broke a rule."""


class _CheckWarning(_CheckFailed):
    """The agent did something suspicious, which fails no check."""


class _Interrupted(BaseException):
    """An interruption of training, as by Ctrl-C."""


def check_agent(agent: Agent) -> Iterator[Finding]:
    """Run every check on an agent.

    An agent that has `steps` takes only a few, since no check is about how well it learns.
    """
    agent, supported = _with_hyperparameters(agent, steps=_BRIEF_STEPS), False
    for observations, actions in product(_OBSERVATIONS, _ACTIONS):
        spaces = f"{type(observations).__name__} observations, {type(actions).__name__} actions"
        dataset = partial(_random_dataset, observations, actions)
        refused = agent.refusal(dataset(0)) is not None
        supported |= not refused
        for name, check in _WHEN_REFUSED if refused else _WHEN_SUPPORTED:
            try:
                with warnings.catch_warnings(action="ignore", category=UnusedSettingWarning):
                    check(agent, dataset)
            except _CheckFailed as error:
                yield Finding(spaces, name, str(error), isinstance(error, _CheckWarning))
            except StorageError:
                raise
            except Exception as error:
                yield Finding(spaces, name, f"{type(error).__name__}: {error}", False, format_exc())
            else:
                yield Finding(spaces, name, None)
    if not supported:
        yield Finding("any spaces", "supports some", "it refuses them all")


_DatasetOf = Callable[[int], Dataset]


def _with_hyperparameters(agent: Agent, **hyperparameters: float) -> Agent:
    """A copy of the agent with these values, of which it ignores any that it doesn't have."""
    fields = type(agent).model_fields
    return agent.model_copy(
        update={name: x for name, x in hyperparameters.items() if name in fields}
    )


def _random_dataset(observations: Space, actions: Space, seed: int) -> Dataset:
    """A dataset with negative rewards, an action never taken, and both terminals and timeouts."""
    rng = stream(seed, "contract")

    def sample(space: Space, unused_actions: int) -> Array:
        if isinstance(space, Discrete):
            return rng.integers(space.n - unused_actions, size=_TRANSITIONS + seed)
        return rng.uniform(space.low, space.high, (_TRANSITIONS + seed, *space.shape))

    steps = np.arange(1, _TRANSITIONS + seed + 1)
    return Dataset.from_arrays(
        observations=sample(observations, 0),
        actions=sample(actions, 1),
        rewards=-rng.integers(4, size=len(steps)),
        terminals=steps % (2 * _EPISODE_LENGTH) == 0,
        timeouts=steps % (2 * _EPISODE_LENGTH) == _EPISODE_LENGTH,
        observation_space=observations,
        action_space=actions,
    )


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise _CheckFailed(problem)


def _outputs(policy: Policy | Mixture, data: Dataset) -> Array:
    """A policy's sampled and greedy outputs on the dataset's observations, as one array."""
    states, discrete = data.observations, isinstance(data.action_space, Discrete)
    parts = [m.act(states, stream(0, "acting")) for m in members_of(policy)]
    parts += [
        m.probs(states) if discrete and m.sampled else m.act(states) for m in members_of(policy)
    ]
    return np.concatenate([np.ravel(part) for part in parts])


def _outputs_and_estimate(policy: Policy | Mixture, data: Dataset) -> Array:
    """A policy's outputs, with its probabilities and value estimate, which show smaller changes."""
    discrete = [member for member in members_of(policy) if isinstance(member, DiscretePolicy)]
    parts = [member.probs(data.observations) for member in discrete]
    return np.concatenate([_outputs(policy, data), *parts, [policy.value_estimate or 0]], None)


def _refuses(agent: Agent, dataset: _DatasetOf) -> None:
    _require(agent.refusal(dataset(0)), "the reason is empty")
    try:
        agent.fit(dataset(0), gamma=_GAMMA)
    except InputError:
        return
    raise _CheckFailed("fit took data that refusal turns down")


def _acts_validly(agent: Agent, dataset: _DatasetOf) -> None:
    data = dataset(0)
    space, policy = data.action_space, agent.fit(data, gamma=_GAMMA)
    for member, rng in product(members_of(policy), (None, stream(0, "acting"))):
        actions = np.asarray(member.act(data.observations, rng))
        _require(actions.shape == data.actions.shape, f"its actions have shape {actions.shape}")
        inside = all(space.contains(a.astype(np.float32) if a.ndim else a) for a in actions)
        _require(inside, f"some actions are not in {space}")
        if isinstance(space, Discrete) and member.sampled:
            probs = member.probs(data.observations)
            _require(probs.shape == (len(data), space.n), f"its probs have shape {probs.shape}")
            _require(probs.min() >= 0 and np.allclose(probs.sum(axis=1), 1), "probs must sum to 1")
    _require(np.isfinite(policy.value_estimate or 0.0), "its value_estimate is not finite")


def _is_deterministic(agent: Agent, dataset: _DatasetOf) -> None:
    first, second = (
        _outputs(agent.fit(dataset(0), gamma=_GAMMA, seed=3), dataset(0)) for _ in range(2)
    )
    _require(np.array_equal(first, second), "one seed gave two policies: draw from run.seed")


def _is_independent_of_its_stack(agent: Agent, dataset: _DatasetOf) -> None:
    together = agent.fit_many([dataset(0), dataset(70)], gamma=_GAMMA, seeds=[3, 4])[1]
    alone = agent.fit(dataset(70), gamma=_GAMMA, seed=4)
    same = np.allclose(_outputs(together, dataset(0)), _outputs(alone, dataset(0)), atol=1e-5)
    _require(same, "fit_many gave another policy than fit")


def _leaves_data_alone(agent: Agent, dataset: _DatasetOf) -> None:
    data = dataset(0)
    agent.fit(data, gamma=_GAMMA)
    _require(replace(data).content_hash == dataset(0).content_hash, "training changed the dataset")


def _resumes(agent: Agent, dataset: _DatasetOf) -> None:
    fit = partial(_with_hyperparameters(agent, steps=_RESUMED_STEPS).fit, dataset(0), gamma=_GAMMA)
    reports: list[Progress] = []
    uninterrupted = _outputs_and_estimate(fit(callback=reports.append), dataset(0))

    def interrupt(progress: Progress) -> None:
        if progress.step == reports[-1].step:
            raise _Interrupted

    with TemporaryDirectory() as folder, saving_constantly(), code_in_folder_name():
        with suppress(_Interrupted):
            fit(callback=interrupt, checkpoints=folder)
        resumed = _outputs_and_estimate(fit(checkpoints=folder), dataset(0))
    problem = "an interrupted run resumed to another policy: keep all that changes in the state"
    _require(np.array_equal(resumed, uninterrupted), problem)


def _grid_has_an_effect(agent: Agent, dataset: _DatasetOf) -> None:
    if agent.pessimism is None:
        return
    data = dataset(0)
    kind = kind_of(data.observation_space, data.action_space)
    is_neural = isinstance(agent.implementation_for(kind), GradientAgent)
    quick = _with_hyperparameters(agent, learning_rate=_HIGH_RATE.on(kind)) if is_neural else agent
    fixed = quick.model_dump(exclude_unset=True, exclude={agent.pessimism.on(kind).parameter})
    grid = pessimism_grid(type(agent), fixed, kind)
    first, last = next(iter(grid)), next(reversed(grid))
    policies = [grid[label].fit(data, gamma=_GAMMA) for label in (first, last)]
    one, other = (_outputs_and_estimate(policy, data) for policy in policies)
    if one.shape == other.shape and np.allclose(one, other, rtol=1e-7, atol=1e-9):
        problem = f"{first} and {last} gave the same policy and value"
        if is_neural and agent.function_class(data) != "mlp":
            problem += ". With hidden=(), an ensemble starts at 0, and stays copies of one network"
        raise _CheckWarning(problem)


_Checks = tuple[tuple[str, Callable[[Agent, _DatasetOf], None]], ...]
_WHEN_REFUSED: _Checks = (("refuses with a reason", _refuses),)
_WHEN_SUPPORTED: _Checks = (
    ("gives valid actions", _acts_validly),
    ("is deterministic", _is_deterministic),
    ("trains alike alone and with others", _is_independent_of_its_stack),
    ("leaves the data unchanged", _leaves_data_alone),
    ("resumes to the same policy", _resumes),
    ("has a grid that changes something", _grid_has_an_effect),
)
