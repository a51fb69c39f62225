"""The settings of the linear function class, shared by every agent that uses it."""

from collections.abc import Callable, Hashable
from typing import Annotated, Any, TypeVar

from pydantic import Field

from ...envs.dataset import Dataset
from ...envs.spaces import count
from ...envs.types import Count, Positive
from ..agent import Agent, Run
from ..features import Features, Fourier, Given, OneHot, feature_type
from ..scales import Default
from .regression import FourierRegression, GivenRegression, Regression, TabularRegression

# Shrinking toward V_min is itself pessimism, so counts get too little ridge to hide an agent's own.
_RIDGE = Default(finite=0.003, vectors=0.1)
_RECENT: dict[Hashable, Any] = {}
_RECENT_BYTES, _MOST_RECENT = 200_000_000, 32
_Kind = TypeVar("_Kind", bound=Regression)


class LinearAgent(Agent):
    """Uses the data's own features, or else one-hot or random Fourier ones."""

    ridge: Positive | None = None
    fourier_features: Annotated[Count, Field(le=4096)] = 128
    bandwidth: Positive = 1.0

    def function_class(self, data: Dataset) -> str:
        return feature_type(data).kind

    def features(self, run: Run) -> OneHot | Given | Fourier:
        data = run.data
        if data.features is not None:
            return Given(data.features)
        if feature_type(data) is OneHot:
            return OneHot(count(data.observation_space), count(data.action_space))
        return Fourier.draw(data, self.fourier_features, self.bandwidth, run.seed)

    def regression(self, run: Run) -> Regression:
        features, ridge = self.features(run), _RIDGE.unless(self.ridge, run.data)
        if isinstance(features, OneHot):
            return _shared(TabularRegression, run, ridge, features)
        if isinstance(features, Given):
            return _shared(GivenRegression, run, ridge, features)
        drawn = self.fourier_features, self.bandwidth, run.seed
        return _shared(FourierRegression, run, ridge, features, *drawn)


def tabular_regression(run: Run) -> TabularRegression:
    """On one-hot features, whatever features the data brings."""
    features = OneHot(count(run.data.observation_space), count(run.data.action_space))
    return _shared(TabularRegression, run, _RIDGE.finite, features)


def _shared(
    kind: Callable[..., _Kind], run: Run, ridge: float, features: Features, *drawn: float
) -> _Kind:
    """Agents, and the points of a grid, that meet the same data count and factorise it once."""
    key = kind, run.data.content_hash, run.gamma, ridge, *drawn
    regression: _Kind = _RECENT.pop(key, None) or kind(run.data, run.gamma, ridge, features)
    _RECENT[key] = regression
    while (
        sum(held.nbytes for held in _RECENT.values()) > _RECENT_BYTES or len(_RECENT) > _MOST_RECENT
    ):
        del _RECENT[next(iter(_RECENT))]
    return regression
