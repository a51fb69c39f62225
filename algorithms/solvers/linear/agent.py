"""The bases of the agents whose values are linear in fixed features."""

from typing import Annotated, Literal

from pydantic import Field

from ....envs.data.dataset import Dataset
from ....envs.spaces import Kind
from ....envs.types import Count, Positive
from ...agent import Agent, Run
from .features import Fourier, Given, OneHot, feature_type
from .function_class import FOURIER_FEATURES, RIDGE, features_of, regression_of
from .regression import Regression

Prior = Literal["floor", "mean"]


class FeatureAgent(Agent):
    """An agent that can fit the data's own features, or else one-hot or random Fourier ones."""

    #: The penalty of ridge regression, in pseudo-observations.
    ridge: Annotated[Positive | None, RIDGE] = None
    #: The number of random Fourier features for each action, where observations are vectors.
    fourier_features: Annotated[Count, Field(le=4096)] = FOURIER_FEATURES
    #: The width of the Gaussian kernel that they approximate, on standardised observations.
    bandwidth: Positive = 1.0

    def function_class(self, data: Dataset) -> str:
        return feature_type(data).kind

    def features(self, run: Run) -> OneHot | Given | Fourier:
        """The feature map φ(s, a) that this agent uses on the run's data."""
        return features_of(run, self.fourier_features, self.bandwidth)

    def regression(self, run: Run) -> Regression:
        """The run's data, reduced to what ridge regression on those features needs."""
        return regression_of(run, self.ridge, self.fourier_features, self.bandwidth)


class LinearAgent(FeatureAgent):
    """An agent that fits its values by ridge regression."""

    #: What the ridge shrinks toward, and so what an unseen action is worth: "floor" is V_min, which
    #: is itself pessimism, and "mean" is the mean backup.
    prior: Prior = "floor"

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = super().unused_settings(kind)
        if kind == "finite":
            unused |= dict.fromkeys(("fourier_features", "bandwidth"), "states are numbered")
        return unused

    def fixed_prior(self, regression: Regression) -> float | None:
        """The prior's value, or None if it follows the mean backup."""
        return regression.v_min if self.prior == "floor" else None
