"""A comparison as a table, and in plain words."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete

from ...envs.coverage.measures import estimated_width
from ...envs.coverage.removals import BEST_SHARE
from ...envs.data.counts import pair_counts
from ...envs.data.subsets import best_rows, subset
from ...envs.simulator import Evaluation
from ...envs.spaces import count, kind_of
from ..estimators.horizon import is_one_step
from ..estimators.sequential import SequentialEvaluator
from .groups import exceptions
from .log import Log
from .ranking import Comparison, Result

BEHAVIOR = "behaviour"
_ACTIONS_SHOWN, _FEATURES_SHOWN, _MOST_ROWS = 6, 40, 5000
_DETAILS = (
    "cautious",
    "direct",
    "importance_weighted",
    "doubly_robust",
    "effective_rows",
    "unsupported",
)
_KEEP = "Keep the present behaviour."


def describe_log(log: Log) -> Iterator[str]:
    data = log.data
    yield (
        f"{len(data):,} transitions in {data.episodes:,} episodes, of which "
        f"{int(data.terminals.sum()):,} end."
        + f" {data.dropped:,} last rows have no next state, and are left out."
        * bool(data.dropped)
    )
    if log.encoding is not None:
        kinds = [f"{n} ({len(c)} categories)" if c else n for n, c in log.encoding.features.items()]
        more = f", and {len(kinds) - _FEATURES_SHOWN:,} more" * (len(kinds) > _FEATURES_SHOWN)
        yield f"Features: {', '.join(kinds[:_FEATURES_SHOWN]) or 'none'}{more}."
    if log.order_column and not is_one_step(data):
        yield (
            f"The column {log.order_column} orders each episode's rows, and is not a feature. If "
            "it bears on the rewards or on what follows, name it in --features with the others."
        )
    if isinstance(data.action_space, Discrete):
        shares, names = (
            np.bincount(data.actions, minlength=count(data.action_space)) / len(data),
            log.labels,
        )
        common = [f"{names[k]} ({shares[k]:.1%})" for k in np.argsort(-shares)[:_ACTIONS_SHOWN]]
        yield f"{len(shares)} actions, most often {', '.join(common)}."
    if kind_of(data.observation_space, data.action_space) == "finite":
        counts = pair_counts(data)[np.unique(data.observations)]
        yield (
            f"Coverage: in the {len(counts):,} logged states, {(counts > 0).mean():.0%} of the "
            f"actions were tried, and {(counts >= 10).mean():.0%} at least 10 times."
        )
    else:
        rows = np.flatnonzero(best_rows(data, BEST_SHARE))
        best = subset(data, rows[:: 1 + len(rows) // _MOST_ROWS])
        yield (
            f"Coverage: the estimated feature width is {estimated_width(data, best):.3g} along the "
            "best tenth of the episodes. More is worse."
        )


def ranking_table(found: Comparison, truth: Callable[[Result], Evaluation] | None) -> pd.DataFrame:
    """A row for each policy, from the best `cautious` value down, and then the verdict's again."""

    def row(name: str, episodes: str, result: Result) -> dict[str, object]:
        own, bounds = result.estimate, result.certificate
        cells: dict[str, object] = {
            "policy": name,
            "episodes": episodes,
            "estimate": own.value.value,
        }
        cells |= dict(zip(("ci_low", "ci_high"), own.value.interval, strict=True))
        cells["lower_bound"] = np.nan if bounds.caveat else bounds.least_value
        if truth is not None:
            is_known = result.candidate.kind != "rule"
            measured = truth(result) if is_known else Evaluation(np.nan, np.nan)
            cells |= {"true_value": measured.true_value, "true_return": measured.episode_return}
        cells |= {name: getattr(own, name) for name in _DETAILS} | {"gain": own.gain.value}
        cells |= dict(zip(("gain_low", "gain_high"), own.gain.interval, strict=True))
        return cells | {"least_gain": np.nan if bounds.caveat else bounds.least_gain}

    behavior, chosen = found.evidence.behavior, found.chosen
    rows = [row(r.candidate.name, "selection", r) for r in found.results]
    rows += [row(f"rule: {r.candidate.name}", "selection", r) for r in found.rules]
    low, high = behavior.interval
    rows.append(
        {
            "policy": BEHAVIOR,
            "episodes": "all",
            "estimate": behavior.value,
            "ci_low": low,
            "ci_high": high,
            "cautious": behavior.value,
        }
    )
    tested = [row(f"tested rule: {r.candidate.name}", "test", r) for r in found.rules]
    tested.append(row(f"saved: {chosen.candidate.name}", "test", chosen))
    ranked = pd.DataFrame(rows).sort_values("cautious", ascending=False, kind="stable")
    return pd.concat([ranked, pd.DataFrame(tested)], ignore_index=True)


def headline(found: Comparison) -> Result:
    """What the verdict is about: the chosen policy, or a rule of the user's with a higher bound."""
    shown = [r for r in (found.chosen, *found.rules) if r.certificate.shows_gain]
    return max(shown, key=lambda r: r.certificate.least_gain or 0, default=found.chosen)


def verdict(found: Comparison) -> str:
    """The answer, in a line."""
    result = headline(found)
    if result.certificate.shows_gain:
        return f"{_subject(result)} improves on the behaviour by {_claim(result)}."
    if result.certificate.caveat:
        return f"{_KEEP} No 95% bound can be given, so this log can't show anything to be better."
    return f"{_KEEP} This log can't show that the chosen policy is any better."


def unit_of(found: Comparison, reward: str) -> str:
    """What values and gains are measured in."""
    gamma = found.evidence.gamma
    if is_one_step(found.evidence.data):
        return f"mean {reward} for each decision"
    return f"total {reward} for each episode" + f", discounted by {gamma:g}" * (gamma < 1)


def conclusion(found: Comparison, unit: str) -> Iterator[str]:
    """What stands behind the verdict."""
    chosen, evidence = found.chosen, found.evidence
    gain, bounds = chosen.estimate.gain, chosen.certificate
    standing = "" if bounds.shows_gain else " It is unproven, and at best a candidate for a trial."
    if gain.interval[1] < 0:
        standing = " It is worse than the behaviour, so don't deploy it."
    yield (
        f"Values are the {unit}. The behaviour's is {evidence.behavior.value:.4g}. Saved: "
        f"{chosen.candidate.name}, estimated at {chosen.estimate.value.value:.4g}.{standing}"
    )
    action = chosen.candidate.action
    if action is not None and (where := exceptions(chosen.log, chosen.candidate.policy, action)):
        yield (
            f"It makes exceptions to {chosen.log.labels[action]}, and follows the behaviour, in "
            f"{where}."
        )
    if bounds.caveat:
        yield f"There is no bound on the gain, because {bounds.caveat}."
    if chosen.log.is_timed and chosen.log.encoding:
        *_, step = chosen.log.encoding.features
        yield f"To decide, it must be told the step, in a column {step!r}."
    if chosen.candidate.is_copy:
        yield f"{_subject(chosen)} is code, so a network that copies it is saved and tested."
    for rule in found.rules:
        shown = f", a gain of {_claim(rule)}" if rule.certificate.shows_gain else ""
        is_ahead, value = rule.estimate.cautious > chosen.estimate.cautious, rule.estimate.value
        yield (
            f"{_subject(rule)} is estimated at {value.value:.4g}{shown}. It ranks "
            f"{'above' if is_ahead else 'below'} the saved policy."
        )
        if rule.certificate.caveat not in ("", bounds.caveat):
            yield f"There is no bound on {rule.candidate.name}, because {rule.certificate.caveat}."
    yield from (f"{name} failed: {cause}" for name, cause in found.failures.items())
    fixed = " Policies that learn nothing were judged on nearly all." * is_one_step(evidence.data)
    yield (
        f"Agents learnt from {evidence.known:,} episodes, and were judged on the other "
        f"{evidence.data.episodes - evidence.known:,}.{fixed} "
        "The bounds allow for choosing the best."
    )


def assumed(found: Comparison) -> Iterator[str]:
    """What the estimates and the bounds rest on, each as a clause."""
    evidence, bounds = found.evidence, headline(found).certificate
    data, evaluator = evidence.data, evidence.weighted
    if not bounds.caveat:
        low, high = data.reward_range
        yield (
            f"no reward can be under {low:.4g} or over {high:.4g}. "
            "If a rare one can, give --reward-range"
        )
    if data.propensities is None:
        yield "nothing but the features steered the logged decisions, which the log can't reveal"
    else:
        yield "the propensities are the chances that the logged actions had"
    if isinstance(evaluator, SequentialEvaluator):
        if not evaluator.multiplies:
            yield "the features hold all that bears on what follows"
            yield "a model of the values, or of the states that the policy visits, is about right"
        if not bounds.caveat:
            yield "no episode can go worse than a logged one would, with one reward at its worst"
    elif not bounds.caveat:
        yield f"the policy takes no action over {bounds.heaviest:.3g} times as often as the log did"
    yield "the features were known before each decision"
    yield "episodes are independent, and new ones are like the logged ones on average"


def _subject(result: Result) -> str:
    name = result.candidate.name
    return {"agent": f"The policy of {name}", "rule": f"Your rule {name}"}.get(
        result.candidate.kind, f'The policy "{name}"'
    )


def _claim(result: Result) -> str:
    """Rounded down, so that it claims no more than the bound."""
    gain = result.certificate.least_gain or 0.0
    unit = 10.0 ** (math.floor(math.log10(gain)) - 2)
    return f"at least {math.floor(gain / unit) * unit:,.12g} (95% confidence)"
