"""BCP's version-space algorithm, exactly, over finite classes of functions and policies."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from ...envs.dataset import Dataset
from ...envs.policy import Policy
from ...envs.spaces import count
from ...envs.streams import stream
from ...envs.types import Array, Count, Finite, NonNegative
from ..agent import Pessimism, Run
from ..linear.base import tabular_regression
from ..linear.iteration import sampling_error, unpessimistic
from ..registry import register
from .base import TabularAgent, finished
from .model import Model, Outcomes, behavior_of


def _as_numbers(tables: Any) -> Any:
    return np.asarray(tables, dtype=float).tolist()


_Tables = Annotated[
    tuple[tuple[tuple[Finite, ...], ...], ...], BeforeValidator(_as_numbers), Field(min_length=1)
]


def bellman_errors(outcomes: Outcomes, functions: Array, probs: Array) -> Array:
    """E(f, π) = L(f, f) − min over g of L(g, f), for each f of `functions` (F, S, A).

    L(g, f) is g's mean squared distance from each pair's mean backup, plus noise that cancels.
    """
    shares = outcomes.totals(outcomes.counts).ravel() / outcomes.counts.sum()
    model, seen = outcomes.likeliest(unseen=0.0), shares > 0
    onward = model.moves[seen] @ (functions * probs).sum(axis=2).T
    backups = model.rewards.ravel()[seen] + model.gamma * onward.T
    logged = functions.reshape(len(functions), -1)[:, seen]
    # Centred, so that the squares below lose no digits to a large common value.
    logged, backups = ((x - backups[0]) * np.sqrt(shares[seen]) for x in (logged, backups))
    losses = (logged**2).sum(axis=1)[:, None] - 2 * logged @ backups.T  # (g, f), up to a term in f
    return np.asarray(losses.diagonal() - losses.min(axis=0))


@register("bcp-finite")
class FiniteBCP(TabularAgent):
    """argmax over `policies` of min f(s₀, π) over the `functions` with E(f, π) ≤ ε.

    Each class is a list of (S, A) tables, of probabilities or of values. Left out, the policies are
    the behaviour's and each model's best, and the functions are every policy's Q in every model.
    The models are fitted to the data and its `resamples`. Left out, `eps` is `eps_scale` σ² d/n.
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism = Pessimism("eps_scale", (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0))

    functions: _Tables | None = None
    policies: _Tables | None = None
    resamples: Annotated[Count, Field(le=100)] = 15
    eps: NonNegative | None = None
    eps_scale: NonNegative = 30.0

    def refusal(self, data: Dataset) -> str | None:
        if reason := super().refusal(data):
            return reason
        shape = count(data.observation_space), count(data.action_space)
        for name, tables in (("functions", self.functions), ("policies", self.policies)):
            if tables is not None and (found := np.shape(tables[0])) != shape:
                return f"{self.name}'s {name} have shape {found}, but the task's is {shape}"
        probs = np.array(self.policies or [[1.0]])
        if probs.min() < 0 or not np.allclose(probs.sum(axis=-1), 1):
            return f"each row of {self.name}'s policies must be probabilities that sum to 1"
        return None

    def train(self, run: Run) -> Policy:
        outcomes = Outcomes.of(run.data, run.gamma)
        models = self._models(run, outcomes)
        policies = np.array(
            self.policies
            or [behavior_of(outcomes.totals(outcomes.counts)), *(m.plan()[0] for m in models)]
        )
        functions = np.array(
            self.functions or [model.evaluate(probs)[0] for probs in policies for model in models]
        )
        eps = self.eps
        if eps is None:
            eps = self.eps_scale * sampling_error(tabular_regression(run))

        def worst_case(probs: Array) -> tuple[float, Array, Array]:
            errors = bellman_errors(outcomes, functions, probs)
            # Where no function is within ε, those that come nearest stand in.
            version_space = functions[errors <= max(eps, errors.min()) + models[0].tolerance ** 2]
            starts = (version_space * probs).sum(axis=2) @ models[0].start
            return float(starts.min()), probs, version_space[starts.argmin()]

        _, probs, q = max(map(worst_case, policies), key=lambda case: case[0])
        return finished(run, models[0], probs, q)

    def _models(self, run: Run, outcomes: Outcomes) -> list[Model]:
        """A pair that a resample lacks is worth the lowest backup in the data."""
        plain = unpessimistic(tabular_regression(run))
        lowest, rows = float(outcomes.backups(plain.values).min()), len(run.data)
        draws = stream(run.seed, "resamples").multinomial(
            rows, outcomes.counts / rows, size=self.resamples
        )
        return [outcomes.likeliest(plain.prior), *(outcomes.likeliest(lowest, n) for n in draws)]
