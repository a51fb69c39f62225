"""Mirror descent on a linear critic."""

from pydantic import StrictBool

from ...envs.policy import Mixture, Policy
from ..agent import Run
from .critics.bounded import BoundedCritics
from .linear.agent import LinearAgent
from .linear.iteration import plain_solution
from .linear.regression import Regression
from .mirror_descent import CriticOracle, MirrorDescent


class LinearActorCritic(MirrorDescent, LinearAgent):
    """An agent whose critic is pessimistic at the start state alone."""

    #: Whether the critic's values are held between V_min and V_max, as in the theory. Otherwise it
    #: is a closed form, which is quicker.
    bounded: StrictBool = True

    def prior_value(self, regression: Regression) -> float:
        """The prior as a number. The mean backup is that of the unpessimistic values."""
        prior = self.fixed_prior(regression)
        return plain_solution(regression).prior if prior is None else prior

    def critics_for(self, run: Run, regression: Regression) -> BoundedCritics:
        """Normalised steps use only a critic's direction, so it needn't be solved as closely."""
        is_rough = self.step_rule_on(run.data) == "normalised"
        return BoundedCritics(
            regression, self.prior_value(regression), roughly=is_rough, bounded=self.bounded
        )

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
