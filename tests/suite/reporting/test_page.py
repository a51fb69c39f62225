"""report.html in a real browser: Chromium and its driver, from PATH."""

import json
import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from cases import ROOT
from pessibench.suite.reporting.report import report

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on PATH"),
]
ODD = "x<img src=x onerror=alert(1)>&"
MANUAL_PAGES = "index.html", "methods/pevi.html", "methods/bcp.html"
MEANS = {"pevi": 80, "bcp": 60, ODD: 20}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    pd.DataFrame(
        {"task": task, "size": size, "behavior": behavior, "agent": agent, "method": agent}
        | {"seed": seed, "function_class": "tabular", "status": "ok", "return": 1}
        | {"implementation": "TabularFQI"}
        | {"behavior_return": 1, "behavior_score": 50, "setting": setting, "fqe": extra}
        | {"score": mean + extra + seed - 1 + (10 if task == "hard" else -10) * (agent == "bcp")}
        for task in ("easy", "hard")
        for size in (10, 100, 1000, 10000)
        for behavior in ("expert", "random")
        for agent, mean in MEANS.items()
        for setting, extra in (("", 0), ("x=1", 5))
        for seed in range(3)
    ).to_csv(folder / "runs.csv", index=False)
    report(folder)
    return folder


@pytest.fixture(scope="module")
def browser(folder):
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"]
    for flag in (
        "headless",
        "host-resolver-rules=MAP * ~NOTFOUND",
        *(f"disable-{x}" for x in quiet),
    ):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(folder / "saved")})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as browser:
        yield browser


def visit(browser, folder, width=1100, query=""):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get("about:blank")
    browser.get((folder / "report.html").as_uri() + query)
    WebDriverWait(browser, 120).until(lambda _: find(browser, "[data-ready]"))


@pytest.fixture
def page(browser, folder):
    visit(browser, folder)
    yield browser
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def find(page, selector):
    return page.find_elements("css selector", selector)


def column(page, k, table="#board"):
    return [cell.text for cell in find(page, f"{table} td:nth-child({k})")]


def test_it_opens_with_the_finding_and_the_map_and_names_stay_text(page):
    assert "from the best coverage to the worst (along size)" in find(page, ".degradation")[0].text
    finding = find(page, "#finding")[0].text
    assert "Over 2 tasks (all), pevi has the highest mean score, 80.0 (95% interval" in finding
    assert "Next is bcp, behind by 20.0. Every other agent is significantly worse" in finding
    pooled = find(page, "body > .map .regime")
    assert [cell.text.split()[:6] for cell in pooled] == [
        ["pevi", "80", "0", "bcp", "60", "−20.0"]
    ] * 8
    assert column(page, 1) == list(MEANS)
    assert "TabularFQI" in find(page, "#board tbody tr")[0].get_attribute("textContent")
    assert ODD in [label.text for label in find(page, "#means .ytick")]
    assert find(page, "img[src=x]") == []
    defined = {term.text for term in find(page, "dt")}
    assert {
        *(*MEANS, "easy", "hard", "expert", "random"),
        *(h.get_attribute("textContent") for h in find(page, ":not(#points) > .wide .sortable th")),
    } <= defined


def test_the_reader_picks_agents_tasks_and_protocols(page):
    Select(find(page, "#group")[0]).select_by_value("hard")
    find(page, "#agents [value=pevi]")[0].click()
    assert column(page, 2) == ["70.0", "20.0"]
    assert len(find(page, "#curves .trace.scatter")) == 2
    assert {option.text.split(",")[0] for option in find(page, "#curve option")} == {"hard"}
    find(page, "[value=offline]")[0].click()
    assert (column(page, 2), column(page, 3)) == (["70.0", "20.0"], ["75.0", "25.0"])
    assert len(find(page, "#means .point")) == 4
    assert (
        page.execute_script("return curves.data.map(line => line.x)")
        == [[10, 100, 1000, 10000]] * 4
    )


def test_hovering_shows_a_value(page):
    page.execute_script("means.scrollIntoView()")
    ActionChains(page).move_to_element(find(page, "#means .point")[1]).perform()
    hover = WebDriverWait(page, 30).until(lambda _: find(page, "#means .hovertext"))
    assert re.fullmatch(r"bcp, default: 60.0 \(5\d.\d to 6\d.\d\)", hover[0].text)


def test_a_chosen_square_lists_its_agents_below_the_map(page):
    (square := find(page, ".regime")[0]).click()
    lines = find(page, ".standings li")
    assert [line.text.strip() for line in lines[:2]] == ["pevi 80.0 (0)", "bcp 60.0 (−20.0)"]
    assert lines[0].rect["y"] > square.rect["y"] + square.rect["height"]


def test_the_keyboard_reads_a_chart_and_a_table_has_every_point(page):
    find(page, "#means")[0].send_keys(Keys.ARROW_RIGHT * 2)
    assert find(page, "#means + .readout")[0].text.startswith("bcp, default: 60.0 (")
    find(page, "#curves")[0].send_keys(Keys.ARROW_RIGHT * 3 + Keys.ARROW_LEFT)
    assert find(page, "#curves + .readout")[0].text.startswith("bcp at 100: 50.0 (")
    assert column(page, 4, "#points") == ["50.0", "80.0", "20.0"]
    assert column(page, 5, "#points")[0] in find(page, "#curves + .readout")[0].text


def test_a_table_is_downloaded_as_it_is_sorted(page, folder):
    find(page, "#board th")[1].click()
    find(page, "#board .download")[0].click()
    path = folder / "saved" / "results-leaderboard-all-default.csv"
    WebDriverWait(page, 30).until(lambda _: path.exists())
    saved = pd.read_csv(path)
    assert saved[["agent", "mean"]].to_numpy().tolist() == [[ODD, 20], ["bcp", 60], ["pevi", 80]]


def test_a_phone_shows_the_scores_and_the_whole_map(browser, folder):
    visit(browser, folder, width=375)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375
    for part in find(browser, "body > .map .regime, #board td:nth-child(2), .chart svg.main-svg"):
        assert part.rect["x"] + part.rect["width"] <= 375
    assert find(browser, "body > .map .regime")[0].text.split()[:2] == ["pevi", "80"]
    browser.execute_script("means.scrollIntoView()")
    ActionChains(browser).move_to_element(find(browser, "#means .point")[1]).perform()
    WebDriverWait(browser, 30).until(lambda _: "bcp" in find(browser, "#means + .readout")[0].text)
    assert find(browser, ".hovertext") == []
    browser.execute_script("board.firstElementChild.scrollLeft = 1000")
    assert find(browser, "#board td")[1].rect["x"] < 0 <= find(browser, "#board td")[0].rect["x"]


def test_a_sites_index_leads_to_each_page(browser, folder, call, tmp_path):
    assert call("report", folder, "--site", "site", "--manual", "manual")[0] == 0
    browser.get((tmp_path / "site").rename(tmp_path / "moved").joinpath("index.html").as_uri())
    assert "pevi has the highest mean" in find(browser, ".experiment")[0].text
    answer = find(browser, ".answer")[0].text
    assert "pevi (80 → 80) has the highest score at the worst coverage. bcp (60" in answer
    find(browser, "h2 a")[0].click()
    WebDriverWait(browser, 120).until(lambda _: find(browser, "[data-ready]"))
    assert column(browser, 1) == list(MEANS)
    links = {link.get_attribute("href") for link in find(browser, "a")}
    paths = {Path(unquote(urlsplit(link).path)).relative_to(tmp_path / "moved") for link in links}
    assert {path.name for path in paths} >= {"index.html", "leaderboard.tex", "pevi.html"}
    missing = {path for path in paths if not (tmp_path / "moved" / path).is_file()}
    assert missing == {Path("manual", name) for name in MANUAL_PAGES}
    for link in links:
        assert not (anchor := urlsplit(link).fragment) or browser.find_elements("id", anchor)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Two tracks and two sweeps, with scores that are noisy, and that fall at different rates."""
    folder, rng = tmp_path_factory.mktemp("swept"), np.random.default_rng(0)
    falls = {"pevi": 10, "bcp": 11, "cql": 40}
    pd.DataFrame(
        {"task": task, "size": size, "drop_best": dropped, "behavior": "random", "agent": agent}
        | {"seed": seed, "function_class": "tabular", "status": "ok", "return": 1}
        | {"behavior_return": 1, "behavior_score": 30}
        | {
            "score": 90
            - fall * (1 + (task > "b")) * (2 * dropped + (size < 100))
            + rng.normal(0, 3)
        }
        for task in "abcd"
        for size, dropped in ((100, 0), (10, 0), (100, 0.25), (100, 0.5))
        for agent, fall in falls.items()
        for seed in range(5)
    ).to_csv(folder / "runs.csv", index=False)
    tasks = [{"label": task, "groups": ["far" if task > "b" else "near"]} for task in "abcd"]
    manifest = {"format_version": 2, "command": None, "experiment": {"tasks": tasks}}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    report(folder)
    return folder


def test_a_track_a_sweep_and_agents_give_curves_drops_and_a_sentence_at_one_address(browser, swept):
    visit(browser, swept)
    Select(find(browser, "#track")[0]).select_by_value("near")
    Select(find(browser, "#sweep")[0]).select_by_value("drop_best")
    find(browser, "#rivals [value=bcp]")[0].click()
    visit(browser, swept, query="?" + urlsplit(browser.current_url).query)

    runs = pd.read_csv(swept / "runs.csv").query("task <= 'b' and size == 100")
    means = runs.pivot_table("score", "drop_best", "agent")
    drawn = browser.execute_script("return pooled.data.map(line => line.y)")
    assert drawn == pytest.approx(np.array([means["cql"], means["pevi"], [30] * 3]), abs=0.01)
    drops = means.iloc[0] - means.iloc[-1]
    assert column(browser, 2, "#drop-table") == [f"{drops[name]:.1f}" for name in ("pevi", "cql")]
    pairs = pd.read_csv(swept / "degradation_pairs.csv").set_index(
        ["group", "sweep", "agent", "rival"]
    )
    lead = pairs.loc["near", "drop_best", "pevi", "cql"]
    verdict = find(browser, "#verdict")[0].text
    assert verdict.removeprefix("Of the ticked agents, ").startswith(
        f"pevi has the highest score at the worst coverage, {means['pevi'][0.5]:.1f}. That is "
        "{:.1f} more than cql (95% interval {:.1f} to {:.1f}). Its lead is significant.".format(
            *lead.filter(like="at_worst")
        )
    )
    find(browser, "#rivals [value=bcp]")[0].click()
    assert re.search("lead over (bcp|pevi) is not significant", find(browser, "#verdict")[0].text)
    assert {"size", "drop_best", "near"} <= {term.text for term in find(browser, "dt")}
    assert browser.get_log("browser") == []


def test_each_claim_stands_beside_its_figure_and_verdicts_sort(browser, tmp_path):
    report(ROOT / "results" / "paper", out=tmp_path)
    visit(browser, tmp_path)
    beside = {
        part.find_element("tag name", "img").get_attribute("alt"): part.text
        for part in find(browser, ".claims")
    }
    assert "This one fails: “3. calibrated radii" in find(browser, "#finding")[0].text
    assert "slope" in beside["study rates"]
    assert "that are lower bounds" in beside["audit"]
    find(browser, "[data-table=claims] summary")[0].click()
    find(browser, "[data-table=claims] th")[5].click()
    verdicts = column(browser, 6, "[data-table=claims]")
    assert verdicts == sorted(verdicts)
    assert len(verdicts) == len(find(browser, ".claims li")) > 20
