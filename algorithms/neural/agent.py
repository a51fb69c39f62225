"""The base classes of the agents that are trained by gradient descent."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import StrictBool

from ...envs.data.dataset import Dataset
from ...envs.policy import Mixture, Policy
from ...envs.types import Count, Positive, Probability
from ..agent import Agent
from ..hyperparameters import Default
from ..run import Run
from ..scales import value_units
from ..scoring import StochasticAgent
from ..solvers.linear.agent import Bandwidth, FourierFeatures
from ..solvers.linear.features import feature_type
from ..solvers.linear.function_class import FOURIER_FEATURES
from .execution.compiler import compile_conditions
from .execution.precision import default_precision
from .feature_inputs import FeatureRun, on_features
from .hyperparameters import HIDDEN, LINEAR_ON_VECTORS, LayerNorm, RewardScale, Widths
from .stack_size import max_members, split_evenly
from .trainer import train
from .training.checkpoint import Checkpoint
from .training.config import structure
from .training.learner import Learner
from .training.stack import Stack

_MIN_STEPS, _MAX_STEPS = 10_000, 100_000  # of the default with continuous actions
_LINEAR_EPOCHS = 30
# On tabular tasks, a higher rate lets minibatch noise swamp small gaps in Q, and the maximum over
# actions turns that noise into overestimation.
_LINEAR_RATE = Default(finite=0.002, vectors=0.03, control=0.003)
_DISCRETE_TARGET_RATE = 0.05
# A target network must be renewed often enough to propagate values. A slower one is more stable.
_TARGET_RENEWALS, _TARGET_RATE_RANGE = 200, (0.005, 0.02)


class GradientAgent(Agent):
    """The base class of the agents that are trained by gradient descent.

    Observations are standardised, continuous actions are scaled to [−1, 1], and the optimiser is
    Adam. Where the default of `hidden` is `()`, the networks are linear in the features that `fqi`,
    `pevi` and `bcp` use, so that a comparison of pessimism isn't confounded by the function class.

    Departures from the paper:
        - The default networks and numbers of steps are far smaller than the 256-wide layers and
          million steps that are usual in deep RL (`hidden`, `steps`). The default learning rate is
          higher than the usual 0.0003, and decays to 0 (`learning_rate`, `anneal`).
    """

    uses_device = True
    shared_hyperparameters: ClassVar[Mapping[str, Any]] = {
        "ridge": None,
        "fourier_features": FOURIER_FEATURES,
        "bandwidth": 1.0,
        "target_rate": None,
        "reward_scale": None,
        "layer_norm": False,
    }
    discrete_steps: ClassVar[int] = 3000
    """The default number of steps with discrete actions."""

    hidden: Widths | None = None
    """The widths of the hidden layers. `()` means none. With discrete actions the networks are then
    linear in fixed features: the dataset's, or else one-hot or random Fourier features."""
    steps: Count | None = None
    """The number of gradient steps. The default is a constant with discrete actions. With
    continuous actions it is the number of transitions, rounded to a multiple of 10,000 and kept
    between 10,000 and 100,000."""
    batch_size: Count | None = None
    """The number of transitions in a minibatch. By default it is 256. With no hidden layer it is
    the smallest multiple of 256, up to 8,192, for which `steps` minibatches make 30 passes over the
    dataset."""
    learning_rate: Positive | None = None
    """Adam's learning rate. By default it is 0.001. With no hidden layer it is 0.002 on tabular
    tasks, 0.03 with continuous observations, and 0.003 with continuous actions."""
    anneal: StrictBool = True
    """Whether the learning rates decay linearly to 0."""
    precision: Literal["float32", "ieee", "bfloat16"] | None = None
    """The precision of matrix products in training. "bfloat16" applies to layers that are at least
    128 wide, or to every hidden layer if the training step is compiled on a GPU, as it is in long
    runs. It is the default for such wide networks on a CPU that has instructions for it. Elsewhere
    the default is "float32". On a GPU that uses TensorFloat-32, and "ieee" doesn't."""

    @abstractmethod
    def learner(self, data: Dataset) -> Learner[Any]:
        """Return the `Learner` that trains this agent.

        Args:
            data: The dataset, whose spaces may decide which learner is needed.
        """

    def settings_for(self, run: Run) -> dict[str, Any]:
        """Return the hyperparameters that one run's learner receives, with defaults resolved.

        Override it to add a value, or to compute one from the data. Runs can share a stack if they
        differ only in values that are floats.

        Args:
            run: The dataset, the discount factor and the seed.
        """
        data, hidden, steps = run.data, self._hidden(run.data), self.discrete_steps
        if run.kind == "control":  # rounded, so that datasets of similar sizes share a stack
            steps = int(np.clip(round(len(data), -4), _MIN_STEPS, _MAX_STEPS))
        batch_size, rate = 256, 1e-3
        if not hidden:
            # A table shares nothing between state-action pairs, so it needs many epochs.
            batch_size *= min(math.ceil(_LINEAR_EPOCHS * len(data) / (steps * batch_size)), 32)
            rate = _LINEAR_RATE.on(run.kind)
        settings = super().settings_for(run)
        # Only the units remain of `reward_scale`, so runs that differ in it can share a stack.
        units = value_units(data, run.gamma, settings.pop("reward_scale", None))
        return {
            **settings,
            **units,
            "hidden": hidden,
            "steps": self.steps or steps,
            "warm_steps": round(settings.get("warm_start", 0) * (self.steps or steps)),
            "batch_size": self.batch_size or batch_size,
            "learning_rate": self.learning_rate or rate,
            "precision": self.precision or default_precision(hidden, run.device),
            "discount": float(run.gamma),
            "sampled": isinstance(self, StochasticAgent) and self.is_sampled(data),
        }

    def function_class(self, data: Dataset) -> str:
        if self._hidden(data):
            return "mlp"
        return "affine" if isinstance(data.action_space, Box) else feature_type(data).function_class

    def actions_per_transition(self, data: Dataset) -> int:
        """The number of actions that the critics evaluate per transition, which sizes a stack."""
        return 1

    def train(self, run: Run) -> Policy | Mixture:
        return self._train_in_stacks([run])[0]

    def train_many(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        return self._train_in_stacks(runs)

    def stack_key(self, run: Run) -> Hashable:
        return _stack_key(run, self.settings_for(run), self.learner(run.data))

    def _train_in_stacks(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        """Train the runs in as few stacks as possible, halving any that runs out of GPU memory."""
        agents = [self.model_copy(update=run.overrides) for run in runs]
        policies: dict[int, Policy] = {}
        runs = list(runs)
        settings, learners = {}, {}
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for k, (agent, run) in enumerate(zip(agents, runs, strict=True)):
            settings[k], learners[k] = agent.settings_for(run), agent.learner(run.data)
            groups[_stack_key(run, settings[k], learners[k])].append(k)
        stacks = []
        for group in groups.values():
            k = group[0]
            if runs[k].data.feature_map is not None and not settings[k]["hidden"]:
                for j, run in zip(group, on_features([runs[j] for j in group]), strict=True):
                    runs[j] = run
            stacks += split_evenly(group, agents[k]._max_members(runs[k], settings[k]))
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
        return [
            run.on_observations(policies[k]) if isinstance(run, FeatureRun) else policies[k]
            for k, run in enumerate(runs)
        ]

    def _hidden(self, data: Dataset) -> tuple[int, ...]:
        hidden: tuple[int, ...] = HIDDEN.resolve(self.hidden, data)
        return hidden

    def _max_members(self, run: Run, settings: dict[str, Any]) -> int:
        return max_members(run, settings, self.actions_per_transition(run.data))


class CriticAgent(GradientAgent):
    """The base class of the gradient-trained agents that learn critics by temporal differences.

    Departures from the paper:
        - Unless `reward_scale` is given, rewards are rescaled, and the next value in a TD target is
          clipped to [V_min, V_max]. With discrete actions they are divided by their range. With
          continuous actions their unit is proportional to the TD errors and to the horizon, so that
          one default suits tasks whose rewards have very different shapes.
    """

    target_rate: Probability | None = None
    """The Polyak averaging rate of the target networks. The default is 0.05 with discrete actions.
    With continuous actions it is 200 / `steps`, kept between 0.005 and 0.02."""
    reward_scale: RewardScale = None
    layer_norm: LayerNorm = False

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings, rate = super().settings_for(run), _DISCRETE_TARGET_RATE
        if run.kind == "control":
            rate = float(np.clip(_TARGET_RENEWALS / settings["steps"], *_TARGET_RATE_RANGE))
        return settings | {"target_rate": rate if self.target_rate is None else self.target_rate}


class NeuralAgent(CriticAgent):
    """The base class for a neural method of your own.

    A subclass declares its hyperparameters as fields, and implements `learner(self, data)`, which
    returns the `Learner` for a dataset. It inherits the hyperparameters `hidden`, `steps`,
    `batch_size`, `learning_rate`, `anneal`, `precision`, `target_rate`, `reward_scale` and
    `layer_norm`, which `pessibench list td3bc` describes.

    Runs are trained side by side in one stack if they differ only in their datasets, their seeds
    and hyperparameters that are floats.
    """

    fourier_features: Annotated[FourierFeatures, LINEAR_ON_VECTORS] = FOURIER_FEATURES
    bandwidth: Annotated[Bandwidth, LINEAR_ON_VECTORS] = 1.0


def _stack_key(run: Run, settings: dict[str, Any], learner: Learner[Any]) -> Hashable:
    """Everything that two runs must have in common to share a stack."""
    structure_key = type(learner), repr(vars(learner)), structure(settings)
    return structure_key, _shapes(run.data), run.device, run.checkpoints


def _shapes(data: Dataset) -> Hashable:
    spaces = (data.observation_space, data.action_space)
    sizes = tuple(space.shape if isinstance(space, Box) else int(space.n) for space in spaces)
    table_shape = None if data.features is None else data.features.shape
    map_shape = data.feature_map and (data.feature_map.width, data.feature_map.copies)
    return sizes, table_shape, map_shape, data.action_mask is None
