"""What 1.1 offered and stored still works.

Everything in v1_1/ was written by release 1.1 (0ab24b0), or against it. Never regenerate it.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pessibench.algorithms import load_policy
from pessibench.envs.policy import members_of
from pessibench.suite import run

PINNED = Path(__file__).with_name("v1_1")
EXPECTED = json.loads((PINNED / "expected.json").read_text())


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(PINNED, tmp_path / "copy")


def test_a_program_written_against_its_manual_runs(copy):
    done = subprocess.run([sys.executable, "program.py"], cwd=copy, capture_output=True, text=True)
    assert done.stdout.endswith("done\n"), done.stderr


@pytest.mark.parametrize("name", EXPECTED["policies"])
def test_a_saved_policy_of_every_kind_acts_as_it_did(name):
    policy, expected = load_policy(PINNED / "policies" / name), EXPECTED["policies"][name]
    states = np.array(EXPECTED["observations"][name.split(".")[1]])
    assert policy.value_estimate == expected["value_estimate"]
    for member, outputs in zip(members_of(policy), expected["members"], strict=True):
        for method, values in outputs.items():
            arguments = [states, outputs["act"]] if method == "action_values" else [states]
            found = getattr(member, method)(*arguments)
            assert found == pytest.approx(np.array(values), rel=1e-4, abs=1e-5), method


@pytest.mark.filterwarnings("ignore:.*unlike any in the log")
@pytest.mark.parametrize("name", EXPECTED["chosen"])
def test_a_policy_from_compare_decides_as_it_did(name):
    policy, rows, expected = load_policy(PINNED / name), EXPECTED["rows"], EXPECTED["chosen"][name]
    assert policy.probs(rows) == pytest.approx(np.array(expected["probs"]))
    assert policy.decide(rows, np.random.default_rng(0)).tolist() == expected["decisions"]
    assert policy.unfamiliar(rows).tolist() == expected["unfamiliar"]


def test_a_results_folder_gives_the_tables_that_it_gave(call, copy):
    status, _, err = call("report", copy / "results")
    assert (status, err) == (0, "")
    for path in (PINNED / "results").glob("*.csv"):
        before, after = pd.read_csv(path), pd.read_csv(copy / "results" / path.name)
        pd.testing.assert_frame_equal(after[before.columns], before, obj=path.name)


def test_its_results_merge_with_their_policies(call, copy):
    assert call("merge", copy / "results", PINNED / "results", "--out", "joined")[0] == 0
    runs = pd.read_csv("joined/runs.csv")
    assert len(runs) == len(pd.read_csv(PINNED / "results/runs.csv"))
    assert all(load_policy(Path("joined", name)).act([0]).shape == (1,) for name in runs["policy"])


def test_an_experiment_file_gives_the_runs_that_it_gave(tmp_path):
    run(PINNED / "experiment.toml", out=tmp_path)
    before, after = (pd.read_csv(folder / "runs.csv") for folder in (PINNED / "results", tmp_path))
    kept = ["task", "trajectories", "agent", "setting", "seed", "status", "score"]
    pd.testing.assert_frame_equal(after[kept], before[kept])
    # A hash covers the value range, which is tighter where episodes end.
    assert (after["data_hash"] == before["data_hash"]).equals(before["task"] == "small")


def test_its_comparison_is_kept_when_another_replaces_it(call, copy):
    options = "--episode", "customer", "--features", "ward", "--agents", "fqi", "--workers", "0"
    assert call("compare", copy / "log.csv", *options, "--out", copy / "compared")[0] == 0
    for name in ("policy.safetensors", "comparison.csv", "summary.txt"):
        kept = copy / "compared/replaced/1" / name
        assert kept.read_bytes() == (PINNED / "compared" / name).read_bytes()
