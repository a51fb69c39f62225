"""The manual's commands run, its tables are current, and its site has the reference."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from cases import ROOT
from pessibench.algorithms.neural import ModelBasedAgent
from pessibench.algorithms.registry import AGENTS

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
#: Options that shorten the commands which would take minutes.
BRIEFLY = {
    "run": ["--workers", "0", "--seeds", "1"],
    "compare": ["--workers", "0", "--agents", "pevi"],
}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.slow
def test_the_readmes_commands_run(call, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = "".join(blocks(README, "sh")).replace("\\\n", "").splitlines()
    assert len(lines) > 5
    for program, *arguments in (shlex.split(line, comments=True) for line in lines):
        if program == "make":
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        elif program == "python":
            subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
        elif arguments[0] in ("submit", "verify"):  # these take minutes, and have their own tests
            assert call(*arguments, "--help")[0] == 0
        else:
            assert program == "pessibench"
            status, _, err = call(*arguments, *BRIEFLY.get(arguments[0], []))
            assert status == 0, (arguments, err)
    pages = [ROOT / "docs" / f"{name}.md" for name in ("methods", "experiments", "extending")]
    script = "".join(code for page in pages for code in blocks(page.read_text("utf-8"), "python"))
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_the_walk_through_of_a_real_experiment_finds_its_gain(call, tmp_path):
    """Thornton found that an incentive raises the fraction who collect by about 45 points."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    text = (ROOT / "docs" / "compare.md").read_text("utf-8")
    for program, *arguments in (
        shlex.split(x, comments=True) for x in "".join(blocks(text, "sh")).splitlines()
    ):
        if program == "python":
            subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
        elif program == "pessibench":
            status, out, err = call(*arguments, *BRIEFLY.get(arguments[0], []))
            assert status == 0, err
    # The 22% who were offered nothing are all that there is to gain on.
    assert 0.05 < float(re.match(r".* improves .* at least ([\d.]+)", out)[1]) < 0.22 * 0.45
    script = blocks(text, "python")[0]
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_the_tutorial_ends_in_a_table_and_a_figure(call, tmp_path):
    text = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    for language, name in (("python", "wary.py"), ("toml", "wary.toml")):
        (tmp_path / name).write_text(blocks(text, language)[0], encoding="utf-8")
    for _, *arguments in map(shlex.split, blocks(text, "sh")[0].splitlines()):
        status, *printed = call(*arguments, *BRIEFLY.get(arguments[0], []))
        assert status == 0, (arguments, printed)
    assert "{wary} & " in (tmp_path / "results/wary/for-paper/table.tex").read_text()
    assert (tmp_path / "results/wary/for-paper/regimes.pdf").exists()


@pytest.mark.slow
def test_the_tutorial_compares_bcp_with_pevi_on_a_users_features(call, tmp_path):
    text = (ROOT / "docs" / "tutorial.md").read_text("utf-8").rpartition("\n## ")[2]
    for language, name in (("python", "quadratic.py"), ("toml", "quadratic.toml")):
        (tmp_path / name).write_text(blocks(text, language)[0], encoding="utf-8")
    status, *printed = call(*shlex.split(blocks(text, "sh")[0])[1:], *BRIEFLY["run"])
    assert status == 0, printed
    runs = pd.read_csv(tmp_path / "results/quadratic/runs.csv").query("agent != 'fqi'")
    assert set(runs["agent"]) == {"bcp", "pevi"}
    assert (runs[["status", "function_class"]] == ["ok", "linear"]).all(axis=None)
    script = [sys.executable, "-c", blocks(text, "python")[1]]
    printed = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert re.fullmatch(r"bcp [-\d.]+\npevi [-\d.]+\n", printed.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_table_is_stale(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from doc_tables import with_fresh_tables

    assert with_fresh_tables(text := page.read_text("utf-8")) == text, "run make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, _, anchor in (
        link.partition("#")
        for link in re.findall(r"\]\((?!https://)([^)]+)\)", page.read_text("utf-8"))
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.fixture(scope="module")
def site_pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "pages"
    runpy.run_path(ROOT / "scripts" / "manual.py")["assemble"](folder, ["cql", "mopo"])
    return folder


def test_a_methods_page_has_its_objective_then_hyperparameters_then_departures(site_pages):
    text = (site_pages / "methods" / "cql.md").read_text("utf-8")
    sections = re.findall(r"^## (.*)", text, re.MULTILINE)
    assert sections[:3] == ["Objective", "Hyperparameters", "Departures from the paper"]
    assert text.count("(Kumar et al. 2020)") == 1
    for implementation in AGENTS["cql"].implementations:
        table = text.split(f"### Of `{implementation.__name__}`")[1].split("\n#")[0]
        assert set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)) == {
            *implementation.model_fields
        }


def test_a_methods_page_has_the_departures_of_its_family(site_pages):
    departures = ModelBasedAgent.__doc__.split("Departures from the paper:")[1]
    first_line = departures.strip().splitlines()[0]
    assert first_line in (site_pages / "methods" / "mopo.md").read_text("utf-8")


def test_a_methods_page_tells_an_unused_default_from_a_tuple(site_pages):
    text = (site_pages / "methods" / "cql.md").read_text("utf-8")
    assert "`(64, 64)` |" in text
    assert re.search(r"^\| `fourier_features` .* `128` \(unused\) \|", text, re.MULTILINE)
    assert re.search(r"`fourier_features`.* unused where marked, because \w+", text)


def test_the_command_lines_page_shows_none_of_the_parsers_types_or_ranges(site_pages):
    text = (site_pages / "reference" / "commands.md").read_text("utf-8")
    assert "`--seeds N`" in text
    assert not re.findall(r"<(?:int|float|list|path|str)\b|x>=|&lt;=", text)


def test_links_to_the_repositorys_files_lead_to_pages_of_the_site(site_pages):
    methods, extending = (
        (site_pages / "docs" / name).read_text("utf-8") for name in ("methods.md", "extending.md")
    )
    assert "[`cql`](../methods/cql.md)" in methods
    assert "](../examples/count_penalty.py.md)" in extending
    example = (ROOT / "examples" / "count_penalty.py").read_text("utf-8")
    assert example in (site_pages / "examples" / "count_penalty.py.md").read_text("utf-8")
    assert (site_pages / "results" / "core" / "degradation.png").stat().st_size > 0
