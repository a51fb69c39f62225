"""The settings that neural agents share, and how their runs are gathered into stacks."""

import math
import sys
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import Field, StrictBool

from ...envs.data.dataset import Dataset
from ...envs.policy import Mixture, Policy
from ...envs.spaces import Kind, kind_of
from ...envs.types import Count, Positive, Probability
from ..agent import Agent, Run, bypasses
from ..scales import Default, horizon, reward_unit
from ..scoring import StochasticAgent
from ..solvers.linear.agent import FeatureAgent
from ..solvers.tabular_agent import TabularWhereFinite
from .execution.compiler import compile_conditions
from .trainer import train
from .training.checkpoint import Checkpoint
from .training.config import structure
from .training.learner import Learner
from .training.soft_actor import TEMPERATURE, TEMPERATURE_RATE
from .training.stack import Stack

_CONTINUOUS_STEPS = 10_000, 100_000  # the fewest and the most
_LINEAR_PASSES = 30
_CACHED_NUMBERS = 2**18
_LINEAR_WIDTH = 4  # about the numbers that a row takes with no hidden layer
_BYTES_A_UNIT = 32  # a hidden unit's value, gradient and two temporaries, in each of two critics
_PLAIN_PASSES = 8  # about what the actor, the targets and the weights add, in actions a row
_UNBOUNDED = 1e30
# On finite tasks, faster rates let batch noise, which the maximum turns into optimism, swamp
# small gaps in Q.
_LINEAR_RATE = Default(finite=0.002, vectors=0.03, control=0.003)
_DISCRETE_TARGET_RATE = 0.05
# A target must be renewed often enough for values to travel. Beyond that, a slow one is steadier.
_TARGET_RENEWALS, _TARGET_RATES = 200, (0.005, 0.02)
Widths = tuple[Annotated[Count, Field(le=8192)], ...]


class NeuralAgent(FeatureAgent):
    """An agent that is trained by gradient descent, with many runs side by side in one stack.

    A subclass declares its own settings, and writes `learner`. Runs that differ only in their data,
    their seeds and settings that are floats share a stack.
    """

    uses_device = True
    #: The default number of steps with discrete actions.
    discrete_steps: ClassVar[int] = 3000

    #: The widths of the hidden layers. `()` is linear in `features`. By default it is `()` on
    #: finite tasks, and `(64, 64)` elsewhere.
    hidden: Widths | None = None
    #: The number of gradient steps. By default it is `discrete_steps` or, with continuous actions,
    #: one for each row of the data, from 10,000 to 100,000.
    steps: Count | None = None
    #: The rows in a batch. By default it is 256 or, with `hidden=()`, enough for 30 passes over the
    #: data, up to 8,192.
    batch_size: Count | None = None
    #: Adam's rate. By default it is 0.001. With `hidden=()` it is 0.002 on finite tasks, 0.03 on
    #: vectors, and 0.003 with continuous actions.
    learning_rate: Positive | None = None
    #: Whether learning rates fall linearly to 0.
    anneal: StrictBool = True
    #: The share by which target networks follow each step. By default it is 0.05 or, with
    #: continuous actions, 200 over the steps, from 0.005 to 0.02.
    target_rate: Probability | None = None
    #: A factor for the rewards, or "returns" for IQL's 1000 over the range of whole episodes'
    #: returns. By default rewards are divided by the width of their range, and backups are clipped
    #: to the value range.
    reward_scale: Positive | Literal["returns"] | None = None
    #: Whether each hidden layer of the critics and value networks is normalised, after its ReLU.
    layer_norm: StrictBool = False
    #: "bfloat16" rounds the products of layers that are at least 128 wide, while training. That is
    #: faster where the processor has instructions for it, and slower elsewhere. In a fused run on
    #: a GPU it rounds every hidden layer.
    precision: Literal["float32", "bfloat16"] = "float32"

    @abstractmethod
    def learner(self, data: Dataset) -> Learner[Any]:
        """The rule that trains this method on data with these spaces."""

    def settings_for(self, run: Run) -> dict[str, Any]:
        """The settings that one run's learner gets, with the defaults for its data filled in.

        Override it to add some, or to work one out from the data. Keep numbers that a grid varies
        as floats, and its points share a stack.
        """
        data, hidden = run.data, self._hidden(run.data)
        steps, target_rate = self.discrete_steps, _DISCRETE_TARGET_RATE
        if isinstance(data.action_space, Box):  # rounded, so that logs of about one size stack
            steps = int(np.clip(round(len(data), -4), *_CONTINUOUS_STEPS))
            target_rate = float(np.clip(_TARGET_RENEWALS / (self.steps or steps), *_TARGET_RATES))
        batch_size, rate = 256, 1e-3
        if not hidden:
            # A table shares nothing between pairs, so each row must be met many times.
            batch_size *= min(math.ceil(_LINEAR_PASSES * len(data) / (steps * batch_size)), 32)
            rate = _LINEAR_RATE.resolve(None, data)
        own = {name: value for name, value in self if name not in ("ridge", "reward_scale")}
        return {
            **own,
            **self._value_units(run),
            "hidden": hidden,
            "steps": self.steps or steps,
            "warm_steps": round(getattr(self, "warm_start", 0) * (self.steps or steps)),
            "batch_size": self.batch_size or batch_size,
            "learning_rate": self.learning_rate or rate,
            "target_rate": target_rate if self.target_rate is None else self.target_rate,
            "discount": float(run.gamma),
            "sampled": isinstance(self, StochasticAgent) and self.is_sampled(data),
        }

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = {"ridge": "it fits no ridge regression"}
        if kind != "vectors" or self.hidden != ():
            reason = "only hidden=() on vectors with discrete actions has Fourier features"
            unused |= dict.fromkeys(("fourier_features", "bandwidth"), reason)
        if self.hidden == () or (self.hidden is None and kind == "finite"):
            unused["layer_norm"] = "it has no hidden layer"
        return unused

    def function_class(self, data: Dataset) -> str:
        if self._hidden(data):
            return "mlp"
        return "affine" if isinstance(data.action_space, Box) else super().function_class(data)

    def actions_a_row(self, data: Dataset) -> int:
        """How many actions a critic scores for each row of a batch, which limits a stack's size."""
        return 1

    def needs_no_steps(self, kind: Kind) -> bool:
        """Whether, on this kind of task, `solve` gives the policy, with no gradient steps."""
        return False

    def solve(self, run: Run) -> Policy:
        """The policy, where `needs_no_steps`."""
        raise NotImplementedError

    def train(self, run: Run) -> Policy | Mixture:
        return self.train_together([self], [run])[0]

    def train_many(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        return self.train_together([self] * len(runs), runs)

    def stacks_with(self, other: Agent) -> bool:
        return type(other) is type(self) and all(
            own == theirs or {type(own), type(theirs)} <= {float, NoneType}
            for (_, own), (_, theirs) in zip(self, other, strict=True)
        )

    def stack_key(self, run: Run) -> Hashable | None:
        if any(bypasses(self, "stack_key", name) for name in ("train", "train_many")):
            return super().stack_key(run)
        if self.needs_no_steps(kind_of(run.data.observation_space, run.data.action_space)):
            return None
        return _stack_key(run, self.settings_for(run), self.learner(run.data))

    @classmethod
    def train_together(cls, agents: Sequence[Self], runs: Sequence[Run]) -> list[Policy | Mixture]:
        """A policy for each agent and its run, in as few stacks as their shapes allow."""
        policies: dict[int, Policy] = {}
        settings, learners = {}, {}
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for k, (agent, run) in enumerate(zip(agents, runs, strict=True)):
            if agent.needs_no_steps(kind_of(run.data.observation_space, run.data.action_space)):
                policies[k] = agent.solve(run)
                continue
            settings[k], learners[k] = agent.settings_for(run), agent.learner(run.data)
            alike[_stack_key(run, settings[k], learners[k])].append(k)
        stacks = []
        for group in alike.values():
            room = agents[group[0]]._most_members(runs[group[0]], settings[group[0]])
            parts = math.ceil(len(group) / room)
            stacks += [group[k::parts] for k in range(parts)]
        while stacks:
            members = stacks.pop(0)
            try:
                stack = Stack([runs[k] for k in members], [settings[k] for k in members])
                checkpoint = Checkpoint(
                    [agents[k] for k in members],
                    stack.runs,
                    compile_conditions(),
                    always=bool(stacks),
                )
                trained = train(learners[members[0]], stack, checkpoint)
                policies.update(zip(members, trained, strict=True))
            except torch.OutOfMemoryError:
                if len(members) == 1:
                    raise
                stacks[:0] = members[::2], members[1::2]
        return [policies[k] for k in range(len(runs))]

    def _hidden(self, data: Dataset) -> tuple[int, ...]:
        if self.hidden is not None:
            return self.hidden
        return (64, 64) if Box in (type(data.action_space), type(data.observation_space)) else ()

    def _value_units(self, run: Run) -> dict[str, float]:
        """The reward that counts as 1, how outputs become values, and the range of those values."""
        data = run.data
        if self.reward_scale is None:
            unit, steps = reward_unit(data), horizon(data, run.gamma)
            level, gain = float(data.rewards.mean()) * steps / unit, steps**0.5
            low, high = (end / unit for end in data.value_range(run.gamma))
        else:  # values are the network's plain outputs, as in the papers
            by_returns = float(np.ptp(data.episode_returns[data.whole_episodes])) / 1000 or 1.0
            unit = by_returns if self.reward_scale == "returns" else 1 / self.reward_scale
            level, gain, low, high = 0.0, 1.0, -_UNBOUNDED, _UNBOUNDED
        scale = {"reward_unit": unit, "value_level": level, "value_gain": gain}
        floor = data.value_range(run.gamma)[0] / unit
        return scale | {"lowest_value": low, "highest_value": high, "v_min": floor}

    def _most_members(self, run: Run, settings: dict[str, Any]) -> int:
        rows, actions = settings["batch_size"], self.actions_a_row(run.data)
        widths = settings["hidden"] or (_LINEAR_WIDTH,)
        if run.device == "cpu":  # a stack that outgrows the cache is slower than two that don't
            return max(int(_CACHED_NUMBERS / (rows * max(widths) * math.sqrt(actions))), 1)
        if not run.device.startswith("cuda"):
            return sys.maxsize
        log = 2 * run.data.observations.nbytes + run.data.actions.nbytes
        each = log + _BYTES_A_UNIT * (rows * (actions + _PLAIN_PASSES) * sum(widths))
        free = torch.cuda.mem_get_info(run.device)[0] // 2  # other jobs may be starting too
        # A power of two seldom changes between commands, so a stack finds its checkpoint again.
        return 1 << max((free // each).bit_length() - 1, 0)


class SoftAgent(NeuralAgent):
    """An agent whose `SoftActor` has settings for its temperature."""

    #: The weight of the actor's entropy at the start.
    temperature: Positive = TEMPERATURE
    #: The rate at which its logarithm is learnt.
    temperature_rate: Positive = TEMPERATURE_RATE


class CountingAgent(NeuralAgent):
    """An agent whose loss, with no hidden layer on a finite task, can be solved from counts.

    It takes gradient steps there only if `steps` is given.
    """

    def needs_no_steps(self, kind: Kind) -> bool:
        return kind == "finite" and self.steps is None and not self.hidden

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = super().unused_settings(kind)
        if self.needs_no_steps(kind):
            names = "batch_size", "learning_rate", "anneal", "target_rate"
            unused |= dict.fromkeys(
                names, "a finite task is solved from counts, unless steps is given"
            )
        return unused


class PlanningAgent(TabularWhereFinite, NeuralAgent):
    """An agent that has no network on a finite task, and plans exactly in the counted model."""

    #: The settings that its `solve` reads.
    planning_settings: ClassVar[tuple[str, ...]]

    def needs_no_steps(self, kind: Kind) -> bool:
        return kind == "finite"

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        if kind != "finite":
            return super().unused_settings(kind)
        names = [name for name in type(self).model_fields if name not in self.planning_settings]
        return dict.fromkeys(names, "a finite task is solved from counts")


def _stack_key(run: Run, settings: dict[str, Any], learner: Learner[Any]) -> Hashable:
    rule = type(learner), repr(vars(learner)), structure(settings)
    return rule, _shapes(run.data), run.device, run.checkpoints


def _shapes(data: Dataset) -> Hashable:
    spaces = (data.observation_space, data.action_space)
    sizes = tuple(space.shape if isinstance(space, Box) else int(space.n) for space in spaces)
    return sizes, None if data.features is None else data.features.shape, data.action_mask is None
