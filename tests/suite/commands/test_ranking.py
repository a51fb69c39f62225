"""`leaderboard` and `verify` both tie a submission's runs to its code and hyperparameters."""

import gzip
import hashlib
import html
import json
import shutil

import pandas as pd
import pytest

from cases import ROOT
from pessibench.algorithms.provenance.fingerprint import source_digest
from pessibench.suite.commands.ranking import with_submissions
from pessibench.suite.storage.submission import read_submission

RELEASED = ROOT / "tests" / "released" / "v2_0" / "submission"
pytestmark = pytest.mark.usefixtures("core_2")


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def replace_text(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def read(folder):
    return pd.read_csv(folder / "runs.csv.gz", dtype={"instance": str, "data_hash": str})


def edit_runs(change):
    return lambda folder: change(read(folder)).to_csv(folder / "runs.csv.gz", index=False)


def rivals(runs, *kept):
    """Another agent's runs on the same cells, with these columns of the submission's own."""
    copied = {
        form + unit: runs[f"behavior_{unit}"]
        for form in ("", "greedy_", "sampled_")
        for unit in ("return", "score")
    }
    theirs = runs.assign(**copied, method="bcp", params="{}")
    return theirs.assign(**{name: runs[name] for name in kept})


@pytest.fixture
def core_2(publish, tmp_path):
    """Publish the part of core-2 that the released submission ran on."""
    (published := tmp_path / "published").mkdir()
    shutil.copy(RELEASED / "manifest.json", published)
    rivals(read(RELEASED)).assign(agent="bcp").to_csv(published / "runs.csv", index=False)
    publish(published)


def seal(folder):
    """Make it version 2, with the digests of what it now holds, as if today's code had run it."""
    files = {path.name: path.read_bytes() for path in folder.glob("*.[pt][yo]*")}
    files["runs.csv"] = gzip.decompress((folder / "runs.csv.gz").read_bytes())
    manifest = json.loads((folder / "manifest.json").read_text())
    digests = {name: sha256(content) for name, content in files.items()}
    manifest["submission"] |= {"format_version": 2, "files": digests}
    manifest["code"]["pessibench"]["source"] = source_digest()
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "copy", ignore=shutil.ignore_patterns("__*"))


def refusals(call, folder):
    """What `leaderboard` says, and then `verify`, neither of which may accept it."""
    ranked, verified = call("leaderboard", folder), call("verify", folder, "--run-code")
    assert (ranked[0], verified[0]) == (2, 1)
    return ranked[2], verified[1]


EDITS = {
    "it is a run of bcp": edit_runs(rivals),
    "count_penalty.py has changed": lambda f: replace_text(f / "count_penalty.py", "500", "5"),
    "count_penalty.py is missing": lambda f: (f / "count_penalty.py").unlink(),
    "doesn't give penalty the value": lambda f: replace_text(f / "experiment.toml", "0.5", "0.6"),
    "give penalty": lambda f: replace_text(f / "experiment.toml", "penalty=0.5", ""),
    "doesn't run just": lambda f: replace_text(f / "experiment.toml", "only", "seeds = 1\nonly"),
    "450 scores don't follow": edit_runs(
        lambda t: t.assign(score=t["score"] + 9, behavior_score=t["behavior_score"] + 9)
    ),
    "450 runs had other data": edit_runs(lambda t: t.assign(data_hash="easier")),
    "none of its runs has a result": edit_runs(
        lambda t: t.assign(status="skipped", score=None, **{"return": None})
    ),
}


@pytest.mark.parametrize("message", EDITS)
@pytest.mark.slow
def test_an_edit_to_a_submission_of_version_1_is_named(call, folder, message):
    EDITS[message](folder)
    assert [message in said for said in refusals(call, folder)] == [True, True]


def test_version_2_names_every_file_that_has_changed_or_gone(call, folder):
    for name in ("helper.py", "gone.py"):
        (folder / name).write_text("A = 1\n")
    seal(folder)
    (folder / "helper.py").write_text("A = 2\n")
    (folder / "gone.py").unlink()
    replace_text(folder / "experiment.toml", "penalty=0.5", "penalty=0.5\nbackups=500")
    edit_runs(lambda runs: rivals(runs, "method", "params"))(folder)
    for said in refusals(call, folder):
        for name in ("helper.py", "experiment.toml", "runs.csv"):
            assert f"{name} has changed since" in said
        assert "gone.py was submitted, but is missing" in said


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("but recomputed", edit_runs(lambda runs: rivals(runs, "method", "params"))),
        ("but its experiment is", lambda f: replace_text(f / "experiment.toml", "0.5", "0.6")),
    ],
)
@pytest.mark.slow
def test_rewritten_digests_dont_pass_once_its_code_is_run(call, folder, message, change):
    change(folder)
    seal(folder)
    status, out, _ = call("verify", folder, "--run-code", "--runs", 3, "--seed", 0)
    assert (status, message in out) == (1, True)


def test_version_1_gets_its_files_from_the_digests_of_its_code(folder):
    (folder / "helpers").mkdir()
    for name in ("helpers/__init__.py", "helpers/late.py", "unused.py"):
        (folder / name).write_text("")
    more = '"module helpers": "a", "read late.py": "b", "read elsewhere.py": "c", '
    replace_text(
        folder / "manifest.json", '"module count_penalty"', more + '"module count_penalty"'
    )
    submission = read_submission(folder)
    assert (submission.format_version, submission.track, submission.tuned_on) == (
        2,
        "features",
        "no data",
    )
    assert submission.files == {
        "count_penalty.py": sha256((RELEASED / "count_penalty.py").read_bytes()),
        "helpers/__init__.py": "a",
        "helpers/late.py": "b",
    }


def test_it_is_ranked_with_its_release_whatever_git_did_to_its_lines(folder):
    file = folder / "count_penalty.py"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    (description,) = with_submissions([folder])[1].values()
    assert "Its authors ran it, with pessibench 2.0.0." in description


def test_it_is_marked_and_described_among_the_published_runs():
    runs, described = with_submissions([RELEASED])
    assert set(runs["agent"]) == {"bcp", "count-penalty (submitted)"}
    assert "Settings tried: " in described["count-penalty (submitted)"]
    assert sorted(runs.query("agent != 'bcp'")["score"]) == sorted(read(RELEASED)["score"])


def test_a_sites_page_shows_it_with_an_archive_that_verifies(call, folder, tmp_path):
    (tmp_path / "private.txt").write_text("not for the site")
    (folder / "critic_errors.csv").symlink_to(tmp_path / "private.txt")
    assert call("leaderboard", folder, "--out", "ranked", "--no-report")[0] == 0
    assert not (tmp_path / "ranked" / "report.html").exists()
    assert call("report", "ranked", "--site", "site")[0] == 0
    page = html.unescape((tmp_path / "site" / "ranked" / "report.html").read_text("utf-8"))
    assert (folder / "count_penalty.py").read_text("utf-8") in page
    assert "pessibench verify count-penalty --run-code" in page
    shutil.unpack_archive(tmp_path / "site" / "ranked" / "submission-count-penalty.zip", "unpacked")
    unpacked = tmp_path / "unpacked" / "count-penalty"
    assert {path.name for path in folder.iterdir() if path.is_file()} - {
        path.name for path in unpacked.iterdir()
    } == {"critic_errors.csv"}
    assert call("verify", unpacked, "--run-code", "--runs", 1)[0] == 0


UNFAIR = {
    "15 of its runs are missing": lambda runs: runs.query("seed != 109"),
    "one setting for all cells": lambda runs: runs.assign(
        params=runs["params"].mask(runs["task"] == "block-mdp", '{"penalty": 1}')
    ),
    "skips only some cells": lambda runs: runs.assign(
        status=runs["status"].mask(runs["behavior"] == "random", "skipped")
    ),
}


@pytest.mark.parametrize("message", UNFAIR)
def test_an_unfair_entry_is_not_ranked_whatever_its_manifest_says(call, folder, message):
    edit_runs(UNFAIR[message])(folder)
    replace_text(folder / "manifest.json", '"seeds": 10', '"seeds": 9')
    status, _, err = call("leaderboard", folder)
    assert (status, message in err) == (2, True)


def test_versions_of_a_benchmark_are_never_ranked_together(call, folder, tmp_path):
    replace_text(folder / "manifest.json", "core-2", "core-1")
    (tmp_path / "mine.toml").write_text('extends = "core"\nbeside = "copy"\nagents = "pevi"')
    for command in (
        ("leaderboard", folder),
        ("merge", folder, RELEASED, "--out", "x"),
        ("run", "mine.toml", "--tasks", "linear-mdp"),
    ):
        status, _, err = call(*command)
        assert (status, "is of core-1" in err) == (2, True), command


def test_a_newer_format_is_refused_by_name(call, folder):
    seal(folder)
    replace_text(folder / "manifest.json", '"format_version": 2', '"format_version": 3')
    assert "with a newer pessibench" in call("leaderboard", folder)[2]
