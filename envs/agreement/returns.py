"""Whether a dataset's returns are on the environment's scale: its rewards and its step limit."""

from dataclasses import replace

import numpy as np

from ..data import episodes
from ..data.dataset import Dataset
from ..simulator import Simulator
from ..streams import stream
from ..types import Array
from .neighbours import NearestNeighbour, Trial

_MIN_FRACTION_EXACT, _MIN_FRACTION_CUT = 0.6, 0.05
_NEARLY_WHOLE, _EPISODES_TRIED = 0.9, 3


def reward_gap(trial: Trial, env: str, shift: float) -> tuple[float, str | None]:
    """What `env` pays for a step beyond the logged reward, where that is known, and any warning.

    There is no warning if the experiment's `shift` makes up for it.
    """
    if not len(gaps := trial.reward_gaps):
        return 0.0, None
    usual = float(f"{np.median(gaps):.4g}")
    for known in sorted((0.0, shift), key=lambda gap: abs(gap - usual)):
        if not trial.rewards_differ(known):
            return known, None
    if np.isclose(gaps, usual, rtol=1e-3, atol=0).mean() >= _MIN_FRACTION_EXACT and usual:
        return usual, (
            f"{env} pays the logged reward {usual:+g} at each step. The behaviour's return counts "
            f"that. For agents to learn from the same rewards, set reward_shift = {usual:g}"
        )
    played, logged = np.mean(trial.steps.rewards), np.mean(trial.steps.rewards - gaps)
    return 0.0, (
        f"from like states and actions, {env} pays other rewards than the dataset holds (a mean of "
        f"{played:.3g} against {logged:.3g}), so the behaviour's score may be wrong. Check the "
        "order of the columns, env_kwargs, and whether the rewards were scaled or shifted"
    )


def about_reward_range(trial: Trial, env: str) -> str | None:
    """For a range that the user has declared."""
    (low, high), paid = trial.data.reward_range, trial.paid[np.isfinite(trial.paid)]
    excess = np.abs(paid - paid.clip(low, high))
    if not (excess > 1e-6 * max(abs(low), abs(high))).any():
        return None
    return f"{env} paid {paid[excess.argmax()]:g}, outside the reward_range of {low:g} to {high:g}"


def about_lengths(data: Dataset, simulator: Simulator) -> str | None:
    limit, whole, env = data.max_episode_steps, data.whole_episodes, simulator.env_id
    assert limit is not None
    lengths = _lengths(data)[whole]
    if (longest := int(lengths.max())) > limit + 1:
        return (
            f"its episodes last up to {longest:,} steps, but the step limit is {limit:,}. The "
            f"behaviour's return counts their first {limit:,}. To score policies for longer, set "
            "max_episode_steps"
        )
    is_cut = ~_has_terminal(data)[whole] & (lengths >= _NEARLY_WHOLE * longest)
    if longest >= _NEARLY_WHOLE * limit or is_cut.mean() < _MIN_FRACTION_CUT:
        return None
    rng = stream(0, "agreement")
    longer = replace(simulator, max_episode_steps=longest + 1, one_at_a_time=True)
    played = longer.play(NearestNeighbour(data, rng), _EPISODES_TRIED, rng)
    if any(len(steps) <= longest and not steps[-1].terminals for steps in played):
        return None  # the environment has a shorter limit of its own
    return (
        f"{is_cut.mean():.0%} of its episodes are cut short within {longest:,} steps, but policies "
        f"get {limit:,} in {env}. To make the behaviour's return comparable, set max_episode_steps"
    )


def as_scored(data: Dataset, gap: float) -> Dataset:
    """With the returns that the environment would give: up to its limit, and `gap` more a step."""
    limit, lengths = data.max_episode_steps, _lengths(data)
    assert limit is not None
    in_time = data.rewards * (episodes.steps(data.episode_ids) < limit)
    cut = np.bincount(data.episode_ids, in_time, data.episodes)
    returns = np.where(lengths > limit, cut, data.episode_returns)
    return replace(data, episode_returns=returns + gap * np.minimum(lengths, limit))


def with_shifted_rewards(data: Dataset, shift: float) -> Dataset:
    """The dataset that agents learn from. Its `episode_returns` stay on the environment's scale."""

    def moved(ends: tuple[float, float]) -> tuple[float, float]:
        return ends[0] + shift, ends[1] + shift

    return replace(
        data,
        rewards=data.rewards + shift,
        reward_range=moved(data.reward_range),
        ongoing_reward_range=data.ongoing_reward_range and moved(data.ongoing_reward_range),
        value_bounds=None,
    )


def _lengths(data: Dataset) -> Array:
    """Each episode's steps, with a last one that was dropped for want of a next observation."""
    lengths = np.bincount(data.episode_ids, minlength=data.episodes)
    is_last = np.append(np.diff(data.episode_ids) != 0, True)
    ended = np.bincount(data.episode_ids, data.terminals & is_last, data.episodes) > 0
    return np.asarray(lengths + (~ended if data.dropped else 0))


def _has_terminal(data: Dataset) -> Array:
    return np.bincount(data.episode_ids, data.terminals, data.episodes) > 0
