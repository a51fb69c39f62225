"""DUIPI: the uncertainty of the model is carried through the backups, and taken off Q."""

import numpy as np

from ....envs.policy import Policy, greedy
from ....envs.tasks.mdp import averaging_matrix
from ....envs.types import Array, NonNegative
from ...agent import Pessimism, Run
from ...registry import register
from ...solvers.counted_model import Model, TransitionCounts
from ...solvers.linear.function_class import tabular_regression
from ...solvers.linear.iteration import backup_noise
from ...solvers.markov_chain import DiscountedChain
from ...solvers.tabular_agent import TabularAgent, table_policy

_MOST_ROUNDS = 20


def variance_of_q(
    transitions: TransitionCounts, model: Model, probs: Array, q: Array, prior_variance: float
) -> Array:
    """Var Q = Var(mean backup) + γ² Σ P² Var V, for Var V = Σ π² Var Q. Shapes are (S, A).

    A pair's own backups are pooled with one observation of `prior_variance`.
    """
    counts = transitions.totals(transitions.counts)
    surprises = transitions.backups((probs * q).sum(axis=1)) - q.flat[transitions.pairs]
    squares = transitions.totals(transitions.counts * surprises**2) + prior_variance
    own, onward = squares / (counts * (counts + 1)).clip(min=1), model.moves.power(2)
    average = averaging_matrix(probs**2)
    of_states = DiscountedChain(average @ onward, model.gamma**2).values(average @ own.ravel())
    return np.asarray(own + model.gamma**2 * (onward @ of_states).reshape(q.shape)).clip(min=0)


@register("duipi")
class DUIPI(TabularAgent):
    """Diagonal uncertainty-incorporating policy iteration (Hans and Udluft 2009).

    The policy moves toward the seen action with the highest Q − ξ √Var Q.

    https://doi.org/10.1007/978-3-642-04274-4_8
    """

    paper = "Hans and Udluft 2009"
    pessimism_kind = "pointwise bonus"
    pessimism = Pessimism("xi", (0.1, 0.3, 1.0, 2.0, 3.0, 10.0, 30.0))

    #: ξ, in standard deviations. A larger ξ is more pessimistic.
    xi: NonNegative = 2.0

    def train(self, run: Run) -> Policy:
        transitions = TransitionCounts.of(run.data, run.gamma)
        model = transitions.maximum_likelihood(run.data.value_range(run.gamma)[0])
        seen, noise = (
            transitions.totals(transitions.counts) > 0,
            backup_noise(tabular_regression(run)),
        )
        barred = model.barred + np.where(seen | ~seen.any(axis=1, keepdims=True), 0.0, np.inf)
        probs, best = greedy(np.zeros(seen.shape) - barred), np.empty(0)
        for step in range(1, _MOST_ROUNDS + 1):
            q = model.evaluate(probs)[0]
            lower = q - self.xi * np.sqrt(variance_of_q(transitions, model, probs, q, noise**2))
            last, best = best, greedy(lower - barred, model.tolerance)
            if np.array_equal(best, last):
                break
            probs = probs + (best - probs) / step
        return table_policy(run, model, best, model.evaluate(best)[0], sampled=False)
