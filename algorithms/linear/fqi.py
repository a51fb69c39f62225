"""Fitted Q-iteration: the control with no pessimism."""

from ...envs.policy import Policy
from ..agent import Run
from ..registry import register
from .base import LinearAgent
from .iteration import fqi_solution, greedy_policy


@register("fqi")
class FQI(LinearAgent):
    """Fitted Q-iteration (Ernst et al. 2005), the control with no pessimism.

    Unseen actions get the mean backup. Valuing them at 0 would be pessimism in disguise.

    https://jmlr.org/papers/v6/ernst05a.html
    """

    paper = "Ernst, Geurts and Wehenkel 2005"

    def train(self, run: Run) -> Policy:
        regression = self.regression(run)
        fixed = fqi_solution(regression)
        policy = greedy_policy(regression, fixed)
        run.report(fixed.backups, policy)
        return policy
