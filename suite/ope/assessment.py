"""A policy's estimated value, and whether anything about it may be called a 95% bound."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gymnasium.spaces import Discrete

from ...envs.data.dataset import Dataset
from ...envs.data.episodes import steps
from ...envs.policy import Policy, TablePolicy, scored_probs
from ...envs.spaces import count, kind_of
from ...envs.types import Array
from .doubly_robust import Terms, WeightedEvaluator
from .fqe import Estimate, Evaluator
from .horizon import (
    MOST_STEPS,
    all_end,
    all_end_soon,
    last_rows,
    longest_episode,
    time_limit,
    typical_value,
    value_limits,
)
from .regions import returns_to_go

FEWEST_EPISODES, FEWEST_EFFECTIVE_ROWS = 30, 100
NEARLY_ONE = 1 - 1e-9  # counted models need a discount
_NEGLIGIBLE_TAIL = 0.05
#: A check fails past this many standard errors, plus this share of what is checked.
_CHECK_ERRORS, _CHECK_SHARE = 3.0, 0.05


@dataclass(frozen=True, kw_only=True)
class Assessment(Estimate):
    """`value` is the counted model's on a finite task, and elsewhere the doubly robust one."""

    direct: float = math.nan
    importance_weighted: float = math.nan
    doubly_robust: float = math.nan
    effective_rows: float = math.nan
    unsupported: float = math.nan
    #: Its value less the behaviour's on the same episodes, in which their differences cancel.
    gain: Estimate | None = None
    #: Why `lower_bound` is only a cautious guess, and what would mend that. Empty if it is a bound.
    caveat: str = ""


@dataclass(frozen=True)
class Check:
    """The model's value for the logged actions, beside what those same episodes earned."""

    modelled: float
    earned: Estimate

    @property
    def passes(self) -> bool:
        room = _CHECK_ERRORS * self.earned.standard_error + _CHECK_SHARE * abs(self.earned.value)
        return abs(self.modelled - self.earned.value) <= room + 1e-9


class Assessor:
    """Assesses policies on `held_out` episodes. Those in `known` only help to fit a value model."""

    def __init__(self, held_out: Dataset, known: Dataset | None, gamma: float, seed: int) -> None:
        self._data, self._gamma = held_out, gamma
        self.weighted = WeightedEvaluator(held_out, known, gamma, seed)
        is_finite = kind_of(held_out.observation_space, held_out.action_space) == "finite"
        self._counted = _CountedModel(held_out, gamma) if is_finite else None

    def assess(self, policy: Policy) -> Assessment:
        terms, (low, high) = self.weighted.terms(policy), value_limits(self._data, self._gamma)
        robust, direct = _mean_of(terms.doubly_robust), float(terms.direct.mean())
        gain = None
        if self._counted:
            found = self._counted.estimate(policy)
        else:
            # Where the model and its correction disagree, the lower is believed.
            unseen = terms.unsupported * max(self.weighted.prior - low, 0.0)
            floor = float(np.clip(min(robust.value, direct) - unseen, low, high))
            found = Estimate(float(np.clip(robust.value, low, high)), floor, robust.standard_error)
            if self.check:
                gain = _mean_of(terms.doubly_robust - logged_returns(self._data, self._gamma))
                gain = replace(gain, floor=min(gain.value, direct - self.check.modelled) - unseen)
        return Assessment(
            *(found.value, found.floor, found.standard_error),
            direct=direct,
            importance_weighted=float(terms.importance_weighted.mean()),
            doubly_robust=robust.value,
            effective_rows=terms.effective_rows,
            unsupported=terms.unsupported,
            gain=gain,
            caveat=self._caveat or ("" if self._counted else self._caveat_of_weights(terms)),
        )

    @cached_property
    def check(self) -> Check | None:
        """None if the episodes are cut too short to show what the behaviour earns."""
        if (earned := logged_value(self._data, self._gamma)) is None:
            return None
        if self._counted:
            return Check(self._counted.behavior().value, earned)
        return Check(float(self.weighted.behavior_values().mean()), earned)

    @cached_property
    def _caveat(self) -> str:
        data = self._data
        if data.episodes < FEWEST_EPISODES:
            return (
                f"only {data.episodes} episodes are held out, and a bound takes {FEWEST_EPISODES}. "
                "A log of more episodes is needed"
            )
        if self.check and not self.check.passes:
            return (
                f"the model values the logged actions at {self.check.modelled:.4g}, but they "
                f"earned {self.check.earned.value:.4g}. The features probably lack something "
                "that bears on what follows"
            )
        if self._counted:
            return ""
        remedy = "Features that are a few categories would give one"
        if not isinstance(data.action_space, Discrete):
            return (
                "with continuous actions nothing corrects the value model's error. A few discrete "
                "actions, logged with their probabilities, would give one"
            )
        if longest_episode(data) > MOST_STEPS:
            return (
                "the value model's error builds up over long episodes. "
                f"{remedy}, as would logged probabilities on episodes that end within "
                f"{MOST_STEPS} steps"
            )
        if not all_end_soon(data):
            return (
                "some episodes are cut short or have a gap, so their returns can't correct the "
                f"value model's error. {remedy}, as would logged probabilities on whole episodes"
            )
        if data.propensities is None:
            return (
                "the behaviour had to be fitted, so nothing certain corrects the value model's "
                f"error. {remedy}, as would each logged action's probability (--propensity)"
            )
        return ""

    def _caveat_of_weights(self, terms: Terms) -> str:
        if terms.effective_rows < FEWEST_EFFECTIVE_ROWS:
            return (
                f"the held-out rows count as only {terms.effective_rows:.0f} for this policy, and "
                f"a bound takes {FEWEST_EFFECTIVE_ROWS}. A log that takes its actions more often "
                "is needed"
            )
        weight, chances = _mean_of(terms.weight), self._data.propensities
        assert chances is not None
        # 1/p averages the number of actions that could have been taken, or fewer.
        inverse, actions = _mean_of(1 / chances), count(self._data.action_space)
        too_small = inverse.value > (1 + _CHECK_SHARE) * actions + 3 * inverse.standard_error
        too_large = weight.value + _CHECK_ERRORS * weight.standard_error < 0.8 * terms.length
        if too_small or too_large:
            return (
                "the importance weights don't add up as they must. Either the propensities are not "
                "those of the logged actions, or the log never takes some of this policy's"
            )
        return ""


def behavior_value(data: Dataset, gamma: float, seed: int) -> Assessment:
    """The value of the policy that made the log: what it earned, or else a model's estimate."""
    earned, caveat = logged_value(data, gamma), ""
    if kind_of(data.observation_space, data.action_space) == "finite" and not all_end(data):
        earned = _CountedModel(data, gamma).behavior()
    elif earned is None:
        earned = _mean_of(WeightedEvaluator(data, None, gamma, seed).behavior_values())
        caveat = "its episodes are cut short"
    caveat = caveat or "it has too few episodes" * (data.episodes < FEWEST_EPISODES)
    return Assessment(earned.value, earned.floor, earned.standard_error, caveat=caveat)


def logged_value(data: Dataset, gamma: float) -> Estimate | None:
    """The episodes' mean discounted return, if little of that lies past where they were cut."""
    is_whole = _tails(data, gamma).mean() <= _NEGLIGIBLE_TAIL
    return _mean_of(logged_returns(data, gamma)) if is_whole else None


def logged_returns(data: Dataset, gamma: float) -> Array:
    """Each episode's discounted return, with a typical value for what follows a cut."""
    logged = returns_to_go(data, gamma)[steps(data.episode_ids) == 0]
    return np.asarray(logged + _tails(data, gamma) * typical_value(data, gamma))


def _tails(data: Dataset, gamma: float) -> Array:
    last = last_rows(data)
    return np.asarray(gamma ** (steps(data.episode_ids)[last] + 1) * ~data.terminals[last])


class _CountedModel:
    """Fitted Q-evaluation on a table, whose states include the step if a time limit ends them."""

    def __init__(self, data: Dataset, gamma: float) -> None:
        self._actions, self._states = data.action_space, np.arange(count(data.observation_space))
        limit = time_limit(data)
        data = replace(data, features=None, value_bounds=value_limits(data, gamma))
        if limit:
            place = steps(data.episode_ids)
            here, onward = data.observations * limit + place, data.next_observations * limit + place
            pairs = here, onward + ~data.terminals, data.initial_observations * limit
            known = np.unique(np.concatenate(pairs))
            here, onward, starts = (np.searchsorted(known, own) for own in pairs)
            data = replace(data, observations=here, next_observations=onward)
            data = replace(
                data, initial_observations=starts, observation_space=Discrete(len(known))
            )
            self._states = known // limit
        self._evaluator = Evaluator(data, min(gamma, NEARLY_ONE), 0)

    def estimate(self, policy: Policy) -> Estimate:
        table = scored_probs(policy, self._states, count(self._actions))
        return self._evaluator.estimate(TablePolicy(table))

    def behavior(self) -> Estimate:
        return self._evaluator.behavior()


def _mean_of(terms: Array) -> Estimate:
    mean = float(terms.mean())
    error = float(terms.std(ddof=1) / math.sqrt(len(terms))) if len(terms) > 1 else 0.0
    return Estimate(mean, mean, error)
