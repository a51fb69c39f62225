"""Checks of a dataset against the assumptions of the confidence bounds."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...envs.data.dataset import Dataset
from ...envs.spaces import count
from ..estimators import behavior_diagnostics
from ..estimators.evidence import Evidence, Mean
from ..estimators.horizon import (
    MAX_SHORT_EPISODE,
    all_short_and_complete,
    is_one_step,
    longest_episode,
)
from ..estimators.returns import logged_returns, returns_are_complete
from ..estimators.sequential import SequentialEvaluator
from .leakage import ambiguous_feature, best_predictor, overweighted_action
from .log import Log

_MIN_EPISODES = 30
# The value model is rejected if its error on the behaviour policy exceeds this many standard errors
# plus this fraction of the mean return.
_CHECK_ERRORS, _CHECK_FRACTION = 3.0, 0.05
_GIVE_PROPENSITIES = "Logged action probabilities (--propensity) would allow a bound"
_FEW_CATEGORIES = "Categorical features with few values would allow a bound"


def caveat_of(log: Log, evidence: Evidence) -> str:
    """Explain why no policy can get a bound and what would allow one, or return an empty string."""
    return next(_caveats(log, evidence), "")


def _caveats(log: Log, evidence: Evidence) -> Iterator[str]:
    """Yield each violated assumption, as a clause that can follow the word 'because'."""
    data, evaluator = log.data, evidence.doubly_robust
    yield from (flaw.removesuffix(".") for flaw in data.flaws)
    if evidence.support is None:
        yield (
            "the actions are continuous, so no importance weights can correct the value model's "
            "error. A few discrete actions with logged probabilities would allow a bound"
        )
        return
    if (
        data.propensities is not None
        and (action := overweighted_action(data, 0 * data.actions)) is not None
    ):
        yield (
            f"the dataset has the action {log.labels[action]} more often than its propensities "
            "allow, so the importance weights don't add up. Each propensity must be the "
            "probability with which the logged action was chosen"
        )
    if isinstance(evaluator, SequentialEvaluator):
        yield from _sequential_caveats(data, evidence, evaluator)
    if data.propensities is not None:
        return
    if evidence.support.tree and behavior_diagnostics.observations_predict_actions(
        data, evidence.support, evidence.seed
    ):
        yield (
            "the logged actions may depend on the features, so can't be treated as randomised. "
            f"Their best predictor is {best_predictor(log)}: leave it out if it was recorded after "
            f"the action. {_GIVE_PROPENSITIES}, as would categorical features with few values"
        )
    is_sorted = not log.is_dated and _is_sorted_by_action(data)
    if behavior_diagnostics.actions_drift(data, evidence.support) and (
        (is_one_step(data) and not is_sorted)
        or behavior_diagnostics.rewards_drift(data, evidence.support)
    ):
        yield (
            "the action frequencies change over the dataset, as in an experiment that was ramped "
            "up, so a trend over time could be mistaken for the actions' effect. "
            f"{_GIVE_PROPENSITIES}"
        )
    if name := ambiguous_feature(log):
        yield (
            f"the actions are associated with {name}, and the data can't show which came first. If "
            f"{name} was known before each decision, name it as a feature (--features). If it "
            "wasn't, leave it out (--ignore)"
        )


def _sequential_caveats(
    data: Dataset, evidence: Evidence, evaluator: SequentialEvaluator
) -> Iterator[str]:
    """Yield the violated assumptions that concern only episodes of several steps."""
    if (held_out := data.episodes - evidence.training_episodes) < _MIN_EPISODES:
        yield (
            f"only {held_out} episodes are held out, and a bound needs at least {_MIN_EPISODES}. "
            "Collect more episodes"
        )
    is_complete = returns_are_complete(data, evidence.gamma)
    if evaluator.uses_cumulative_ratios:
        if not is_complete:
            yield (
                "the behaviour policy changed over time or depended on more than the features, "
                "and the episodes are cut short"
            )
        return
    if not evaluator.is_tabular:
        if longest_episode(data) > MAX_SHORT_EPISODE:
            yield (
                f"the value model's error accumulates over long episodes. {_FEW_CATEGORIES}, as "
                f"would logged probabilities on episodes that end within {MAX_SHORT_EPISODE} steps"
            )
        if not all_short_and_complete(data):
            yield (
                "some episodes are cut short or have a gap, so their returns can't correct the "
                f"value model's error. {_FEW_CATEGORIES}, as would logged probabilities on "
                "complete episodes"
            )
        if data.propensities is None:
            yield (
                "the behaviour policy had to be estimated, so the importance weights may not "
                f"correct the value model's error. {_GIVE_PROPENSITIES}, as would categorical "
                "features with few values"
            )
    if is_complete:
        error = Mean.of(evaluator.behavior_model_errors())
        mean_return = logged_returns(data, evidence.gamma).mean()
        if (
            abs(error.value)
            > _CHECK_ERRORS * error.standard_error + _CHECK_FRACTION * abs(mean_return) + 1e-9
        ):
            yield (
                f"the model's value for the behaviour policy is {abs(error.value):.3g} "
                f"{'above' if error.value > 0 else 'below'} its observed mean return. The features "
                "probably omit something that affects later rewards or states"
            )


def _is_sorted_by_action(data: Dataset) -> bool:
    """Return whether each action's transitions are contiguous, overall or within each state."""
    keys = [data.actions]
    if data.observations.ndim == 1:
        keys.append(data.observations * count(data.action_space) + data.actions)
    return any(np.count_nonzero(np.diff(key)) < len(pd.unique(key)) for key in keys)
