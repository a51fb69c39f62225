"""The base of the agents whose values are linear in fixed features."""

from typing import Annotated, Literal

from pydantic import Field

from ...envs.data.dataset import Dataset
from ...envs.spaces import Kind
from ...envs.types import Count, Positive
from ..agent import Agent, Run
from .features import Fourier, Given, OneHot, feature_type
from .function_class import LinearClass
from .regression import Regression

Prior = Literal["floor", "mean"]


class LinearAgent(Agent):
    """An agent that fits the data's own features, or else one-hot or random Fourier ones."""

    #: The ridge penalty, in pseudo-observations. It shrinks values toward the prior. By default it
    #: is 0.003 on finite tasks, and 0.1 on vectors.
    ridge: Positive | None = None
    #: What the ridge shrinks toward, and so what an unseen action is worth: "floor" is V_min, which
    #: is itself pessimism, and "mean" is the mean backup.
    prior: Prior = "floor"
    #: The number of random Fourier features for each action, where observations are vectors.
    fourier_features: Annotated[Count, Field(le=4096)] = 128
    #: The width of the Gaussian kernel that they approximate, on standardised observations.
    bandwidth: Positive = 1.0

    def function_class(self, data: Dataset) -> str:
        return feature_type(data).kind

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = super().unused_settings(kind)
        if kind == "finite":
            unused |= dict.fromkeys(("fourier_features", "bandwidth"), "states are numbered")
        return unused

    def features(self, run: Run) -> OneHot | Given | Fourier:
        """The feature map φ(s, a) that this agent uses on the run's data."""
        return self._linear_class.features(run)

    def regression(self, run: Run) -> Regression:
        """The run's data, reduced to what ridge regression on those features needs."""
        return self._linear_class.regression(run)

    def fixed_prior(self, regression: Regression) -> float | None:
        """The prior's value, or None if it follows the mean backup."""
        return regression.v_min if self.prior == "floor" else None

    @property
    def _linear_class(self) -> LinearClass:
        return LinearClass(self.ridge, self.fourier_features, self.bandwidth)
