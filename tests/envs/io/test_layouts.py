"""Arrays as other tools lay them out, and logs that can be read but deserve a doubt."""

import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from pessibench.algorithms import load_policy, make_agent
from pessibench.envs import InputError, load_dataset

STATES = np.tile(np.arange(5), 10)
LOG = {"observations": STATES, "actions": STATES % 2, "rewards": 1.0 * STATES}
ENDS, CUTS = (STATES == 4) & (np.arange(50) < 30), (STATES == 4) & (np.arange(50) >= 30)
CLEAN = load_dataset(LOG | {"terminals": ENDS, "timeouts": CUTS})
EPISODES = [{k: v[:5] for k, v in LOG.items()} | {"terminated": n < 6} for n in range(10)]


@pytest.mark.parametrize(
    "log",
    [
        LOG | {"terminations": ENDS, "truncations": CUTS},
        LOG | {"dones": ENDS | CUTS, "truncated": CUTS},
        {"obs": STATES, "act": STATES % 2, "rew": STATES, "terminated": ENDS, "truncated": CUTS}
        | {"done": ENDS | CUTS},
        EPISODES,
    ],
)
def test_other_tools_names_give_the_same_dataset(log):
    data = load_dataset(log)
    assert (data.content_hash, data.warnings) == (CLEAN.content_hash, ())


def test_d3rlpys_second_layout_is_read_and_its_count_is_checked(tmp_path):
    with h5py.File(path := tmp_path / "log.h5", "w") as file:
        file["columns"], file["num_episodes"] = list(EPISODES[0]), 10
        for k, episode in enumerate(EPISODES):
            file.update({f"{name}_{k}": values for name, values in episode.items()})
    assert load_dataset(path).content_hash == CLEAN.content_hash
    with h5py.File(path, "a") as file:
        file["num_episodes"][()] = 9
    with pytest.raises(InputError, match="declares 9 episodes, but holds 10"):
        load_dataset(path)


@pytest.mark.parametrize(
    ("log", "declared", "doubt"),
    [
        (LOG | {"terminals": ENDS, "time_up": CUTS}, {}, "'time_up' holds a flag"),
        (LOG | {"terminals": STATES == 4, "observations": 0 * STATES}, {}, "exactly 5 steps"),
        (LOG | {"terminals": ENDS, "next_observations": STATES[::-1]}, {}, "time order"),
        (
            LOG | {"terminals": ENDS, "actions": STATES},
            {"action_space": Box(-1, 1, (1,))},
            "bounds",
        ),
    ],
)
def test_a_doubtful_log_is_warned_of(log, declared, doubt):
    assert doubt in " ".join(load_dataset(log, **declared).warnings)


def test_a_state_that_shows_the_end_needs_no_warning():
    for states in (STATES, np.column_stack([np.ones(50), STATES / 4])):
        assert not load_dataset(LOG | {"terminals": STATES == 4, "observations": states}).warnings


@pytest.mark.parametrize("source", [np.zeros(3), pd.DataFrame(LOG), [1, 2], None])
def test_any_other_object_is_named(source):
    with pytest.raises(InputError, match=f"this is a {type(source).__name__}"):
        load_dataset(source)


@pytest.mark.parametrize(
    ("space", "best"),
    [
        (Discrete(3, start=-1), -1),
        (MultiDiscrete([3, 2], start=[1, 0]), [3, 0]),
        (MultiBinary(2), [0, 1]),
    ],
)
def test_a_policy_acts_in_the_declared_actions(space, best, tmp_path):
    space.seed(0)
    actions = np.array([space.sample() for _ in range(200)])
    rewards = (actions == best).reshape(200, -1).all(axis=1)
    log = {"observations": [0] * 200, "actions": actions, "rewards": rewards, "done": [1] * 200}
    make_agent("pevi").fit(load_dataset(log, action_space=space)).save(tmp_path / "policy")
    policy = load_policy(tmp_path / "policy")
    assert policy.act([0]).tolist() == [best]
    assert policy.action_values([0], [best]) == policy.q_values([0]).max()
    with pytest.raises(InputError, match="is not in"):
        load_dataset(log | {"actions": actions + 1}, action_space=space)
