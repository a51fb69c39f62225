"""What the agents for finite tasks share."""

from gymnasium.spaces import Discrete

from ...envs.dataset import Dataset
from ...envs.policy import Policy
from ...envs.types import Array
from ..agent import Agent, Run
from ..policies import TabulatedPolicy
from .model import Model


class TabularAgent(Agent):
    """It keeps a number for each state and action, and ignores the data's features."""

    observation_spaces = (Discrete,)

    def function_class(self, data: Dataset) -> str:
        return "tabular"


def finished(run: Run, model: Model, probs: Array, q: Array, *, sampled: bool = True) -> Policy:
    """The policy `probs`, which estimates its own value by `q`."""
    policy = TabulatedPolicy(run.data.observation_space, probs, q)
    policy.sampled = sampled
    policy.value_estimate = float(model.start @ (probs * q).sum(axis=1))
    run.report(1, policy)
    return policy
