"""Learning curves of runs that report at different steps, and CVaR against a sweep."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from pessibench.suite import run
from pessibench.suite.reporting.contents import Results, figures_of, tables_of
from pessibench.suite.reporting.curve_figures import learning_curve
from pessibench.suite.reporting.report import report
from pessibench.suite.reporting.style import styles_of
from pessibench.suite.reporting.view import View


def curve_of(*reports):
    points = pd.DataFrame(reports, columns=["seed", "step", "result"]).assign(task="t", level=0)
    return learning_curve(points, "result")["iqm"].to_dict()


def test_every_run_counts_at_every_point_of_a_curve():
    assert curve_of((0, 17, 10.0), (1, 40, 20.0), (2, 23, 60.0)) == pytest.approx({40: 30})
    uneven = (0, 1, 0.0), (0, 5, 4.0), (1, 2, 10.0), (1, 3, 20.0)
    assert curve_of(*uneven) == pytest.approx({2: 5, 3: 10, 5: 12})


@pytest.mark.slow
def test_losses_are_drawn_only_where_they_change(tmp_path):
    experiment = {"seeds": 2, "tasks": {"name": "gridworld", "size": 200}}
    run(experiment | {"agents": "pevi"}, out=tmp_path)
    assert [(tmp_path / f"{name}.png").exists() for name in ("curves", "losses")] == [True, False]
    run(experiment | {"agents": ["pevi", {"name": "bc", "steps": 10}]}, out=tmp_path)
    assert (tmp_path / "losses.png").exists()


def test_cvar_is_the_mean_of_the_worst_runs_at_each_level(tmp_path):
    scores = np.random.default_rng(0).permutation(200) + 1
    pd.DataFrame(
        {"task": "t", "size": size, "behavior": "b", "agent": "a", "seed": seed, "status": "ok"}
        | {"function_class": "tabular", "return": 1, "behavior_return": 1, "behavior_score": 1}
        | {"score": score + size}
        for size in (10, 100)
        for seed, score in enumerate(scores)
    ).to_csv(tmp_path / "runs.csv", index=False)
    report(tmp_path)
    table = pd.read_csv(tmp_path / "cvar.csv").set_index("level")
    for size in (10, 100):
        tails = table.loc[size, ["mean", "cvar_10", "cvar_1"]].tolist()
        assert tails == pytest.approx(size + np.array([100.5, 10.5, 1.5]))
    assert (table["mean_low"] < table["mean"]).all()
    assert table["cvar_10_low"].isna().all()
    assert (tmp_path / "cvar_vs_size.png").exists()


def test_a_panel_has_eight_agents_unless_more_are_asked_for(tmp_path):
    means = {f"agent {k}": k for k in range(11)} | {"bcp": -1}
    pd.DataFrame(
        {"task": task, "size": 10, "behavior": "random", "agent": agent, "seed": seed}
        | {"function_class": "tabular", "status": "ok", "return": 1, "behavior_return": 1}
        | {"score": mean + seed, "behavior_score": 0}
        for task, (agent, mean), seed in product("ab", means.items(), range(2))
        if task == "a" or mean in (0, 1)
    ).to_csv(tmp_path / "runs.csv", index=False)

    def profiles(view):
        results = Results(tmp_path, view)
        return dict(figures_of(results, tables_of(results), None))["profiles"]

    figure = profiles(View())
    assert {axes.get_title(): len(axes.lines) for axes in figure.axes} == {"all": 2, "a": 8, "b": 2}
    assert "bcp" in [text.get_text() for text in figure.legends[0].get_texts()]
    assert "at most 8 agents" in figure.get_supxlabel()
    figure = profiles(View(agents=[*means]))
    assert (max(len(axes.lines) for axes in figure.axes), figure.get_supxlabel()) == (12, "")


def test_a_variant_shares_neither_colour_nor_marker_with_its_method():
    styles = styles_of(["fqi", "fqi-floor", "cql", "cql-wide", "cql (submitted)"]).values()
    assert [len({style[part] for style in styles}) for part in ("color", "marker")] == [5, 5]
