"""`pessibench compare`, and the policy that it saves."""

import html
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
from pessibench.suite.storage.output_folder import writing_to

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
    assert table["episodes"].value_counts().to_dict() == {"selection": 4, "all": 1, "test": 1}
    saved = table.iloc[-1]
    truth = task.evaluate(load_policy("out/policy.safetensors")).true_value
    assert saved["lower_bound"] < truth == pytest.approx(saved["true_value"], abs=1e-4)


@pytest.mark.slow
def test_without_a_bound_auto_is_chosen_and_not_the_highest_noisy_estimate(call):
    for seed in range(3):
        data = make_task("random-mdp", instance=3000).dataset(
            size=1500, behavior="soft-70", seed=seed
        )
        write_csv(data, state=data.observations)
        agents = ("--agents", "auto,pevi,bcq,mbs,spibb,fqi")
        assert call("compare", "log.csv", *QUICK, *agents, "--gamma", "0.95")[1].startswith("Keep")
        assert pd.read_csv("out/comparison.csv").iloc[-1, 0] == "saved: auto"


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
    first_line = (
        "Keep the current behaviour policy. The data doesn't show that the chosen policy is "
        "better.\n"
    )
    assert call(*options)[1].startswith(first_line)
    assert Path("out/summary.txt").read_text("utf-8").startswith(first_line)
    assert "<h1>Don&#39;t deploy a new policy yet." in Path("out/comparison.html").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    "labels",
    [["007", "7"], ["TRUE", "False"], ["9007199254740993", "9007199254740995"], ["01.5", "2"]],
)
def test_labels_come_back_as_they_were_written(call, labels):
    kind, taken = np.random.default_rng(0).integers(2, size=(2, 300))
    log = {"bin": np.array(["x", "y"])[kind], "action": np.array(labels)[taken]}
    pd.DataFrame(log | {"reward": 1 * (kind == taken)}).to_csv("log.csv", index=False)
    assert call("compare", "log.csv", *QUICK, "--action-kind", "discrete")[0] == 0
    assert load_policy("out/policy.safetensors").decide({"bin": ["x", "y"]}).tolist() == labels


def test_an_a_b_test_needs_only_its_two_columns(call):
    rng = np.random.default_rng(0)
    arm = rng.choice(["old", "new"], 1000)
    bought = rng.random(1000) < np.where(arm == "new", 0.5, 0.3)
    pd.DataFrame({"Arm": arm, "Bought": bought}).to_csv("log.csv", index=False, sep=";")
    status, out, _ = call("compare", "log.csv", *QUICK, "--action", "arm", "--reward", "bought")
    assert (status, out.startswith('The policy "always new" improves on')) == (0, True)
    assert "no reward can be under 0 or over 1" in out
    page = html.unescape(Path("out/comparison.html").read_text("utf-8"))
    bound = out.split("at least ")[1].split()[0]
    assert (
        '<h1>Deploy the policy "always new". <span>It raises the mean "bought" per decision by at '
        f"least {bound} (95% confidence)"
    ) in page
    assert ("--reward-range" in out, "--reward-range" in page) == (True, False)
    assert load_policy("out/policy.safetensors").decide({"id": [1, 2]}).tolist() == ["new"] * 2


def test_one_hot_actions_in_a_file_of_arrays_come_back_one_hot(call):
    states, taken = np.random.default_rng(0).integers(3, size=(2, 600))
    log = {"obs": states, "actions": np.eye(3)[taken], "rewards": 1 * (states == taken)}
    np.savez("log.npz", **log, dones=np.ones(600))
    options = "--action-kind", "discrete", "--propensity", "1/3"
    assert "improves on" in call("compare", "log.npz", *QUICK, *options)[1]
    assert load_policy("out/policy.safetensors").decide([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_the_page_draws_everything_within_its_axis_and_accounts_for_every_change(call):
    data = make_task("random-mdp").dataset(size=20_000)
    write_csv(data, state=data.observations)
    call("compare", "log.csv", *QUICK, "--gamma", "0.95")
    page, saved = (
        Path("out/comparison.html").read_text("utf-8"),
        pd.read_csv("out/comparison.csv").iloc[-1],
    )
    figure = page[page.index("<figure>") : page.index("</figure>")]
    ticks = re.findall(r'<small style="left: ([\d.]+)%">([^<]+)', figure)
    places, values = np.array(ticks, dtype=float).T
    for tag, value in (("s", 0), ("b", saved["gain"]), ("u", saved["least_gain"])):
        place = float(re.search(rf"<{tag} [^>]*left: ([\d.]+)%", figure)[1])
        assert np.interp(place, places, values) == pytest.approx(value, abs=0.01)
    assert "total reward per episode (discounted by 0.95)" in figure
    assert all(0 <= float(x) <= 100 for x in re.findall(r"(?:left|right): (-?[\d.]+)%", page))
    shares = re.findall(r"<td>state is \d+</td>.*<td>([\d.]+)%</td></tr>", page)
    assert (len(shares), sum(map(float, shares))) == (50, pytest.approx(100, abs=1))


@pytest.mark.slow
def test_long_episodes_of_continuous_observations_get_a_policy_but_no_bound(call, tmp_path):
    task = make_task("cartpole", episodes=3)
    write_d4rl(tmp_path / "log.hdf5", task.dataset(size=4000, behavior="expert-broad"), "")
    options = ("--agents", "pevi", "--env", "CartPole-v1", "--max-episode-steps", "100")
    status, out, _ = call("compare", "log.hdf5", *QUICK, *options)
    assert (status, "No 95% bound can be given" in out) == (0, True)
    assert pd.read_csv("out/comparison.csv")["lower_bound"].iloc[[-1]].isna().all()
    assert pd.read_csv("out/comparison.csv")["true_return"].iloc[-1] > 95
    assert task.evaluate(load_policy("out/policy.safetensors")).episode_return > 200


def test_a_table_of_continuous_features_with_propensities_masks_and_a_rule(call):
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
    with pytest.warns(UserWarning, match="2 of 4 rows"):  # the dataset lacks the last two masks
        assert policy.decide(rows).tolist() == ["send", "wait", "call", "wait"]
    far = {"x": [0.0, 5.0], "options": ["wait|send"] * 2}
    assert policy.unfamiliar(far).tolist() == [False, True]


def test_a_rule_that_beats_every_agent_is_the_verdict(call):
    rng = np.random.default_rng(0)
    x, taken = rng.uniform(0, 40, 1500), rng.integers(2, size=1500)
    is_odd = x.astype(int) % 2
    log = {"x": x, "action": taken, "reward": 1 * (taken == is_odd), "mine_1": 0.1 + 0.8 * is_odd}
    pd.DataFrame(log).to_csv("log.csv", index=False)
    out = call("compare", "log.csv", *QUICK, "--propensity", "0.5", "--candidate", "mine")[1]
    assert 0.3 < float(re.match(r"Your rule mine improves .* at least ([\d.]+)", out)[1]) < 0.4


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


@pytest.mark.slow
def test_a_distilled_continuous_policy_acts_in_the_same_units():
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
        ("--candidate reward", "is not one of the logged actions|different actions"),
        ("--reward pay", "no column 'pay'"),
        ("--episode done", "needs at least 3 episodes"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(call, options, cause):
    data = make_task("random-mdp").dataset(size=200)
    write_csv(data, state=data.observations)
    status, _, err = call("compare", "log.csv", *QUICK, "--features", "state", *options.split())
    assert (status, bool(re.search(cause, err)), "trained" in err) == (2, True, False), err


def test_no_command_writes_to_a_folder_that_another_holds(call):
    data = make_task("random-mdp").dataset(size=1000)
    write_csv(data, state=data.observations)
    Path("e.toml").write_text('seeds = 1\nagents = "fqi"\ntasks = "chain"')
    run = ("run", "e.toml", "--workers", "0", "--out", "out")
    assert call(*run)[0] == 0
    with writing_to(Path("out")):
        for command in (
            run,
            ("compare", "log.csv", *QUICK),
            ("report", "out"),
            ("merge", "out", "--out", "out"),
        ):
            status, _, err = call(*command)
            assert (status, "another command is using out" in err) == (2, True), command
    assert call("compare", "log.csv", *QUICK)[0] == 0


def test_a_file_that_is_no_policy_or_a_later_one_is_refused(tmp_path):
    (tmp_path / "text").write_text("hello")
    with pytest.raises(InputError, match="not a policy that pessibench saved"):
        load_policy(tmp_path / "text")
    save_file({"x": np.zeros(1)}, tmp_path / "later", {"format_version": "99"})
    with pytest.raises(InputError, match="newer pessibench"):
        load_policy(tmp_path / "later")
