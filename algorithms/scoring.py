"""Whether a stochastic policy is scored by sampling its actions, or by taking its likeliest."""

from typing import ClassVar, Literal

from ..envs.data.dataset import Dataset
from ..envs.spaces import Kind, kind_of
from .agent import Agent


class StochasticAgent(Agent):
    """An agent whose policy is a distribution over actions."""

    #: The kinds of task on which, by default, it is scored by sampling.
    sampled_on: ClassVar[tuple[Kind, ...]] = ()

    #: Whether the policy is scored by sampling its actions, or by its likeliest or mean ones. By
    #: default it is whichever did better on development seeds. `runs.csv` has both scores.
    scored: Literal["sampled", "greedy"] | None = None

    def is_sampled(self, data: Dataset) -> bool:
        """Whether its policy for this data is scored by sampling."""
        kind = kind_of(data.observation_space, data.action_space)
        if self.scored and "scored" not in self.unused_settings(kind):
            return self.scored == "sampled"
        return kind in self.sampled_on
