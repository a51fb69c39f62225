"""Conservative Q-learning, with a file for each of its three implementations."""

from ....agent import Pessimism
from ....method import Method, implemented_by
from ....registry import register
from .continuous import ContinuousCQL
from .discrete import DiscreteCQL
from .tabular import TabularCQL

__all__ = ["CQL", "ContinuousCQL", "DiscreteCQL", "TabularCQL"]


@register("cql")
@implemented_by(TabularCQL, DiscreteCQL, ContinuousCQL)
class CQL(Method):
    """Conservative Q-learning (Kumar et al. 2020).

    CQL adds a penalty to Q-learning that lowers the values of all actions, and raises those of the
    dataset's actions. All three implementations use the paper's entropy-regularised variant,
    CQL(ℋ), which is its Equation 4:

        min over Q of  α E[log Σ_b exp Q(s, b) − Q(s, a)] + ½ E[(Q(s, a) − y)²]

    The expectations are over the dataset's transitions (s, a, r, s′), y is the TD target, and α is
    the weight of the penalty. By default α is `alpha_scale` times a quantity that is computed from
    the dataset, by a formula that each implementation gives. Those formulas are not the paper's.

    On a tabular task the fixed point is computed from counts, with no gradient step, unless
    `steps` or a non-empty `hidden` is given.

    References:
        Kumar, Zhou, Tucker and Levine (2020). Conservative Q-Learning for Offline Reinforcement
        Learning. https://arxiv.org/abs/2006.04779
    """

    paper = "Kumar, Zhou, Tucker and Levine 2020"
    pessimism_kind = "value penalty"
    pessimism = Pessimism(
        "alpha_scale",
        (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0),
        vectors=Pessimism("alpha_scale", (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 30.0)),
        control=Pessimism("alpha_scale", (0.1, 0.3, 0.6, 1.2, 2.5, 5.0, 10.0)),
    )
    selecting_last = ("steps", "hidden")
