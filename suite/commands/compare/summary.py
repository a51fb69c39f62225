"""A comparison as a table, and in plain words."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete

from ....envs.coverage.measures import estimated_width
from ....envs.coverage.removals import BEST_SHARE
from ....envs.data.counts import pair_counts
from ....envs.data.dataset import Dataset
from ....envs.data.subsets import best_rows, subset
from ....envs.io.encoding import TableEncoding
from ....envs.policy import Policy, scored_probs
from ....envs.spaces import count, kind_of
from ....envs.tasks.task import Evaluation
from ...ope.fqe import Estimate
from .ranking import Comparison

BEHAVIOR = "behaviour"
_ACTIONS_SHOWN = 6
_FEW_EPISODES = 30
ASSUMPTIONS = (
    "These are estimates, by fitted Q-evaluation. They assume that the features hold all that "
    "steered the logged decisions and all that bears on what follows, and that new episodes are "
    "like the logged ones. A lower bound gives the lowest value to whatever its episodes don't "
    "cover, and rests on a normal approximation."
)
_LINEAR = (
    " With vectors or continuous actions they also assume that values are linear in 256 random "
    "features. Where they aren't, the error can be far outside the interval."
)


def describe_log(data: Dataset, encoding: TableEncoding | None) -> Iterator[str]:
    yield (
        f"{len(data):,} transitions in {data.episodes:,} episodes, of which "
        f"{int(data.terminals.sum()):,} end. The mean return is {data.mean_return:.4g}."
        + (
            f" {data.dropped:,} last rows have no next state, and are left out."
            * bool(data.dropped)
        )
    )
    if encoding is not None:
        kinds = (
            f"{name} ({len(c)} categories)" if c else name for name, c in encoding.features.items()
        )
        yield f"Features: {', '.join(kinds)}."
    if isinstance(data.action_space, Discrete):
        shares = np.bincount(data.actions, minlength=count(data.action_space)) / len(data)
        names = encoding.actions if encoding and encoding.actions else range(len(shares))
        common = [f"{names[k]} ({shares[k]:.1%})" for k in np.argsort(-shares)[:_ACTIONS_SHOWN]]
        yield f"{len(shares)} actions, most often {', '.join(common)}."
    if kind_of(data.observation_space, data.action_space) == "finite":
        counts = pair_counts(data)[np.unique(data.observations)]
        yield (
            f"Coverage: in the {len(counts):,} logged states, {(counts > 0).mean():.0%} of the "
            f"actions were tried, and {(counts >= 10).mean():.0%} at least 10 times."
        )
    else:
        best = subset(data, np.flatnonzero(best_rows(data, BEST_SHARE)))
        yield (
            f"Coverage: the estimated feature width is {estimated_width(data, best):.3g} along the "
            "best tenth of the episodes. More is worse."
        )
    yield from (f"Warning: {warning}" for warning in data.warnings)


def ranking_table(found: Comparison, truth: Callable[[Policy], Evaluation] | None) -> pd.DataFrame:
    def row(
        name: str, episodes: str, estimate: Estimate, policy: Policy | None
    ) -> dict[str, object]:
        low, high = estimate.interval
        cells: dict[str, object] = {
            "policy": name,
            "episodes": episodes,
            "estimate": estimate.value,
        }
        cells |= {"ci_low": low, "ci_high": high, "lower_bound": estimate.lower_bound}
        if truth is not None and policy is not None:
            measured = truth(policy)
            cells |= {"true_value": measured.true_value, "true_return": measured.episode_return}
        return cells

    rows = [row(c.name, "selection", c.estimate, c.policy) for c in found.candidates]
    place = sum(c.estimate.value > found.behavior.value for c in found.candidates)
    rows.insert(place, row(BEHAVIOR, "all", found.behavior, None))
    saved = row(f"saved: {found.candidates[0].name}", "test", found.final, found.saved)
    return pd.DataFrame([*rows, saved])


def conclusion(found: Comparison, gamma: float) -> Iterator[str]:
    chosen, final, data = found.candidates[0], found.final, found.test
    yield from (f"{name} failed: {cause}" for name, cause in found.failures.items())
    sizes = (part.episodes for part in (found.train, found.select, data))
    yield (
        "Agents trained on {:,} episodes and were ranked on {:,}. The best of many estimates "
        "flatters, so the choice was tested on {:,} others."
    ).format(*sizes)
    if not isinstance(data.observation_space, Discrete):
        yield f"The saved policy is a network that copies {chosen.name}. {_likeness(found)}"
    yield (
        f"Chosen: {chosen.name}. Discounted by {gamma:g}, its estimated value is "
        f"{final.value:.4g}, with a 95% lower bound of {final.lower_bound:.4g}. "
        f"The behaviour's estimated value is {found.behavior.value:.4g}."
    )
    if data.episodes < _FEW_EPISODES:
        yield "This log can't show an improvement: it has too few episodes to trust the bound."
    elif found.least_gain > 0:
        yield f"It improves on the behaviour by at least {found.least_gain:.3g} (95% confidence)."
    else:
        yield "This log can't show that the chosen policy is any better than the behaviour."
    yield ASSUMPTIONS + _LINEAR * (kind_of(data.observation_space, data.action_space) != "finite")


def _likeness(found: Comparison) -> str:
    data, policies = found.test, (found.saved, found.candidates[0].policy)
    states = data.observations[:: 1 + len(data) // 2000]
    if isinstance(data.action_space, Discrete):
        probs = [scored_probs(policy, states, count(data.action_space)) for policy in policies]
        return f"They agree on {np.minimum(*probs).sum(axis=1).mean():.1%} of test decisions."
    gap = np.abs(policies[0].act(states) - policies[1].act(states)).mean()
    return f"Their actions at test states differ by {gap:.2g} on average."
