"""The settings that neural agents share, and how their runs are gathered into stacks."""

import math
import sys
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Annotated, ClassVar, Literal

from gymnasium.spaces import Box
from pydantic import Field, StrictBool

from ...envs.dataset import Dataset
from ...envs.policy import Mixture, Policy
from ...envs.types import Count, Positive, Probability
from ..agent import Run
from ..linear.base import LinearAgent
from ..scales import Default
from .checkpoint import Checkpoint
from .networks import Network
from .plan import Plan
from .scorers import linear_scorer, mlp_scorer
from .trainer import Learner, train

_CONTINUOUS_STEPS = 10_000
_LINEAR_PASSES = 30
_CACHED_NUMBERS = 2**18
# On finite tasks, faster rates let batch noise, which the maximum turns into optimism, swamp
# small gaps in Q.
_LINEAR_RATE = Default(finite=0.002, vectors=0.03, control=0.003)
_TARGET_RATE = Default(finite=0.05, vectors=0.05, control=0.02)
Widths = tuple[Annotated[Count, Field(le=8192)], ...]


class NeuralAgent(LinearAgent):
    """`hidden=()` is the class of `bcp`, and the default on finite tasks. Elsewhere it is 2×64."""

    uses_device = True
    #: The default number of steps with discrete actions.
    discrete_steps: ClassVar[int] = 3000

    hidden: Widths | None = None
    steps: Count | None = None
    batch_size: Count | None = None
    learning_rate: Positive | None = None
    anneal: StrictBool = True
    target_rate: Probability | None = None
    reward_scale: Positive | Literal["returns"] | None = None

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
            rate = _LINEAR_RATE.unless(None, data)
        return Plan(
            hidden=hidden,
            steps=self.steps or steps,
            batch_size=self.batch_size or batch_size,
            learning_rate=self.learning_rate or rate,
            anneal=self.anneal,
            target_rate=_TARGET_RATE.unless(self.target_rate, data),
            reward_scale=self.reward_scale,
        )

    def function_class(self, data: Dataset) -> str:
        if self.plan(data).hidden:
            return "mlp"
        return "affine" if isinstance(data.action_space, Box) else super().function_class(data)

    def scorer(self, runs: Sequence[Run], plan: Plan, role: str) -> Network:
        """A network with one output for each discrete action."""
        return mlp_scorer(runs, role, plan.hidden) if plan.hidden else linear_scorer(runs, self)

    def train(self, run: Run) -> Policy | Mixture:
        return self.train_many([run])[0]

    def train_many(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        stacks: dict[tuple[Plan, Hashable], list[int]] = defaultdict(list)
        for index, run in enumerate(runs):
            stacks[self.plan(run.data), _shapes(run.data)].append(index)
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
