"""A-Crab.

Shapes: K critics, M members of a stack, B transitions, and D dimensions of an action.
"""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from scipy.optimize import linprog
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.policy import Policy
from ....envs.types import Array, Positive
from ...agent import Pessimism
from ...hyperparameters import Default, Symbol
from ...method import Method, implemented_by
from ...neural.learners.adversarial import (
    AdversarialActorCritic,
    AdversarialAgent,
    AdversarialState,
    lagged_td_targets,
    policy_actions,
    surrogate_error,
    values_and_td_targets,
)
from ...neural.modules.losses import assert_shapes
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...registry import register
from ...run import Run
from ...scoring import StochasticAgent
from ...solvers.empirical_mdp import EmpiricalMDP, TransitionCounts, estimated_behavior
from ...solvers.tabular_agent import TabularAgent, table_policy

_BETA = 2.0  # the paper's
_MAX_WEIGHT = Field(
    description="The upper bound on the importance weight w. A smaller C is more pessimistic, and "
    "keeps the policy closer to the behaviour policy."
)


class TabularACrab(StochasticAgent, TabularAgent):
    """A-Crab's game on a tabular task, solved exactly as one linear program.

    Let μ be the dataset's distribution over state-action pairs. The game's dual is a program over
    occupancy measures z of the empirical MDP, which `best_ratios` solves:

        max over z, c₋, c₊ ≥ 0 of  ⟨z, r⟩  subject to  1 − c₋ ≤ z/μ ≤ 1 + c₊,  c₋ + c₊ ≤ βC

    z also satisfies the Bellman flow equations, with the source term for which μ satisfies them.
    Because f lies in [V_min, V_max], those equations are soft: a unit of flow can be added at a
    state for a cost of V_max, or removed for a reward of V_min. The policy is proportional to z.

    The agent accepts at most 1,000 states.

    Departures from the paper:
        - It solves the max-min problem, in which the actor maximises the critic's whole objective,
          including the Bellman error. The solution is exact, and needs no no-regret actor.
    """

    max_states = 1000

    max_weight: Annotated[Positive, Symbol("C"), _MAX_WEIGHT] = 3.0

    def train(self, run: Run) -> Policy:
        transitions = TransitionCounts.of(run.data, run.gamma)
        counts, value_range = transitions.pair_counts, run.data.value_range(run.gamma)
        mdp = transitions.maximum_likelihood(value_range[0])
        beta_c = _BETA * self.max_weight
        # At a state with no occupancy any action is optimal, and 1e-9 selects the behaviour policy.
        ratios = best_ratios(mdp, counts, beta_c, value_range).round(6) + 1e-9
        probs = estimated_behavior(counts * ratios + 1e-30 * np.equal(mdp.mask_penalty, 0))
        q, _ = mdp.evaluate(probs)
        return table_policy(run, mdp, probs, q, sampled=self.is_sampled(run.data))


class NeuralACrab(AdversarialAgent):
    """A-Crab's game, played by gradient descent.

    As in the authors' code, the maximum over w is taken in closed form, and is averaged with a
    squared error. With δ₊ and δ₋ the positive and negative parts of δ, each critic minimises

        E[f(s, π) − f(s, a)] + (β/2) (C max(E δ₊, E δ₋) + E δ²)

    `a_crab_error` computes the second term. As in ATAC, it is a mixture over two TD errors δ, one
    with a target network and one without, and the actor has SAC's entropy term.
    """

    max_weight: Annotated[
        Positive | None, Symbol("C"), _MAX_WEIGHT, Default(finite=1.0, vectors=1.0, control=0.3)
    ] = None

    def learner(self, data: Dataset) -> Learner[Any]:
        return ACrabLearner()


def best_ratios(
    mdp: EmpiricalMDP, counts: Array, beta_c: float, value_range: tuple[float, float]
) -> Array:
    """The ratios z/μ (S, A) that solve the linear program of `TabularACrab`."""
    (states, actions), seen, span = (
        counts.shape,
        np.flatnonzero(counts),
        value_range[1] - value_range[0] or 1.0,
    )
    mu, eye = counts.flat[seen] / counts.max(), sparse.eye_array(states, format="csr")
    outflow = eye[seen // actions] - mdp.gamma * mdp.transitions[seen]
    rewards = (mdp.mean_rewards.flat[seen] - value_range[0] * outflow.sum(axis=1)) / span
    balance, identity, ones = outflow.T * mu, sparse.eye_array(len(seen)), np.ones((len(seen), 1))
    # The unknowns are z/μ − 1, the added occupancy, and b. The rest of βC goes to a.
    constraints: Any = [[balance, -eye, None], [identity, None, -ones], [-identity, None, ones]]
    solution = linprog(
        np.concatenate([-rewards * mu, np.ones(states), [0]]),
        A_ub=sparse.block_array(constraints),
        b_ub=np.append(np.zeros(states + len(seen)), np.full(len(seen), beta_c)),
        bounds=[(-1, None)] * len(seen) + [(0, None)] * states + [(0, beta_c)],
    )
    if solution.x is None:
        raise ArithmeticError(f"a-crab's linear program failed: {solution.message}")
    ratios = np.zeros_like(counts)
    ratios.flat[seen] = (1 + solution.x[: len(seen)]).clip(min=0)
    return ratios


def weighted_error(delta: Tensor) -> Tensor:
    """max over 0 ≤ w ≤ 1 of |E[w δ]|, which is max(E δ₊, E δ₋). It reduces the last axis."""
    return torch.maximum(delta.relu().mean(dim=-1), (-delta).relu().mean(dim=-1))


def a_crab_error(
    f_data: Tensor, y: Tensor, y_lagged: Tensor, max_weight: Tensor, w: Tensor
) -> Tensor:
    """(β/2) (C max(E δ₊, E δ₋) + E δ²) at β = 2, mixed over both TD targets. Shape (K, M)."""
    assert_shapes("KMB, KMB, MB, M, M", f_data, y, y_lagged, max_weight, w)
    average = w * weighted_error(f_data - y) + (1 - w) * weighted_error(f_data - y_lagged)
    return max_weight * average + _BETA / 2 * surrogate_error(f_data, y, y_lagged, w)


class ACrabLearner(AdversarialActorCritic):
    """The training step of `NeuralACrab`."""

    def critic_loss(
        self, state: AdversarialState, batch: Batch, settings: Settings
    ) -> tuple[AdversarialState, Tensor]:
        f_data, y, next_actions = values_and_td_targets(state, batch)
        y_lagged = lagged_td_targets(state, batch, next_actions)
        loss = a_crab_error(f_data, y, y_lagged, settings.max_weight, settings.residual_weight)
        if settings.phase != "warm":
            states = batch.observations
            f_pi = state.critics.module(states, policy_actions(state, states, batch, 0))
            loss = loss + (f_pi - f_data).mean(dim=-1)
        return state, loss.sum(dim=0) / _BETA


@register("a-crab")
@implemented_by(TabularACrab, NeuralACrab)
class ACrab(Method):
    """Actor-critic regularised by average Bellman error (Zhu et al. 2023).

    A-Crab is ATAC with an importance-weighted average Bellman error in place of the squared one:

        max over π of  E[f(s, π) − f(s, a)]
        where f minimises  E[f(s, π) − f(s, a)] + β max over 0 ≤ w ≤ C of |E[w δ]|
        δ = f(s, a) − r − γ f(s′, π)

    Here f is the critic, f(s, π) is its mean over π(s), w is an importance weight, and β = 2.

    References:
        Zhu, Rashidinejad and Jiao (2023). Importance Weighted Actor-Critic for Optimal Conservative
        Offline Reinforcement Learning. https://arxiv.org/abs/2301.12714
    """

    paper = "Zhu, Rashidinejad and Jiao 2023"
    pessimism_kind = "value penalty"
    pessimism = Pessimism(
        "max_weight",
        (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1),
        control=Pessimism("max_weight", (30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)),
    )
