"""The actor that BCP, PACLE and CPPO share: π ← π exp(η f), for a pessimistic critic f of π."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from ..envs.policy import Mixture, Policy
from ..envs.spaces import count
from ..envs.types import Array, Count
from .agent import Agent, Run
from .linear.features import Features, LinearScores
from .policies import Clipped, Scores, SoftmaxPolicy
from .scales import reward_unit

_GROW, _SHRINK = 1.3, 0.5
_LOGIT_STEP = 0.3  # the mean, over states, of the largest change between two actions' logits


@dataclass(frozen=True)
class Critic:
    """f = prior + φᵀθ."""

    theta: Array
    start_value: float  # f(s₀, π)
    objective: float  # what the critic minimised, and the actor climbs


#: From π, as probabilities at some states, to its critic.
CriticOracle = Callable[[Array], Critic]


class MirrorDescent(Agent):
    """An agent whose softmax policy takes mirror-descent steps on a pessimistic critic."""

    #: The number of policies that are tried, each with a critic of its own.
    steps: Count = 100
    #: How the step size η is set: by backtracking, as in the theory of Xie et al. (2021), or
    #: "normalised", so that every step moves the logits equally far.
    step_rule: Literal["backtracking", "theory", "normalised"] = "backtracking"
    #: Whether to return the uniform mixture of all the policies, as the theory does, or the last.
    mixture: bool = False
    #: Whether the policy is scored by sampling its actions, or by its likeliest ones.
    scored: Literal["sampled", "greedy"] = "sampled"

    def first_logits(self, run: Run, features: Features) -> Array:
        """The weights of the first policy's logits. Zeros make it uniform."""
        return np.zeros(features.size)

    def climb(
        self,
        run: Run,
        features: Features,
        table: Callable[[Array], Array],
        critic_of: CriticOracle,
        metrics: Mapping[str, float],
        *,
        prior: float,
        clipped: bool = False,
    ) -> Policy | Mixture:
        """Run mirror descent, and return its last policy or the mixture of them all.

        Args:
            run: The run, to which progress is reported.
            features: The features in which both logits and critics are linear.
            table: From θ to φᵀθ, at the states where `critic_of` needs the policy.
            critic_of: From the policy's probabilities at those states to its pessimistic critic.
            metrics: What to report besides the critic's objective.
            prior: The constant in each critic.
            clipped: Whether a critic's values are clipped to the value range.
        """
        space, iterates = run.data.observation_space, list[Policy]()
        for step, logits, critic in self._ascend(run, features, table, critic_of):
            q: Scores = LinearScores(features, critic.theta, prior)
            q = Clipped(q, *run.data.value_range(run.gamma)) if clipped else q
            policy = SoftmaxPolicy(space, LinearScores(features, logits), q)
            policy.sampled, policy.value_estimate = self.scored == "sampled", critic.start_value
            iterates.append(policy)
            # Steps 1, 2, 4, …, as most of the gain comes early.
            if run.callback and (step.bit_count() == 1 or step == self.steps):
                so_far = Mixture(iterates) if self.mixture else iterates[-1]
                run.report(step, so_far, objective=critic.objective, **metrics)
        return Mixture(iterates) if self.mixture else iterates[-1]

    def _ascend(
        self, run: Run, features: Features, table: Callable[[Array], Array], critic_of: CriticOracle
    ) -> Iterator[tuple[int, Array, Critic]]:
        """π₁, π₂, … as the weights of their logits. A step that is refused repeats its policy."""
        high = run.data.value_range(run.gamma)[1]

        def merit(critic: Critic) -> float:
            """The objective, less any excess over V_max, which only a singular fit can give."""
            return critic.objective - 2 * max(critic.objective - high, 0.0)

        logits = self.first_logits(run, features)
        critic = critic_of(softmax(table(logits), axis=1))
        yield 1, logits, critic
        if self.step_rule == "theory":
            value_width = reward_unit(run.data) / (1 - run.gamma)
            eta = math.sqrt(math.log(count(run.data.action_space)) / (2 * self.steps)) / value_width
        else:
            eta = 1 / max(float(np.ptp(table(critic.theta), axis=1).max()), 1e-12)
        for step in range(2, self.steps + 1):
            if self.step_rule == "normalised":
                eta = _LOGIT_STEP / max(float(np.ptp(table(critic.theta), axis=1).mean()), 1e-12)
            proposal = logits + eta * critic.theta
            verdict = critic_of(softmax(table(proposal), axis=1))
            accepted = True
            if self.step_rule == "backtracking":
                accepted = merit(verdict) >= merit(critic)
                eta = min(eta * (_GROW if accepted else _SHRINK), 1e100)
            if accepted:
                logits, critic = proposal, verdict
            yield step, logits, critic
