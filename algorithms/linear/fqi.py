"""Fitted Q-iteration: the control with no pessimism."""

from ...envs.policy import Policy
from ..agent import Run
from ..registry import register
from .base import LinearAgent
from .iteration import greedy_policy, unpessimistic


@register("fqi")
class FQI(LinearAgent):
    """Unseen actions get the mean backup. Valuing them at 0 would be pessimism in disguise."""

    paper = "Ernst, Geurts and Wehenkel 2005"

    def train(self, run: Run) -> Policy:
        regression = self.regression(run)
        fixed = unpessimistic(regression)
        policy = greedy_policy(regression, fixed)
        run.report(fixed.backups, policy)
        return policy
