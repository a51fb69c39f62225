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
from ....envs.io.tables.encoding import TableEncoding
from ....envs.policy import Policy
from ....envs.spaces import count, kind_of
from ....envs.tasks.task import Evaluation
from ...ope.assessment import Assessment
from .ranking import Comparison

BEHAVIOR = "behaviour"
_ACTIONS_SHOWN = 6
_DETAILS = ("direct", "importance_weighted", "doubly_robust", "effective_rows", "unsupported")
_ASSUMED = (
    "These are estimates. They assume that the features hold all that steered the logged decisions "
    "and all that bears on what follows, and that new episodes are like the logged ones."
)
_COUNTED = (
    "They come from a counted model. A lower bound gives the lowest value to whatever its episodes "
    "don't cover, and rests on a normal approximation."
)
_WEIGHTED = (
    "They are doubly robust: importance weights correct a forest's values, though not for every "
    "long-delayed effect. An interval counts sampling noise alone. A lower bound starts from "
    "the lesser of the forest's value and the corrected one, gives the lowest value to what the "
    "log doesn't cover, and rests on a normal approximation."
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
    """A row for each policy, from the best `cautious` value down, and then the tested ones."""

    def row(name: str, episodes: str, own: Assessment, policy: Policy | None) -> dict[str, object]:
        cells: dict[str, object] = {"policy": name, "episodes": episodes, "estimate": own.value}
        cells |= dict(zip(("ci_low", "ci_high"), own.interval, strict=True))
        cells["lower_bound"] = np.nan if own.caveat else own.lower_bound
        if truth is not None:
            measured = truth(policy) if policy else Evaluation(np.nan, np.nan)
            cells |= {"true_value": measured.true_value, "true_return": measured.episode_return}
        return cells | {"cautious": own.lower_bound} | {n: getattr(own, n) for n in _DETAILS}

    rows = [row(c.name, "selection", c.estimate, c.policy) for c in found.candidates]
    rows += [row(f"rule: {c.name}", "selection", c.estimate, None) for c, _ in found.rules]
    rows.append(row(BEHAVIOR, "all", found.behavior, None))
    tested = [row(f"tested rule: {c.name}", "test", own, None) for c, own in found.rules]
    tested.append(row(f"saved: {found.candidates[0].name}", "test", found.final, found.saved))
    ranked = pd.DataFrame(rows).sort_values("cautious", ascending=False, kind="stable")
    return pd.concat([ranked, pd.DataFrame(tested)], ignore_index=True)


def verdict(found: Comparison) -> str:
    """The answer, in one sentence."""
    name, gain = found.candidates[0].name, found.least_gain
    if gain is None:
        return f"No 95% bound can be given, so this log can't show that {name}'s policy is better."
    if gain > 0:
        return f"{name}'s policy improves on the behaviour by at least {gain:.3g} (95% confidence)."
    return "This log can't show that the chosen policy is any better than the behaviour."


def conclusion(found: Comparison, gamma: float) -> Iterator[str]:
    """What stands behind the verdict."""
    chosen, final, data = found.candidates[0], found.final, found.test
    scale = "Undiscounted" if gamma == 1 else f"Discounted by {gamma:g}"
    bound = "" if final.caveat else f", with a 95% lower bound of {final.lower_bound:.4g}"
    yield (
        f"Chosen: {chosen.name}, whose cautious value is the highest of the agents'. {scale}, its "
        f"estimated value is {final.value:.4g}{bound}. "
        f"The behaviour's is {found.behavior.value:.4g}."
    )
    if caveat := final.caveat or found.behavior.caveat:
        yield f"There is no bound on the gain, because {caveat}."
    for rule, tested in found.rules:
        gain = found.least_gain_of(tested) or 0.0
        shown = f", at least {gain:.3g} above the behaviour (95% confidence)" * (gain > 0)
        is_ahead = rule.estimate.lower_bound > chosen.estimate.lower_bound
        place = "above every agent, so consider it first" if is_ahead else f"below {chosen.name}"
        yield f"Your rule {rule.name} is estimated at {tested.value:.4g}{shown}. It ranks {place}."
        if tested.caveat not in ("", final.caveat):
            yield f"There is no bound on {rule.name}, because {tested.caveat}."
    yield from (f"{name} failed: {cause}" for name, cause in found.failures.items())
    sizes = (part.episodes for part in (found.train, found.select, data))
    yield (
        "Agents trained on {:,} episodes and were ranked on {:,}. The best of many estimates "
        "flatters, so the choice was tested on {:,} others."
    ).format(*sizes)
    if found.is_copy:
        yield f"{chosen.name}'s policy is code, so a network that copies it is saved and tested."
    if check := found.tester.check:
        yield (
            f"As a check, the model values the logged actions at {check.modelled:.4g}, and in the "
            f"test episodes they earned {check.earned.value:.4g}, which "
            f"{'agrees' if check.passes else 'disagrees'}."
        )
    else:
        yield "The episodes are cut too short to check the model against what they earned."
    is_finite = kind_of(data.observation_space, data.action_space) == "finite"
    yield f"{_ASSUMED} {_COUNTED if is_finite else _WEIGHTED}"
