"""Small exact tasks that each isolate one difficulty. docs/results.md has what each predicts."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse

from ...streams import stream
from ...types import Array, Count, Discount, Index
from ..exact import ExactTask
from ..mdp import FiniteMDP
from ..registry import register_task

_States = Annotated[Count, Field(ge=2, le=1000)]
_USUAL_ACTIONS, _UNUSUAL_SHARE = 4, 0.03
_SAFE, _BETTER, _WORSE, _TRIED_SHARE = 0.6, 0.8, 0.3, 0.08


@register_task("chain")
def chain(
    *,
    length: _States = 20,
    actions: Annotated[Count, Field(ge=2, le=100)] = 4,
    gamma: Discount = 0.99,
    instance: Index = 0,
) -> ExactTask:
    """A combination lock: one action in each state goes on, and any other ends the episode.

    Only the end of the chain pays, so a chance of error at each step compounds.

    Args:
        length: The number of right actions that the reward takes.
        actions: The number of actions.
        gamma: The discount.
        instance: The seed from which the right actions are drawn.
    """
    right, goal, lost = stream(instance, "chain").integers(actions, size=length), length, length + 1
    arrivals = np.full((length + 2, actions), lost)
    arrivals[np.arange(length), right] = np.arange(1, length + 1)
    mdp = FiniteMDP(
        transitions=sparse.csr_array(np.eye(length + 2)[arrivals.ravel()]),
        success=np.zeros(arrivals.shape),
        arrival=np.eye(1, length + 2, goal)[0],
        initial=np.eye(1, length + 2)[0],
        terminal=np.arange(length + 2) >= goal,
    )
    task = ExactTask("chain", mdp, gamma=gamma, max_episode_steps=length, default_size=200)
    task.default_behavior = "expert"
    return task


@register_task("many-actions")
def many_actions(
    *,
    contexts: _States = 200,
    actions: Annotated[Count, Field(gt=_USUAL_ACTIONS, le=100)] = 40,
    d: Annotated[Count, Field(ge=3, le=1024)] = 128,
    gamma: Discount = 0.5,
    instance: Index = 0,
) -> ExactTask:
    """A linear bandit in which every good action is uncertain, but their average is not.

    An action's chance of reward is its second feature. The logged policy nearly always takes one of
    four poor actions, which show that. Every other action also has d − 2 random features that don't
    matter. They widen each action's own bound, but cancel over contexts in a whole policy's.

    Args:
        contexts: The number of contexts, which are equally likely.
        actions: The number of actions.
        d: The number of features.
        gamma: The discount. An episode has one step, so it changes no value.
        instance: The seed from which the features are drawn.
    """
    rng, usual = stream(instance, "many-actions"), np.arange(actions) < _USUAL_ACTIONS
    success = rng.random((contexts, actions)) * np.where(usual, 0.5, 1.0)
    nuisance = rng.standard_normal((contexts, actions, d - 2)) / np.sqrt(d - 2) * ~usual[:, None]
    features = np.dstack([np.ones_like(success), success, nuisance])
    shares = np.where(usual, (1 - _UNUSUAL_SHARE) / usual.sum(), _UNUSUAL_SHARE / (~usual).sum())
    return _bandit(success, np.full(contexts, 1 / contexts), shares, gamma, features)


@register_task("uneven-contexts")
def uneven_contexts(
    *, contexts: _States = 100, gamma: Discount = 0.5, instance: Index = 0
) -> ExactTask:
    """A bandit in which the same rate of exploration gives ample evidence in one context only.

    The logged policy tries each of two risky actions 8% of the time. In the first context, which
    has half of the episodes, one of them beats the safe action. In the rare ones both are worse,
    but can be lucky. A bound for each pair tells these apart by their counts. One radius for the
    whole policy doesn't, as Li, Ma and Srebro (2022) show of ℓ₂ against ℓ∞ confidence sets.

    https://arxiv.org/abs/2205.10671

    Args:
        contexts: The number of contexts.
        gamma: The discount. An episode has one step, so it changes no value.
        instance: The seed that chooses the better action.
    """
    success = np.tile([_SAFE, _WORSE, _WORSE], (contexts, 1))
    success[0, stream(instance, "uneven-contexts").integers(1, 3)] = _BETTER
    chances = np.append(0.5, np.full(contexts - 1, 0.5 / (contexts - 1)))
    shares = np.array([1 - 2 * _TRIED_SHARE, _TRIED_SHARE, _TRIED_SHARE])
    return _bandit(success, chances, shares, gamma)


def _bandit(
    success: Array, chances: Array, shares: Array, gamma: float, features: Array | None = None
) -> ExactTask:
    """One step from a random context to a last, terminal state. `shares` is the logged policy."""
    contexts, actions = success.shape
    mdp = FiniteMDP(
        transitions=sparse.csr_array(
            np.tile(np.eye(1, contexts + 1, contexts), ((contexts + 1) * actions, 1))
        ),
        success=np.vstack([success, np.zeros(actions)]),
        arrival=np.zeros(contexts + 1),
        initial=np.append(chances, 0.0),
        terminal=np.arange(contexts + 1) == contexts,
    )
    return ExactTask(
        "bandit",
        mdp,
        gamma=gamma,
        max_episode_steps=1,
        default_size=2000,
        features=None if features is None else np.concatenate([features, 0 * features[:1]]),
        logged={"logged": np.tile(shares, (contexts + 1, 1))},
    )
