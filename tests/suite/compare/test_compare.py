"""`pessibench compare`, and the policy that it saves."""

import re
from pathlib import Path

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
    assert (status, "improves on the behaviour" in out, "are estimates" in out) == (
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
    with pytest.warns(UserWarning, match="1 of 2 rows are unlike any in the log"):
        policy.decide({"sky": ["sun", "snow"]})
    page = Path("out/comparison.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt;none" in page, "<b>none" in page, "sky is " in page) == (
        True,
        False,
        True,
    )
    log.assign(reward=rng.integers(2, size=400)).to_csv("log.csv", index=False)
    assert "This log can't show that the chosen policy is any better" in call(*options)[1]


def test_long_episodes_of_vectors_get_a_policy_but_no_bound(call, tmp_path):
    task = make_task("cartpole", episodes=3)
    write_d4rl(tmp_path / "log.hdf5", task.dataset(size=4000, behavior="expert-broad"), "")
    options = ("--agents", "pevi", "--env", "CartPole-v1", "--max-episode-steps", "100")
    status, out, _ = call("compare", "log.hdf5", *QUICK, *options)
    assert (status, "No 95% bound can be given" in out) == (0, True)
    assert pd.read_csv("out/comparison.csv")["lower_bound"].iloc[[-1]].isna().all()
    assert pd.read_csv("out/comparison.csv")["true_return"].iloc[-1] > 95
    assert task.evaluate(load_policy("out/policy.safetensors")).episode_return > 200


def test_a_table_of_vectors_with_propensities_masks_and_a_rule(call):
    rng = np.random.default_rng(0)
    x, may_call = rng.uniform(-1, 1, 3000).round(3), rng.random(3000) < 0.5
    taken = rng.integers(2 + may_call)
    log = pd.DataFrame({"episode": np.arange(3000) // 2, "x": x, "p": 1 / (2 + may_call)}).assign(
        action=np.array(["wait", "send", "call"])[taken],
        options=np.where(may_call, "wait|send|call", "wait|send"),
        reward=np.choose(taken, [0, x, 2]),
        mine=np.where(x > 0, "send", "wait"),
    )
    log.to_csv("log.csv", index=False)
    columns = ("--propensity", "p", "--allowed", "options", "--candidate", "mine", "--gamma", "1")
    status, out, _ = call("compare", "log.csv", *QUICK, *columns)
    assert (status, "improves on the behaviour" in out) == (0, True), out
    table = pd.read_csv("out/comparison.csv").set_index("policy")
    assert table["estimate"]["tested rule: mine"] == pytest.approx(2 * 0.25, abs=0.15)
    assert (
        table["lower_bound"].iloc[-1] < 2 * (0.5 * 2 + 0.5 * 0.25) < table["ci_high"].iloc[-1] + 0.1
    )
    policy = load_policy("out/policy.safetensors")
    rows = {"x": [0.7, -0.7, 0.7, 0.7], "options": ["wait|send", "wait|send", "call|wait", "wait"]}
    with pytest.warns(UserWarning, match="2 of 4 rows"):  # the log lacks the last two masks
        assert policy.decide(rows).tolist() == ["send", "wait", "call", "wait"]
    far = {"x": [0.0, 5.0], "options": ["wait|send"] * 2}
    assert policy.unfamiliar(far).tolist() == [False, True]


def test_a_rule_that_the_log_seldom_follows_is_told_why_it_has_no_bound(call):
    rng = np.random.default_rng(0)
    is_rare = rng.random(2000) < 0.05
    log = pd.DataFrame({"episode": range(2000), "x": rng.normal(size=2000), "mine": "rare"})
    log.assign(
        action=np.where(is_rare, "rare", "usual"),
        p=np.where(is_rare, 0.05, 0.95),
        reward=rng.normal(1 - is_rare, 0.1),
    ).to_csv("log.csv", index=False)
    out = call("compare", "log.csv", *QUICK, "--propensity", "p", "--candidate", "mine")[1]
    assert "no bound on mine, because the held-out rows count as only" in " ".join(out.split())


def test_the_saved_policy_keeps_to_the_actions_that_each_state_logged(call):
    rng = np.random.default_rng(1)
    states = rng.integers(30, size=900)
    log = {
        "episode": range(900),
        "state": states,
        "action": (states + rng.integers(2, size=900)) % 4,
    }
    pd.DataFrame(log).assign(reward=-1 - states / 3, done=1).to_csv("log.csv", index=False)
    assert call("compare", "log.csv", *QUICK)[0] == 0
    every = np.arange(30)
    assert ((load_policy("out/policy.safetensors").decide(every) - every) % 4 < 2).all()


def test_switches_are_decided_as_switches_and_inspect_reads_the_table(call):
    fan, pump = np.random.default_rng(0).integers(2, size=(2, 200))
    log = {"episode": range(200), "room": "hall", "fan": fan, "pump": pump, "reward": fan - pump}
    pd.DataFrame(log).to_csv("log.csv", index=False)
    assert call("compare", "log.csv", *QUICK, "--action", "fan,pump")[0] == 0
    assert load_policy("out/policy.safetensors").decide({"room": ["hall"]}).tolist() == [[1, 0]]
    assert "Discrete(4)" in call("inspect", "log.csv", "--action", "fan,pump")[1]


def test_a_copy_of_a_continuous_policy_acts_in_its_units():
    data = make_task("pendulum").dataset(size=1000)
    policy = make_agent("bc", steps=200).fit(data)
    wanted, copied = (p.act(data.observations) for p in (policy, distil(policy, data, 0)))
    assert np.abs(copied - wanted).mean() < 0.03 * wanted.std()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--agents td3bc", "td3bc needs Box actions"),
        ("--gamma 1", "--gamma must be"),
        ("--env CartPole-v1", "observes 4 numbers"),
        ("--out log.csv/out", "can't write in"),
        ("--candidate reward", "is no action of the log's|different actions"),
        ("--reward pay", "no column 'pay'"),
        ("--episode done", "it takes 3 episodes"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(call, options, cause):
    data = make_task("random-mdp").dataset(size=200)
    write_csv(data, state=data.observations)
    status, _, err = call("compare", "log.csv", *QUICK, "--features", "state", *options.split())
    assert (status, bool(re.search(cause, err)), "trained" in err) == (2, True, False), err


def test_a_file_that_is_no_policy_or_a_later_one_is_refused(tmp_path):
    (tmp_path / "text").write_text("hello")
    with pytest.raises(InputError, match="not a policy that pessibench saved"):
        load_policy(tmp_path / "text")
    save_file({"x": np.zeros(1)}, tmp_path / "later", {"format_version": "99"})
    with pytest.raises(InputError, match="newer pessibench"):
        load_policy(tmp_path / "later")
