"""How far the log shows each policy to be ahead of the first one, which is an agent's default."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from ...algorithms.methods.adaptive.auto import Beliefs, Recipe
from ...envs.data.dataset import Dataset
from ...envs.policy import Mixture, Policy, members_of, scored_probs
from ...envs.spaces import count, kind_of
from ...envs.types import Array
from .evidence import Evidence, Mean

_RISK = 0.05


def needs_no_hold_out(data: Dataset) -> bool:
    """A posterior allows for luck, so it can judge policies on the log that they learnt from."""
    return kind_of(data.observation_space, data.action_space) == "finite"


def leads(evidence: Evidence, policies: Sequence[Policy | Mixture]) -> list[float]:
    """By `auto`'s posterior or, where there is none, by a lower bound on the paired difference."""
    if needs_no_hold_out(data := evidence.data):
        beliefs = Beliefs(data, evidence.gamma, Recipe())
        states, actions = np.arange(count(data.observation_space)), count(data.action_space)
        values = [
            np.mean(
                [beliefs.value_of(scored_probs(m, states, actions)) for m in members_of(policy)]
            )
            for policy in policies
        ]
        return [float(value - values[0]) for value in values]

    def gains(policy: Policy | Mixture) -> Array:
        each = [evidence.terms(member) for member in members_of(policy)]
        return np.asarray(np.mean([t.gain.terms + t.delayed - t.doubt for t in each], axis=0))

    first, reach = gains(policies[0]), -ndtri(_RISK / max(len(policies) - 1, 1))
    differences = [Mean.of(gains(policy) - first) for policy in policies]
    return [float(own.value - reach * own.standard_error) for own in differences]
