"""What `bcp`, `bcp-constrained` and `pacle` share: mirror descent on a linear critic."""

from pydantic import StrictBool

from ...envs.policy import Mixture, Policy
from ..agent import Pessimism, Run
from ..mirror_descent import CriticOracle, MirrorDescent
from .base import LinearAgent
from .critics.bounded import BoundedCritics
from .iteration import fqi_solution
from .regression import Regression

EPS_GRID = Pessimism(
    "eps_scale",
    (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0),
    vectors=Pessimism("eps_scale", (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)),
)


class LinearActorCritic(MirrorDescent, LinearAgent):
    """An agent whose critic is pessimistic at the start state alone."""

    #: Whether the critic's values are held between V_min and V_max, as in the paper. Otherwise it
    #: is a closed form, which is quicker.
    bounded: StrictBool = True

    def prior_value(self, regression: Regression) -> float:
        """The prior as a number. The mean backup is that of `fqi`."""
        prior = self.fixed_prior(regression)
        return fqi_solution(regression).prior if prior is None else prior

    def bounded_critics(self, run: Run, regression: Regression) -> BoundedCritics:
        """Normalised steps use only a critic's direction, so it needn't be solved as closely."""
        is_rough = self.step_rule_on(run.data) == "normalised"
        return BoundedCritics(regression, self.prior_value(regression), roughly=is_rough)

    def climb_on(
        self, run: Run, regression: Regression, critic_of: CriticOracle, **metrics: float
    ) -> Policy | Mixture:
        """`climb`, in the regression's features."""
        features, prior = regression.features, self.prior_value(regression)
        return self.climb(
            run,
            features,
            regression.q,
            critic_of,
            metrics,
            prior=prior,
            barred=regression.barred,
            clipped=self.bounded,
        )
