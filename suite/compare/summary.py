"""A comparison's results as a table, and as sentences for the summary and the page."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete

from ...envs.coverage.measures import estimated_feature_width
from ...envs.coverage.removals import BEST_FRACTION
from ...envs.data.counts import pair_counts
from ...envs.data.subsets import in_best_episodes, subset
from ...envs.simulator import Evaluation
from ...envs.spaces import count, kind_of
from ..estimators.horizon import is_one_step
from ..estimators.sequential import SequentialEvaluator
from .log import Log
from .ranking import Comparison, Result
from .subgroups import exceptions

BEHAVIOR = "behaviour"
_ACTIONS_SHOWN, _FEATURES_SHOWN, _MAX_TRANSITIONS = 6, 40, 5000
_DETAILS = (
    "cautious",
    "direct",
    "importance_weighted",
    "doubly_robust",
    "effective_rows",
    "unsupported",
)
_KEEP = "Keep the current behaviour policy."


def describe_log(log: Log) -> Iterator[str]:
    """Yield sentences that describe the dataset's size, features, actions and coverage."""
    data = log.data
    yield (
        f"The dataset has {len(data):,} transitions in {data.episodes:,} episodes, of which "
        f"{int(data.terminals.sum()):,} terminate."
        + f" {data.dropped:,} last rows have no next state, and are left out."
        * bool(data.dropped)
    )
    if log.encoding is not None:
        features = [
            f"{n} ({len(c)} categories)" if c else n for n, c in log.encoding.features.items()
        ]
        more = f", and {len(features) - _FEATURES_SHOWN:,} more" * (len(features) > _FEATURES_SHOWN)
        yield f"Features: {', '.join(features[:_FEATURES_SHOWN]) or 'none'}{more}."
    if log.order_column and not is_one_step(data):
        yield (
            f"The column {log.order_column} orders each episode's rows, and is not a feature. If "
            "it affects the rewards or the next states, name it as a feature (--features)."
        )
    if isinstance(data.action_space, Discrete):
        frequencies = np.bincount(data.actions, minlength=count(data.action_space)) / len(data)
        names = log.labels
        common = [
            f"{names[k]} ({frequencies[k]:.1%})" for k in np.argsort(-frequencies)[:_ACTIONS_SHOWN]
        ]
        yield f"There are {len(frequencies)} actions. The most frequent are {', '.join(common)}."
    if kind_of(data.observation_space, data.action_space) == "finite":
        counts = pair_counts(data)[np.unique(data.observations)]
        yield (
            f"Coverage: in the {len(counts):,} observed states, {(counts > 0).mean():.0%} of the "
            f"state-action pairs occur, and {(counts >= 10).mean():.0%} occur at least 10 times."
        )
    else:
        rows = np.flatnonzero(in_best_episodes(data, BEST_FRACTION))
        best = subset(data, rows[:: 1 + len(rows) // _MAX_TRANSITIONS])
        yield (
            "Coverage: the estimated feature width, the mean of √(φᵀΣ⁻¹φ) over the best tenth of "
            f"the episodes, is {estimated_feature_width(data, best):.3g}. Higher values mean worse "
            "coverage."
        )


def ranking_table(
    comparison: Comparison, truth: Callable[[Result], Evaluation] | None
) -> pd.DataFrame:
    """Return comparison.csv, with a row for each policy in descending order of `cautious`.

    The user's rules and the saved policy are repeated at the end, in rows marked "test".
    """

    def row(name: str, episodes: str, result: Result) -> dict[str, object]:
        estimate, bounds = result.estimate, result.certificate
        cells: dict[str, object] = {
            "policy": name,
            "episodes": episodes,
            "estimate": estimate.value.value,
        }
        cells |= dict(zip(("ci_low", "ci_high"), estimate.value.interval, strict=True))
        cells["lower_bound"] = np.nan if bounds.caveat else bounds.least_value
        if truth is not None:
            is_known = result.candidate.kind != "rule"
            measured = truth(result) if is_known else Evaluation(np.nan, np.nan)
            cells |= {"true_value": measured.true_value, "true_return": measured.episode_return}
        cells |= {name: getattr(estimate, name) for name in _DETAILS} | {
            "gain": estimate.gain.value
        }
        cells |= dict(zip(("gain_low", "gain_high"), estimate.gain.interval, strict=True))
        return cells | {"least_gain": np.nan if bounds.caveat else bounds.least_gain}

    behavior, chosen = comparison.evidence.behavior, comparison.chosen
    rows = [row(r.candidate.name, "selection", r) for r in comparison.results]
    rows += [row(f"rule: {r.candidate.name}", "selection", r) for r in comparison.rules]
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
    tested = [row(f"tested rule: {r.candidate.name}", "test", r) for r in comparison.rules]
    tested.append(row(f"saved: {chosen.candidate.name}", "test", chosen))
    ranked = pd.DataFrame(rows).sort_values("cautious", ascending=False, kind="stable")
    return pd.concat([ranked, pd.DataFrame(tested)], ignore_index=True)


def headline(comparison: Comparison) -> Result:
    """Return the verdict's subject: the chosen policy, or a user's rule with a higher bound."""
    certified = [r for r in (comparison.chosen, *comparison.rules) if r.certificate.shows_gain]
    return max(certified, key=lambda r: r.certificate.least_gain or 0, default=comparison.chosen)


def verdict(comparison: Comparison) -> str:
    """Return the one-line answer: whether some policy improves on the behaviour policy."""
    result = headline(comparison)
    if result.certificate.shows_gain:
        return f"{_subject(result)} improves on the behaviour policy by {_claim(result)}."
    if result.certificate.caveat:
        return f"{_KEEP} No 95% bound can be given, so no improvement can be shown."
    return f"{_KEEP} The data doesn't show that the chosen policy is better."


def decision(comparison: Comparison, unit: str) -> tuple[str, str]:
    """Return whether to deploy a new policy, and the gain in `unit` on which that rests."""
    result = headline(comparison)
    if result.certificate.shows_gain:
        subject = _subject(result)
        deploy = f"Deploy {subject[0].lower()}{subject[1:]}."
        return deploy, f"It raises the {unit} by {_claim(result)}, under the assumptions below."
    gain = result.estimate.gain
    change = f"The best candidate changes the {unit} by an estimated {gain.value:+.3g}"
    if result.certificate.caveat:
        doubt = "this data can't show how far off that is"
    elif gain.interval[1] < 0:
        return "Don't deploy a new policy.", f"{change}, which is a loss."
    else:
        doubt = f"the change could be as low as {result.certificate.least_gain:+.3g}"
    return "Don't deploy a new policy yet.", f"{change}, but {doubt}."


def unit_of(comparison: Comparison, reward: str) -> str:
    """Return the unit of values and gains, as text."""
    gamma = comparison.evidence.gamma
    if is_one_step(comparison.evidence.data):
        return f"mean {reward} per decision"
    return f"total {reward} per episode" + f" (discounted by {gamma:g})" * (gamma < 1)


def conclusion(comparison: Comparison, unit: str) -> Iterator[str]:
    """Yield the paragraphs that explain the verdict."""
    chosen, evidence = comparison.chosen, comparison.evidence
    gain, bounds = chosen.estimate.gain, chosen.certificate
    standing = "" if bounds.shows_gain else " It is unproven, so test it before deploying it."
    if gain.interval[1] < 0:
        standing = " It is worse than the behaviour policy, so don't deploy it."
    yield (
        f"Values are the {unit}. The behaviour policy's value is {evidence.behavior.value:.4g}. "
        f"The saved policy is '{chosen.candidate.name}', with an estimated value of "
        f"{chosen.estimate.value.value:.4g}.{standing}"
    )
    action = chosen.candidate.action
    if action is not None and (where := exceptions(chosen.log, chosen.candidate.policy, action)):
        yield (
            f"It makes exceptions to {chosen.log.labels[action]}, and follows the behaviour "
            f"policy, in {where}."
        )
    if bounds.caveat:
        yield f"There is no bound on the gain, because {bounds.caveat}."
    if chosen.log.has_step_feature and chosen.log.encoding:
        *_, step = chosen.log.encoding.features
        yield f"The policy needs the step as an input, in a column {step!r}."
    if chosen.candidate.is_distilled:
        yield f"{_subject(chosen)} can't be saved, so it was distilled into a network."
    for rule in comparison.rules:
        shown = f", a gain of {_claim(rule)}" if rule.certificate.shows_gain else ""
        is_ahead, value = rule.estimate.cautious > chosen.estimate.cautious, rule.estimate.value
        yield (
            f"{_subject(rule)} is estimated at {value.value:.4g}{shown}. It ranks "
            f"{'above' if is_ahead else 'below'} the saved policy."
        )
        if rule.certificate.caveat not in ("", bounds.caveat):
            yield f"There is no bound on {rule.candidate.name}, because {rule.certificate.caveat}."
    yield from (f"{name} failed: {cause}" for name, cause in comparison.failures.items())
    fixed = " Policies that need no training were evaluated on nearly all episodes."
    fixed *= is_one_step(evidence.data)
    yield (
        f"Agents were trained on {evidence.training_episodes:,} episodes, and evaluated on the "
        f"{evidence.data.episodes - evidence.training_episodes:,} held-out ones.{fixed} The bounds "
        "are corrected for selecting the best of several policies."
    )


def assumptions(comparison: Comparison) -> Iterator[str]:
    """Yield the assumptions of the estimates and the bounds, each as a clause."""
    evidence, bounds = comparison.evidence, headline(comparison).certificate
    data, evaluator = evidence.data, evidence.doubly_robust
    if not bounds.caveat:
        low, high = data.reward_range
        yield (
            f"no reward can be under {low:.4g} or over {high:.4g}. "
            "If a rare one can, the comparison needs a wider range (--reward-range)"
        )
    if data.propensities is None:
        yield "the logged actions depended only on the features (no unobserved confounding)"
    else:
        yield "the propensities are the behaviour policy's probabilities of the logged actions"
    if isinstance(evaluator, SequentialEvaluator):
        if not evaluator.uses_cumulative_ratios:
            yield "the features include all that affects later rewards and states (they are Markov)"
            yield "the value model or the model of the policy's state occupancy is nearly correct"
        if not bounds.caveat:
            yield "no episode can be worse than a logged episode with one reward at its worst"
    elif not bounds.caveat:
        yield f"no importance weight can exceed {bounds.max_weight:.3g}, the largest observed"
    yield "the features were known before each decision"
    yield "episodes are independent, and future ones come from the same environment"


def _subject(result: Result) -> str:
    """Name a result's policy, as the subject of a sentence."""
    name = result.candidate.name
    return {"agent": f"The policy of {name}", "rule": f"Your rule {name}"}.get(
        result.candidate.kind, f'The policy "{name}"'
    )


def _claim(result: Result) -> str:
    """State the bound on the gain, rounded down so that it claims no more than was shown."""
    gain = result.certificate.least_gain or 0.0
    unit = 10.0 ** (math.floor(math.log10(gain)) - 2)
    return f"at least {math.floor(gain / unit) * unit:,.12g} (95% confidence)"
