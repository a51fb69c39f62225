"""Suboptimality as some pairs become rare, while the optimal policy stays covered."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...envs.coverage.measures import density_ratio
from ...envs.streams import stream
from ...envs.tasks.built_in.synthetic import random_mdp
from ..reporting.style import legend, log_axis, panels, styles_of
from .study import Claim, Row, Study, by_seed, mean_curves, mean_of, papers_agent, suboptimality

_SIZE = 5000
_AGENTS = ("bcp", "bcp-constrained", "pevi", "mbs", "spibb", "mopo", "morel", "fqi")
_TOLERATED = 5.0  # points of score


def _measure(rarity: float, seeds: range) -> Iterator[Row]:
    """Half of μ follows the optimal policy. In the rest, half the pairs are `rarity` as likely."""
    for seed in seeds:
        task = random_mdp(instance=seed)
        optimal = task.optimal_visits / task.optimal_visits.sum()
        rest = np.where(stream(seed, "rare pairs").random(optimal.shape) < 0.5, rarity, 1.0)
        mu = (optimal + rest / rest.sum()) / 2
        data = task.draw_pairs(mu, _SIZE, stream(seed, "data"))
        ratios = {
            "concentrability": density_ratio(optimal, mu),
            "uniform_concentrability": density_ratio(
                (1 - task.gamma) * task.mdp.most_visits(task.gamma), mu
            ),
        }
        uniform, best = task.reference
        for name in _AGENTS:
            policy = papers_agent(name).fit(data, gamma=task.gamma, seed=seed)
            lost = 100 * suboptimality(task, policy) / (best - uniform)
            yield {"agent": name, "rarity": rarity, "seed": seed, "points_lost": lost, **ratios}


def _claims(rows: pd.DataFrame) -> Iterator[Claim]:
    lost = by_seed(rows, ["agent", "rarity"], "points_lost")
    rarest, even = rows["rarity"].min(), rows["rarity"].max()
    for agent in ("bcp", "pevi"):
        text = f"2. points that {agent} loses from the least uniform concentrability to the most"
        yield Claim(text, "at most", _TOLERATED, mean_of(lost[agent, rarest] - lost[agent, even]))
    text = "2. points by which bcp beats fqi at the most uniform concentrability"
    yield Claim(text, "at least", 0, mean_of(lost["fqi", rarest] - lost["bcp", rarest]))


def _draw(rows: pd.DataFrame) -> Figure:
    title = "The optimal policy's concentrability stays under 2. Means, with 95% intervals"
    figure, (axes,) = panels(1, title, width=6.5)
    styles = styles_of(rows["agent"])
    typical = rows.groupby("rarity")["uniform_concentrability"].transform("median")
    mean_curves(axes, rows.assign(typical=typical), "typical", "points_lost", styles)
    axes.set(xlabel="uniform concentrability of μ (median)", ylabel="100 − score")
    log_axis(axes, "x")
    legend(figure, styles)
    return figure


STUDY = Study(
    parts=(1.0, 0.3, 0.1, 0.03, 0.01, 0.001),
    measure=_measure,
    names=["agent"],
    places=["rarity"],
    numbers=["points_lost", "concentrability", "uniform_concentrability"],
    draw=_draw,
    claims=_claims,
)
