"""Suboptimality against n, beside the paper's n^(−1/2) and n^(−1/3)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ....algorithms import Agent
from ....envs.streams import stream
from ....envs.tasks.built_in.synthetic import endless_mdp, sparse_distributions
from ....envs.tasks.exact import ExactTask
from ...reporting.style import REFERENCE, legend, log_axis, panels, styles_of
from ...study import Claim, Measured, Row, Study
from ..shared import (
    by_seed,
    log_slope,
    mean_curves,
    of_means,
    papers_agent,
    suboptimality,
    uniform_pairs,
)

_STATES, _ACTIONS, _GAMMA = 20, 4, 0.9
_LEAST_GAP, _MOST_GAP = 3e-4, 0.3
_STEPS = 300  # so that the error of optimisation is not what is measured
_PAPERS_LAMBDA = "bcp with the paper's λ"
_PREDICTED = {"bcp-constrained": -1 / 2, _PAPERS_LAMBDA: -1 / 3, "bcp": -1 / 3, "pevi": -1 / 2}


def graded_gaps(instance: int) -> ExactTask:
    """Gaps Q*(s, π*) − Q*(s, a) are log-uniform, so at every n some are too small to resolve."""
    rng = stream(instance, "graded gaps")
    transitions = sparse_distributions(_STATES * _ACTIONS, _STATES, 3, rng)
    values = 0.6 / (1 - _GAMMA) + rng.uniform(-0.15, 0.15, _STATES)
    gaps = np.exp(rng.uniform(np.log(_LEAST_GAP), np.log(_MOST_GAP), (_STATES, _ACTIONS)))
    gaps[np.arange(_STATES), rng.integers(_ACTIONS, size=_STATES)] = 0
    rewards = values[:, None] - gaps - _GAMMA * (transitions @ values).reshape(gaps.shape)
    mdp = endless_mdp(transitions, rewards)
    return ExactTask("graded-gaps", mdp, gamma=_GAMMA, max_episode_steps=1, default_size=1)


def _agents(size: int) -> dict[str, Agent]:
    # λ = (V_max / ((1 − γ)² ε²))^⅓, with ε = σ² d/n for the σ of a fair coin.
    eps = 0.25 * _STATES * _ACTIONS / size
    return {
        "bcp": papers_agent("bcp", steps=_STEPS),
        _PAPERS_LAMBDA: papers_agent("bcp", steps=_STEPS, lam=eps ** (-2 / 3) / (1 - _GAMMA)),
        "bcp-constrained": papers_agent("bcp-constrained", steps=_STEPS),
        "pevi": papers_agent("pevi"),
        "fqi": papers_agent("fqi"),
    }


def _measure(size: int, seeds: range) -> Iterator[Row]:
    for seed in seeds:
        task = graded_gaps(seed)
        data = task.draw_pairs(uniform_pairs(task), size, stream(seed, "data"))
        for label, agent in _agents(size).items():
            lost = suboptimality(task, agent.fit(data, gamma=_GAMMA, seed=seed))
            yield {"agent": label, "size": size, "seed": seed, "suboptimality": lost}


def _slope(rows: pd.DataFrame, agent: str) -> Measured:
    table = by_seed(rows[rows["agent"] == agent], "size", "suboptimality")
    return of_means(table, partial(log_slope, table.columns))


def _claims(rows: pd.DataFrame) -> Iterator[Claim]:
    for agent, slope in _PREDICTED.items():
        text = f"1. slope of log suboptimality on log n, for {agent}"
        # Under an upper bound with an unknown constant, a curve can fall more slowly for a while.
        yield Claim(text, "at most", slope, _slope(rows, agent), refutable=False)


def _draw(rows: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, "Means over random MDPs, with 95% intervals", width=6.5)
    styles, sizes = styles_of(rows["agent"]), np.unique(rows["size"])
    mean_curves(axes, rows, "size", "suboptimality", styles)
    guides = {
        "n^(−1/2)": (-1 / 2, REFERENCE),
        "n^(−1/3)": (-1 / 3, REFERENCE | {"linestyle": "-."}),
    }
    first = rows[rows["size"] == sizes[0]]["suboptimality"].mean()
    for power, style in guides.values():
        axes.plot(sizes, first * (sizes / sizes[0]) ** power, **style)
    axes.set(xlabel="transitions n", ylabel="J(π*) − J(π)")
    log_axis(axes, "x", "y")
    fitted = {f"{name}: slope {_slope(rows, name)[0]:.2f}": s for name, s in styles.items()}
    legend(figure, fitted | {name: style for name, (_, style) in guides.items()})
    return figure


STUDY = Study(
    parts=(1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000),
    measure=_measure,
    names=["agent"],
    places=["size"],
    numbers=["suboptimality"],
    draw=_draw,
    claims=_claims,
)
