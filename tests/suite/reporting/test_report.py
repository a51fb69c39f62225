"""`report`: the tables, documents and figures that it makes from a runs.csv."""

import json
import re
from io import StringIO

import pandas as pd
import pytest

from pessibench.envs import InputError
from pessibench.suite.analysis.published import published_table
from pessibench.suite.reporting.report import redraw, report, text_files
from pessibench.suite.reporting.summary import commands_behind


def table(agents=("strong", "weak")):
    return pd.DataFrame(
        {"task": task, "size": size, "behavior": "expert", "agent": agent, "seed": seed}
        | {"function_class": "tabular", "status": "ok", "return": 1.0, "behavior_return": 0.5}
        | {"score": [0, 10, 20, 90][seed] - 30 * rank, "behavior_score": 50}
        for task in ("a", "b")
        for size in (10, 100)
        for rank, agent in enumerate(agents)
        for seed in range(4)
    )


def board_of(folder):
    text = text_files(folder)["leaderboard.csv"]
    return pd.read_csv(StringIO(text), keep_default_na=False, dtype={"agent": str})


def test_the_leaderboard_and_figures_come_from_runs_csv_alone(tmp_path):
    table().to_csv(tmp_path / "runs.csv", index=False)
    report(tmp_path)
    board = pd.read_csv(tmp_path / "leaderboard.csv")
    assert board[["group", "agent", "iqm", "runs"]].head(3).to_numpy().tolist() == [
        ["all", "strong", 15, 16],
        ["all", "weak", -15, 16],
        ["a", "strong", 15, 8],
    ]
    assert (board["ci_low"] < board["iqm"]).all()
    assert {path.stem for path in tmp_path.glob("*.png")} == {
        "degradation",
        "profiles",
        "regimes",
    }
    texts = {name: text for name, text in text_files(tmp_path).items() if text is not None}
    assert {name: (tmp_path / name).read_text("utf-8") for name in texts} == texts
    assert {"leaderboard.md", "leaderboard.tex", "table.tex", "cvar.csv"} <= set(texts)


def test_redrawing_gives_the_same_figures_and_writes_nothing_else(tmp_path):
    table().to_csv(tmp_path / "runs.csv", index=False)
    report(tmp_path)
    figures = {path: path.read_bytes() for path in tmp_path.glob("*.png")}
    for path in set(tmp_path.iterdir()) - {tmp_path / "runs.csv"}:
        path.unlink()
    redraw(tmp_path)
    (tmp_path / "runs.csv").unlink()
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == figures


def test_an_agent_that_sat_out_a_task_is_not_ranked_overall(tmp_path):
    runs = table(["strong", "fair", "weak"]).query("agent != 'strong' or task == 'a'")
    runs.to_csv(tmp_path / "runs.csv", index=False)
    assert board_of(tmp_path).query("group == 'all'")["agent"].tolist() == ["fair", "weak"]
    report(tmp_path)
    for name in ("leaderboard.md", "leaderboard.tex", "report.html"):
        assert re.search(r"Agents left out\\?: strong\.", (tmp_path / name).read_text())


def test_names_stay_text(tmp_path, capsys):
    names = ["NA", "007", "x[bold]y", r"a$\frac$"]
    table(names).to_csv(tmp_path / "runs.csv", index=False)
    assert board_of(tmp_path)["agent"].head(4).tolist() == names
    report(tmp_path)
    assert "x[bold]y" in capsys.readouterr().out


def test_a_table_saved_by_a_spreadsheet_gives_the_same_leaderboard(tmp_path):
    table().to_csv(tmp_path / "runs.csv", index=False)
    clean = board_of(tmp_path)
    text = table().rename(columns=str.upper).to_csv(index=False, lineterminator="\r\n")
    (tmp_path / "runs.csv").write_text(text + ",,,\r\n\r\n", encoding="utf-8-sig", newline="")
    assert board_of(tmp_path).equals(clean)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace(",", ";"), "commas between the names"),
        (lambda text: text.replace(",90,", ",ninety,", 1), "line 5: score 'ninety'"),
        (lambda text: text.replace(",ok,", ",fine,", 1), "line 2: status 'fine'"),
        (lambda text: text + text.splitlines()[1], "repeats an earlier run"),
        (lambda text: text.splitlines()[0], "holds no runs"),
    ],
)
def test_a_damaged_table_is_refused_with_its_cause(tmp_path, damage, message):
    (tmp_path / "runs.csv").write_text(damage(table().to_csv(index=False)))
    with pytest.raises(InputError, match=message):
        report(tmp_path)


def test_results_of_a_later_format_are_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer pessibench"):
        report(tmp_path)


def test_names_stay_text_in_every_document(tmp_path):
    table(["a<script>x</script>&_%|$", "b"]).to_csv(tmp_path / "runs.csv", index=False)
    manifest = {"format_version": 1, "command": "pessibench run '<i>.toml'"}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    report(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "a&lt;script&gt;x&lt;/script&gt;&amp;_%|$" in page
    assert "pessibench run &#39;&lt;i&gt;.toml&#39;" in page
    assert set(re.findall(r'src="(\w+)', page)) == {"data"}
    assert all((tmp_path / name).is_file() for name in re.findall(r'href="([^#][^"]*)', page))
    assert r"a\<script\>x\</script\>\&\_%\|\$" in (tmp_path / "leaderboard.md").read_text()
    latex = (tmp_path / "leaderboard.tex").read_text()
    assert r"/script\textgreater{}\&\_\%\textbar{}\$ & 30.0" in latex


def test_a_name_that_a_spreadsheet_would_run_is_refused(tmp_path):
    table(["=1+1"]).to_csv(tmp_path / "runs.csv", index=False)
    with pytest.raises(InputError, match=r"line 2: agent '=1\+1' must be one line that starts"):
        report(tmp_path)


def test_gains_over_a_control_are_paired_by_cell(tmp_path):
    table(["strong", "fair", "weak"]).to_csv(tmp_path / "runs.csv", index=False)
    experiment = {"control": "fair", "agents": [{"label": "weak"}]}
    (tmp_path / "manifest.json").write_text(
        json.dumps({"format_version": 1, "experiment": experiment})
    )
    report(tmp_path)
    gains = pd.read_csv(tmp_path / "gains.csv").query("task == 'a'")
    assert gains[["agent", "mean", "gain"]].to_numpy().tolist() == [
        ["weak", -30, -30],
        ["fair", 0, 0],
        ["strong", 30, 30],
    ]
    assert (tmp_path / "gains.png").exists()


def test_only_d4rl_is_shown_beside_published_scores():
    runs = pd.DataFrame({"task": "hopper-medium-v2", "agent": ["iql", "iql", "mine"]})
    runs["result"] = [50.0, 60.0, 70.0]
    table = published_table(runs, {"experiment": {"name": "d4rl"}})
    assert table.to_numpy().tolist() == [["hopper-medium-v2", "iql", "CORL", 55.0, 67.5]]
    assert published_table(runs, {"experiment": {"name": "subsets"}}).empty


def test_the_splits_of_an_experiment_are_displayed_under_their_standard_names(tmp_path):
    table().to_csv(tmp_path / "runs.csv", index=False)
    tasks = [{"label": label, "groups": ["set aside"]} for label in "ab"]
    manifest = {"format_version": 1, "experiment": {"tasks": tasks}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert board_of(tmp_path)["group"][0] == "set aside"
    document = text_files(tmp_path)["leaderboard.md"]
    assert "Over 2 tasks (held-out)" in document
    assert "## held-out" in document


def test_the_leaderboard_says_which_implementations_ran(tmp_path, capsys):
    runs = table()
    runs["implementation"] = runs["task"].map({"a": "TabularCQL", "b": "DiscreteCQL"})
    runs.loc[runs["agent"] == "weak", "implementation"] = "BCP (convex program)"
    runs.loc[0, ["status", "implementation"]] = "failed", ""
    runs.to_csv(tmp_path / "runs.csv", index=False)
    report(tmp_path)
    board = pd.read_csv(tmp_path / "leaderboard.csv").set_index(["group", "agent"])
    assert board["implementation"]["all", "strong"] == "DiscreteCQL+TabularCQL"
    assert board["implementation"]["a", "strong"] == "TabularCQL"
    assert "BCP (convex program)" in capsys.readouterr().out
    for name in ("leaderboard.md", "report.html"):
        assert "BCP (convex program)" in (tmp_path / name).read_text("utf-8")


def test_runs_that_record_no_implementation_leave_it_empty_and_undisplayed(tmp_path):
    table().to_csv(tmp_path / "runs.csv", index=False)
    assert set(board_of(tmp_path)["implementation"]) == {""}
    assert "implementation" not in text_files(tmp_path)["leaderboard.md"]


def test_the_finding_names_the_agents_that_it_omits_and_our_own(tmp_path):
    runs = table(("auto", "weak", "partial")).query("agent != 'partial' or task == 'a'")
    runs.assign(method=runs["agent"]).to_csv(tmp_path / "runs.csv", index=False)
    text = text_files(tmp_path)["leaderboard.md"]
    assert "It omits partial, which did not run on all of them." in text
    assert "auto is pessibench's own method" in text


def test_the_finding_on_grids_begins_with_what_tuning_adds(tmp_path):
    defaults = table().assign(setting="")
    gains = defaults["agent"].map({"strong": 2, "weak": 7})
    grid = [
        defaults.assign(setting=f"x={x}", score=defaults["score"] + x * gains, fqe=-x)
        for x in (-1, 1)
    ]
    pd.concat([defaults, *grid]).to_csv(tmp_path / "runs.csv", index=False)
    assert (
        "\nChoosing hyperparameters offline, instead of using the defaults, changes the mean "
        "score by between -7.0 for weak and -2.0 for strong. Choosing hyperparameters by true "
        "scores on other seeds changes the mean score by between +2.0 for strong and +7.0 for weak."
    ) in text_files(tmp_path)["leaderboard.md"]


def test_a_merged_folder_gives_every_command_behind_it():
    parts = [{"command": "run a"}, {"command": "merge", "merged": [{"command": "run b"}, {}]}]
    assert commands_behind({"command": "last", "merged": parts}) == [
        "run a",
        "run b",
        "merge",
        "last",
    ]
