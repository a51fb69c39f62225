"""Critics against the truth in an experiment: what is stored, summarised and drawn."""

import numpy as np
import pandas as pd
import pytest

from pessibench.envs import critic_errors
from pessibench.suite import rebuild, run
from pessibench.suite.analysis.critics import critics_table
from pessibench.suite.reporting.critic_figures import critic_figure

KINDS = {"sac": "none", "cql": "value penalty", "bcp-neural": "start state"}
TASK = {"name": "lqr", "gamma": 0.5, "instance": 1000, "size": 300, "behavior": "random"}
EXPERIMENT = {"seeds": 1, "agents": [{"name": n, "steps": 2} for n in ("td3bc", "bc")]}
EXPERIMENT["tasks"] = TASK
FILES = "critic_errors.csv", "critics.csv", "critics.png", "critic_curves.png"


def planted_errors(levels):
    """Each agent's error is its level, plus the seed, less 4 or 1 times the distance."""
    bins = [("data", 0, 0), ("start", 0.1, 2), ("policy", 0.2, 3)]
    bins += [(p, d, k * d) for p, k in (("moved action", -4), ("moved state", -1)) for d in (1, 3)]
    return pd.DataFrame(
        {"task": "t", "level": 0, "seed": seed, "agent": agent, "kind": KINDS[agent], "bin": k}
        | {"pairs": pairs, "distance": distance, "error": level + seed + error}
        for agent, level in levels.items()
        for seed in (0, 1)
        for k, (pairs, distance, error) in enumerate(bins)
    )


def test_the_table_separates_the_level_from_the_slopes():
    table = critics_table(planted_errors({"sac": 10, "cql": -10})).set_index("agent")
    columns = ["on_data", "at_start", "on_policy", "action_slope", "state_slope", "runs"]
    expected = [[-9.5, -7.5, -6.5, -4, -1, 2], [10.5, 12.5, 13.5, -4, -1, 2]]
    assert table[columns].to_numpy() == pytest.approx(np.array(expected))
    assert table["on_data_low"]["cql"] < -10 < -9 < table["on_data_high"]["cql"]


def test_panels_are_ordered_by_kind_and_a_diverged_critic_does_not_flatten_the_rest():
    grid = critic_figure(planted_errors({"sac": 1e4, "cql": -10, "bcp-neural": 0})).axes
    assert [axes.get_title() for axes in grid] == [
        "bcp-neural\nstart state",
        "cql\nvalue penalty",
        "sac\nnone (on its own scale)",
    ]
    assert grid[0].get_ylim() == grid[1].get_ylim() == pytest.approx((-22, 4), abs=1)
    assert grid[1].lines[0].get_xydata().tolist() == [[0, -9.5], [1, -13.5], [3, -21.5]]


def test_an_experiment_stores_what_python_measures_and_changes_no_result(tmp_path):
    runs = run(EXPERIMENT, out=tmp_path)
    assert all((tmp_path / name).exists() for name in FILES)
    row = runs.query("agent == 'td3bc'").iloc[0]
    task, data, _, policy = rebuild(EXPERIMENT, row)
    stored = pd.read_csv(tmp_path / "critic_errors.csv")
    assert (set(stored["agent"]), len(stored)) == ({"td3bc"}, 13)
    measured = critic_errors(task, policy, data, seed=row["seed"])
    columns = ["distance", "estimate", "truth", "error"]
    pd.testing.assert_frame_equal(*(t.groupby("pairs")[columns].mean() for t in (stored, measured)))
    assert stored.query("pairs == 'moved action'")["distance"].is_monotonic_increasing

    curves = pd.read_csv(tmp_path / "curves.csv").groupby("agent").last()
    assert curves["start_estimate"]["td3bc"] == pytest.approx(row["value_estimate"])
    assert curves["start_truth"]["td3bc"] == pytest.approx(row["true_value"], rel=0.05)
    assert np.isnan(curves["start_estimate"]["bc"])

    assert run(EXPERIMENT | {"curves": False}, out=tmp_path).equals(runs)
    assert not any((tmp_path / name).exists() for name in FILES)


@pytest.mark.slow
def test_merged_folders_keep_their_errors_and_verify(call, tmp_path):
    for seed in (0, 1):
        run(EXPERIMENT | {"first_seed": seed}, out=tmp_path / str(seed))
    assert call("merge", "0", "1", "--out", "both")[0] == 0
    parts = [pd.read_csv(tmp_path / name / "critic_errors.csv") for name in ("0", "1", "both")]
    pd.testing.assert_frame_equal(pd.concat(parts[:2], ignore_index=True), parts[2])
    assert pd.read_csv(tmp_path / "both" / "critics.csv")["runs"].tolist() == [2]
    assert call("verify", "0")[0] == 0
