"""The settings that neural agents share, and how their runs are gathered into stacks."""

import math
import sys
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Annotated, ClassVar, Literal

from gymnasium.spaces import Box
from pydantic import Field, StrictBool

from ...envs.data.dataset import Dataset
from ...envs.policy import Mixture, Policy
from ...envs.spaces import Kind
from ...envs.types import Count, Positive, Probability
from ..agent import Agent, Run
from ..linear.features import Fourier, Given, OneHot, feature_type
from ..linear.function_class import LinearClass
from ..linear.regression import Regression
from ..scales import Default
from .modules.networks import Network
from .modules.scorers import linear_scorer, mlp_scorer
from .training.checkpoint import Checkpoint
from .training.config import Plan
from .training.trainer import Learner, train

_CONTINUOUS_STEPS = 10_000
_LINEAR_PASSES = 30
_CACHED_NUMBERS = 2**18
# On finite tasks, faster rates let batch noise, which the maximum turns into optimism, swamp
# small gaps in Q.
_LINEAR_RATE = Default(finite=0.002, vectors=0.03, control=0.003)
_TARGET_RATE = Default(finite=0.05, vectors=0.05, control=0.02)
Widths = tuple[Annotated[Count, Field(le=8192)], ...]


class NeuralAgent(Agent):
    """An agent that is trained by gradient descent, with many runs side by side in one stack."""

    uses_device = True
    #: The default number of steps with discrete actions.
    discrete_steps: ClassVar[int] = 3000

    #: The ridge of the linear regression on which discrete `cql` measures the data's noise.
    ridge: Positive | None = None
    #: The number of random Fourier features for each action, with `hidden=()` on vectors.
    fourier_features: Annotated[Count, Field(le=4096)] = 128
    #: The width of the Gaussian kernel that they approximate, on standardised observations.
    bandwidth: Positive = 1.0
    #: The widths of the hidden layers. `()` is linear in the features that `bcp` gets. By default
    #: it is `()` on finite tasks, and `(64, 64)` elsewhere.
    hidden: Widths | None = None
    #: The number of gradient steps. By default it is `discrete_steps`, or 10,000 with continuous
    #: actions.
    steps: Count | None = None
    #: The rows in a batch. By default it is 256 or, with `hidden=()`, enough for 30 passes over the
    #: data, up to 8,192.
    batch_size: Count | None = None
    #: Adam's rate. By default it is 0.001. With `hidden=()` it is 0.002 on finite tasks, 0.03 on
    #: vectors, and 0.003 with continuous actions.
    learning_rate: Positive | None = None
    #: Whether learning rates fall linearly to 0.
    anneal: StrictBool = True
    #: The share by which target networks follow each step. By default it is 0.05, or 0.02 with
    #: continuous actions.
    target_rate: Probability | None = None
    #: A factor for the rewards, or "returns" for IQL's 1000 over the range of whole episodes'
    #: returns. By default rewards are divided by the width of their range, and backups are clipped
    #: to the value range.
    reward_scale: Positive | Literal["returns"] | None = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = {"ridge": "it fits no ridge regression"}
        if kind != "vectors" or self.hidden != ():
            reason = "only hidden=() on vectors with discrete actions has Fourier features"
            unused |= dict.fromkeys(("fourier_features", "bandwidth"), reason)
        return unused

    @abstractmethod
    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner: ...

    def plan(self, data: Dataset) -> Plan:
        continuous = isinstance(data.action_space, Box)
        hidden = self.hidden
        if hidden is None:
            hidden = (64, 64) if continuous or isinstance(data.observation_space, Box) else ()
        steps = _CONTINUOUS_STEPS if continuous else self.discrete_steps
        batch_size, rate = 256, 1e-3
        if not hidden:
            # A table shares nothing between pairs, so each row must be met many times.
            batch_size *= min(math.ceil(_LINEAR_PASSES * len(data) / (steps * batch_size)), 32)
            rate = _LINEAR_RATE.resolve(None, data)
        return Plan(
            hidden=hidden,
            steps=self.steps or steps,
            batch_size=self.batch_size or batch_size,
            learning_rate=self.learning_rate or rate,
            anneal=self.anneal,
            target_rate=_TARGET_RATE.resolve(self.target_rate, data),
            reward_scale=self.reward_scale,
        )

    def function_class(self, data: Dataset) -> str:
        if self.plan(data).hidden:
            return "mlp"
        return "affine" if isinstance(data.action_space, Box) else feature_type(data).kind

    def scorer(self, runs: Sequence[Run], plan: Plan, role: str) -> Network:
        """A network with one output for each discrete action."""
        return (
            mlp_scorer(runs, role, plan.hidden)
            if plan.hidden
            else linear_scorer(runs, self._linear_class)
        )

    def features(self, run: Run) -> OneHot | Given | Fourier:
        """The feature map φ(s, a) that stands in for hidden layers when there are none."""
        return self._linear_class.features(run)

    def regression(self, run: Run) -> Regression:
        """The run's data, reduced to what ridge regression on those features needs."""
        return self._linear_class.regression(run)

    @property
    def _linear_class(self) -> LinearClass:
        return LinearClass(self.ridge, self.fourier_features, self.bandwidth)

    def train(self, run: Run) -> Policy | Mixture:
        return self.train_many([run])[0]

    def train_many(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        stacks: dict[tuple[Plan, Hashable], list[int]] = defaultdict(list)
        for index, run in enumerate(runs):
            shared = _shapes(run.data), run.gamma, run.device, run.checkpoints
            stacks[self.plan(run.data), shared].append(index)
        policies: dict[int, Policy] = {}
        for (plan, _), indices in stacks.items():
            parts = math.ceil(len(indices) / self._most_members(runs[indices[0]], plan))
            for part in (indices[k::parts] for k in range(parts)):
                members = [runs[index] for index in part]
                learner, checkpoint = self.learner(members, plan), Checkpoint(self, members)
                policies.update(zip(part, train(learner, members, plan, checkpoint), strict=True))
        return [policies[index] for index in range(len(runs))]

    def actions_a_row(self, data: Dataset) -> int:
        """How many actions a critic scores for each row of a batch."""
        return 1

    def _most_members(self, run: Run, plan: Plan) -> int:
        """On a CPU, a stack whose layers outgrow the cache is slower than two that don't."""
        if run.device != "cpu" or not plan.hidden:
            return sys.maxsize
        size = plan.batch_size * max(plan.hidden) * math.sqrt(self.actions_a_row(run.data))
        return max(int(_CACHED_NUMBERS / size), 1)


def _shapes(data: Dataset) -> Hashable:
    spaces = (data.observation_space, data.action_space)
    sizes = tuple(space.shape if isinstance(space, Box) else int(space.n) for space in spaces)
    return sizes, None if data.features is None else data.features.shape
