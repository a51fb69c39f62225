"""`pessibench compare`, and the policy that it saves."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from pessibench.algorithms import load_policy, make_agent
from pessibench.algorithms.distillation import distil
from pessibench.envs import InputError, make_task
from pessibench.envs.io.writers import write_d4rl

QUICK = ("--workers", "0", "--agents", "pevi,fqi", "--out", "out")


def write_csv(data, **columns):
    named = {"episode": data.episode_ids, "action": data.actions, "reward": data.rewards}
    pd.DataFrame(named | {"done": data.terminals} | columns).to_csv("log.csv", index=False)


def test_a_table_of_a_known_task_is_ranked_beside_the_truth(call):
    task = make_task("random-mdp")
    data = task.dataset(size=60_000)
    write_csv(data, state=data.observations)
    status, out, _ = call("compare", "log.csv", *QUICK, "--gamma", "0.95", "--env", "random-mdp")
    assert (status, "It improves on the behaviour" in out, "are estimates" in out) == (
        0,
        True,
        True,
    )
    table = pd.read_csv("out/comparison.csv")
    assert table["episodes"].tolist() == ["selection", "selection", "all", "test"]
    saved = table.iloc[-1]
    truth = task.evaluate(load_policy("out/policy.safetensors")).true_value
    assert saved["lower_bound"] < truth == pytest.approx(saved["true_value"], abs=1e-4)


def test_labels_come_back_and_no_gain_is_said_plainly(call):
    rng = np.random.default_rng(0)
    sky, coat = rng.choice(["rain", "sun"], 400), rng.choice(["=coat", "<b>none</b>"], 400)
    log = pd.DataFrame({"day": range(400), "Sky": sky, "wear": coat})
    options = ("compare", "log.csv", *QUICK, "--episode", "day", "--action", "wear")
    log.assign(reward=1 * ((sky == "rain") == (coat == "=coat"))).to_csv("log.csv", index=False)
    assert call(*options)[0] == 0
    policy = load_policy("out/policy.safetensors")
    assert policy.decide({"Sky": ["sun", "rain"]}).tolist() == ["<b>none</b>", "=coat"]
    assert policy.probs({"sky": ["snow"]})[0] == pytest.approx([0.5, 0.5], abs=0.1)
    log.assign(reward=rng.integers(2, size=400)).to_csv("log.csv", index=False)
    assert "This log can't show that the chosen policy is any better" in call(*options)[1]


def test_a_file_of_vectors_is_saved_with_its_scaling(call, tmp_path):
    task = make_task("cartpole", episodes=3)
    write_d4rl(tmp_path / "log.hdf5", task.dataset(size=4000, behavior="expert-broad"), "")
    options = ("--agents", "pevi", "--env", "CartPole-v1", "--max-episode-steps", "100")
    status, out, _ = call("compare", "log.hdf5", *QUICK, *options)
    assert (status, "network that copies pevi" in out) == (0, True)
    assert pd.read_csv("out/comparison.csv")["true_return"].iloc[-1] > 95
    assert task.evaluate(load_policy("out/policy.safetensors")).episode_return > 200


def test_a_copy_of_a_continuous_policy_acts_in_its_units():
    data = make_task("pendulum").dataset(size=1000)
    policy = make_agent("bc", steps=200).fit(data)
    wanted, copied = (p.act(data.observations) for p in (policy, distil(policy, data, 0)))
    assert np.abs(copied - wanted).mean() < 0.03 * wanted.std()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--agents iql", "iql needs Box actions"),
        ("--gamma 1", "--gamma must be"),
        ("--env CartPole-v1", "observes 4 numbers"),
        ("--reward pay", "no column 'pay'"),
        ("--episode done", "it takes 3 episodes"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(call, options, cause):
    data = make_task("random-mdp").dataset(size=200)
    write_csv(data, state=data.observations)
    status, _, err = call("compare", "log.csv", *QUICK, "--features", "state", *options.split())
    assert (status, cause in err) == (2, True), err


def test_a_file_that_is_no_policy_or_a_later_one_is_refused(tmp_path):
    (tmp_path / "text").write_text("hello")
    with pytest.raises(InputError, match="not a policy that pessibench saved"):
        load_policy(tmp_path / "text")
    save_file({"x": np.zeros(1)}, tmp_path / "later", {"format_version": "99"})
    with pytest.raises(InputError, match="newer pessibench"):
        load_policy(tmp_path / "later")
