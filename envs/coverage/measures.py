"""How well a dataset covers what a good policy does. docs/data.md defines each measure."""

import numpy as np
from gymnasium.spaces import Discrete

from ..data.counts import pair_counts
from ..data.dataset import Dataset
from ..spaces import count, standardisation
from ..streams import stream
from ..types import Array

EXACT_MEASURES = (
    "concentrability",
    "feature_concentrability",
    "uniform_concentrability",
    "off_support_mass",
    "feature_width",
)
ESTIMATED_MEASURE = "estimated_feature_width"
_NEGLIGIBLE = 1e-12
_WAVES, _MOST_ROWS, _MOST_TARGETS = 256, 50_000, 2000


def density_ratio(occupancy: Array, mu: Array) -> float:
    """max d/μ, which is infinite if d goes where μ doesn't."""
    reached = occupancy > _NEGLIGIBLE
    with np.errstate(divide="ignore"):
        return float((occupancy[reached] / mu[reached]).max())


def policy_coverage(occupancy: Array, counts: Array, features: Array | None) -> dict[str, float]:
    """How well `counts` cover one policy's occupancy, each (S, A). No `features` is one-hot."""
    n = counts.sum()
    ratio = feature_ratio = density_ratio(occupancy, counts / n)
    widths = np.sqrt(n / (counts + 1)).ravel()
    if features is not None:
        phi = features.reshape(counts.size, -1)
        variances, basis = np.linalg.eigh(phi.T @ (counts.reshape(-1, 1) / n * phi))
        turned, spanned = phi @ basis, variances > _NEGLIGIBLE * variances[-1]
        widths = np.sqrt((turned**2 / (variances + 1 / n)).sum(axis=1))
        weighted = np.sqrt(occupancy.reshape(-1, 1)) * turned
        feature_ratio = np.inf
        if np.square(weighted[:, ~spanned]).sum() <= 1e-9 * np.square(weighted).sum():
            whitened = weighted[:, spanned] / np.sqrt(variances[spanned])
            feature_ratio = float(np.linalg.eigvalsh(whitened.T @ whitened)[-1])
    return {
        "concentrability": ratio,
        "feature_concentrability": feature_ratio,
        "off_support_mass": float(occupancy[counts == 0].sum()),
        "feature_width": float(occupancy.ravel() @ widths),
    }


def estimated_width(data: Dataset, good: Dataset) -> float:
    """The mean of √(φᵀΣ⁻¹φ) over a `good` policy's rows, for random Fourier features of (s, a).

    The features depend on `good` alone, so that datasets can be compared.
    """
    if isinstance(data.observation_space, Discrete) and isinstance(data.action_space, Discrete):
        occupancy = pair_counts(good) / len(good)
        return policy_coverage(occupancy, pair_counts(data), data.features)["feature_width"]
    targets, rng = _inputs(good, _MOST_TARGETS), stream(0, "coverage")
    mean, std = standardisation(targets)
    frequencies = rng.standard_normal((len(mean), _WAVES)) / np.sqrt(len(mean))
    phases = rng.uniform(0, 2 * np.pi, _WAVES)

    def phi(inputs: Array) -> Array:
        angles = np.float32((inputs - mean) / std @ frequencies + phases)
        return np.asarray(np.sqrt(2 / _WAVES) * np.cos(angles), dtype=float)

    logged, wanted = phi(_inputs(data, _MOST_ROWS)), phi(targets)
    sigma = logged.T @ logged / len(logged) + np.eye(_WAVES) / len(data)
    return float(np.sqrt((wanted.T * np.linalg.solve(sigma, wanted.T)).sum(axis=0)).mean())


def _inputs(data: Dataset, most: int) -> Array:
    rows = slice(None, None, 1 + len(data) // most)
    parts = (data.observations, data.observation_space), (data.actions, data.action_space)
    return np.column_stack(
        [
            values[rows, None] == np.arange(count(space)) if values.ndim == 1 else values[rows]
            for values, space in parts
        ]
    ).astype(float)
