"""Every way to score policies from a log, by name. A higher score is better."""

from collections.abc import Callable, Sequence

import numpy as np
from gymnasium.spaces import Discrete

from ...envs.data.dataset import Dataset
from ...envs.policy import Mixture, Policy, members_of
from .bvft import tournament_scores
from .evidence import Evidence
from .lead import leads

#: From the evidence and some policies to a score for each, which is NaN with nothing to go on.
Estimator = Callable[[Evidence, Sequence[Policy | Mixture]], list[float]]
_EPS_SCALE = 0.03


def acts_soundly(policy: Policy, data: Dataset) -> bool:
    outputs = policy.probs if isinstance(data.action_space, Discrete) else policy.act
    try:
        return bool(np.isfinite(outputs(data.initial_observations[:10_000])).all())
    except NotImplementedError:
        return True


def _each(score: Callable[[Evidence, Policy], float]) -> Estimator:
    """An estimator that takes one policy at a time, and the mean over a mixture's members."""

    def of_member(evidence: Evidence, policy: Policy) -> float:
        return score(evidence, policy) if acts_soundly(policy, evidence.data) else np.nan

    return lambda evidence, policies: [
        float(np.mean([of_member(evidence, member) for member in members_of(policy)]))
        for policy in policies
    ]


def _sound_leads(evidence: Evidence, policies: Sequence[Policy | Mixture]) -> list[float]:
    """If the first has diverged, the next sound one stands for it."""
    sound = [p for p in policies if all(acts_soundly(m, evidence.data) for m in members_of(p))]
    found = dict(zip(map(id, sound), leads(evidence, sound) if sound else [], strict=True))
    return [found.get(id(policy), np.nan) for policy in policies]


ESTIMATORS: dict[str, Estimator] = {
    "lead": _sound_leads,
    "fqe": _each(lambda on, policy: on.linear.value(policy)),
    "bvft": lambda on, policies: tournament_scores(policies, on.held_out, on.gamma, on.seed),
    "pessimistic_value": _each(lambda on, policy: on.linear.pessimistic_value(policy, _EPS_SCALE)),
    "direct": _each(lambda on, policy: on.assess(policy).direct),
    "importance_weighted": _each(lambda on, policy: on.assess(policy).importance_weighted),
    "doubly_robust": _each(lambda on, policy: on.assess(policy).doubly_robust),
    "cautious": _each(lambda on, policy: on.assess(policy).cautious),
}


def scores(
    names: Sequence[str], evidence: Evidence, policies: Sequence[Policy | Mixture]
) -> list[dict[str, float]]:
    """For each policy, its score from each of the named estimators."""
    columns = [ESTIMATORS[name](evidence, policies) for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
