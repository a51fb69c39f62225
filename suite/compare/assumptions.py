"""Tests of a log against what its certificate would assume."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...envs.data.dataset import Dataset
from ...envs.spaces import count
from ..estimators import logger
from ..estimators.evidence import Evidence, Mean
from ..estimators.horizon import MOST_STEPS, all_end_soon, is_one_step, longest_episode
from ..estimators.returns import logged_returns, returns_are_whole
from ..estimators.sequential import SequentialEvaluator
from .columns import best_predictor, cause_or_effect, overweighted
from .log import Log

_FEWEST_EPISODES = 30
#: The model fails its check past this many standard errors, plus this share of what was earned.
_CHECK_ERRORS, _CHECK_SHARE = 3.0, 0.05
_GIVE_PROPENSITIES = "Each logged action's probability (--propensity) would give one"
_FEW_CATEGORIES = "Features that are a few categories would give one"


def caveat_of(log: Log, evidence: Evidence) -> str:
    """Why no policy can get a bound from this log, and what would mend that. Empty if one can."""
    return next(_caveats(log, evidence), "")


def _caveats(log: Log, evidence: Evidence) -> Iterator[str]:
    data, evaluator = log.data, evidence.weighted
    yield from (flaw.removesuffix(".") for flaw in data.flaws)
    if evidence.support is None:
        yield (
            "with continuous actions nothing corrects the value model's error. A few discrete "
            "actions, logged with their probabilities, would give one"
        )
        return
    if (
        data.propensities is not None
        and (action := overweighted(data, 0 * data.actions)) is not None
    ):
        yield (
            f"the log takes {log.labels[action]} more often than its propensities allow, so the "
            "importance weights don't add up. They must be the chances of the logged actions"
        )
    if isinstance(evaluator, SequentialEvaluator):
        yield from _of_several_steps(data, evidence, evaluator)
    if data.propensities is not None:
        return
    if evidence.support.tree and logger.vectors_foretell_actions(
        data, evidence.support, evidence.seed
    ):
        yield (
            "the logged actions can't be shown to be a matter of chance. They go most with "
            f"{best_predictor(log)}: leave that out if it was recorded after the action. "
            f"{_GIVE_PROPENSITIES}, as would features that are a few categories"
        )
    is_sorted = not log.is_dated and _is_sorted_by_action(data)
    if logger.actions_drift(data, evidence.support) and (
        (is_one_step(data) and not is_sorted) or logger.rewards_drift(data, evidence.support)
    ):
        yield (
            "the actions' shares change along the log, as in a test that was ramped up, so a trend "
            f"could pass for their effect. {_GIVE_PROPENSITIES}"
        )
    if name := cause_or_effect(log):
        yield (
            f"the actions go with {name}, and the log can't tell which came first. If {name} was "
            "known before each decision, name the features in --features. If not, give --ignore"
        )


def _of_several_steps(
    data: Dataset, evidence: Evidence, evaluator: SequentialEvaluator
) -> Iterator[str]:
    if (judged := data.episodes - evidence.known) < _FEWEST_EPISODES:
        yield (
            f"only {judged} episodes are held out, and a bound takes {_FEWEST_EPISODES}. "
            "A log of more episodes is needed"
        )
    is_whole = returns_are_whole(data, evidence.gamma)
    if evaluator.multiplies:
        if not is_whole:
            yield "the logger changed or went by more than the features, and episodes are cut short"
        return
    if not evaluator.is_finite:
        if longest_episode(data) > MOST_STEPS:
            yield (
                f"the value model's error builds up over long episodes. {_FEW_CATEGORIES}, as "
                f"would logged probabilities on episodes that end within {MOST_STEPS} steps"
            )
        if not all_end_soon(data):
            yield (
                "some episodes are cut short or have a gap, so their returns can't correct the "
                f"value model's error. {_FEW_CATEGORIES}, as would logged probabilities on whole "
                "episodes"
            )
        if data.propensities is None:
            yield (
                "the behaviour had to be fitted, so nothing certain corrects the value model's "
                f"error. {_GIVE_PROPENSITIES}, as would features that are a few categories"
            )
    if is_whole:
        error, earned = (
            Mean.of(evaluator.modelled_behavior()),
            logged_returns(data, evidence.gamma).mean(),
        )
        if (
            abs(error.value)
            > _CHECK_ERRORS * error.standard_error + _CHECK_SHARE * abs(earned) + 1e-9
        ):
            yield (
                f"the model values the logged actions {abs(error.value):.3g} "
                f"{'above' if error.value > 0 else 'below'} what they earned. The features "
                "probably lack something that bears on what follows"
            )


def _is_sorted_by_action(data: Dataset) -> bool:
    """Whether each action's rows stand together, in the whole log or for each numbered state."""
    keys = [data.actions]
    if data.observations.ndim == 1:
        keys.append(data.observations * count(data.action_space) + data.actions)
    return any(np.count_nonzero(np.diff(key)) < len(pd.unique(key)) for key in keys)
