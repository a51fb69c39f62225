"""What the agents for finite tasks share."""

from gymnasium.spaces import Discrete

from ...envs.data.dataset import Dataset
from ...envs.policy import Policy, TablePolicy, greedy
from ...envs.types import Array
from ..agent import Agent, Run
from .counted_model import Model


class TabularAgent(Agent):
    """It keeps a number for each state and action, and ignores the data's features."""

    observation_spaces = (Discrete,)

    def function_class(self, data: Dataset) -> str:
        return "tabular"


def table_policy(run: Run, model: Model, probs: Array, q: Array, *, sampled: bool) -> Policy:
    """Wrap the (S, A) tables `probs` and `q` as a policy, and report it as the run's only step."""
    estimate = float(model.start @ ((probs if sampled else greedy(probs)) * q).sum(axis=1))
    estimate = run.data.held_estimate(estimate, run.gamma)
    policy = TablePolicy(probs, q, sampled=sampled, value_estimate=estimate)
    run.report(1, policy)
    return policy
