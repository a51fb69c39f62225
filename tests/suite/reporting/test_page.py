"""report.html in a real browser: Chromium and its driver, from PATH."""

import os
import shutil

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select, WebDriverWait

from cases import ROOT
from pessibench.suite.reporting.report import report

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on PATH"
)
ODD = "x<img src=x onerror=alert(1)>&"
MEANS = {"pevi": 80, "bcp": 60, ODD: 20}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    pd.DataFrame(
        {"task": task, "size": size, "behavior": behavior, "agent": agent, "method": agent}
        | {"seed": seed, "function_class": "tabular", "status": "ok", "return": 1}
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


def visit(browser, folder, width=1100):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get((folder / "report.html").as_uri())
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
    assert "pevi has the highest mean score, 80.0" in find(page, "h1 + p")[0].text
    assert [cell.text for cell in find(page, ".regime b")] == ["pointwise bonus"] * 16
    assert column(page, 1) == list(MEANS)
    assert ODD in [label.text for label in find(page, "#means .ytick")]
    assert find(page, "img[src=x]") == []
    defined = {term.text for term in find(page, "dt")}
    assert {
        *MEANS,
        *(h.get_attribute("textContent") for h in find(page, ".sortable th")),
    } <= defined


def test_the_reader_picks_agents_tasks_and_protocols(page):
    Select(find(page, "#group")[0]).select_by_value("hard")
    find(page, "[value=pevi]")[0].click()
    assert column(page, 2) == ["70.0", "20.0"]
    assert len(find(page, "#curves .trace.scatter")) == 2
    find(page, "[value=offline]")[0].click()
    assert (column(page, 2), column(page, 3)) == (["70.0", "20.0"], ["75.0", "25.0"])
    assert len(find(page, "#means .point")) == 4
    assert (
        page.execute_script("return curves.data.map(line => line.x)")
        == [[10, 100, 1000, 10000]] * 4
    )


def test_hovering_shows_a_value(page):
    ActionChains(page).move_to_element(find(page, ".regime")[0]).perform()
    assert "50.0 bcp" in find(page, ".regime ul")[0].text
    page.execute_script("means.scrollIntoView()")
    ActionChains(page).move_to_element(find(page, "#means .point")[1]).perform()
    hover = WebDriverWait(page, 30).until(lambda _: find(page, "#means .hovertext"))
    assert hover[0].text == "bcp, default: 60.0"


def test_a_table_is_downloaded_as_it_is_sorted(page, folder):
    find(page, "#board th")[1].click()
    find(page, "#board .download")[0].click()
    WebDriverWait(page, 30).until(lambda _: (folder / "saved" / "leaderboard.csv").exists())
    saved = pd.read_csv(folder / "saved" / "leaderboard.csv")
    assert saved[["agent", "mean"]].to_numpy().tolist() == [[ODD, 20], ["bcp", 60], ["pevi", 80]]


def test_a_phone_shows_the_scores_and_the_whole_map(browser, folder):
    visit(browser, folder, width=375)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375
    for part in find(browser, ".regime, #board td:nth-child(2), .chart svg.main-svg"):
        assert part.rect["x"] + part.rect["width"] <= 375


def test_each_claim_stands_beside_its_figure_and_verdicts_sort(browser, tmp_path):
    report(ROOT / "results" / "paper", out=tmp_path)
    visit(browser, tmp_path)
    beside = {
        part.find_element("tag name", "img").get_attribute("alt"): part.text
        for part in find(browser, ".claims")
    }
    assert "slope" in beside["study rates"]
    assert "below the truth" in beside["audit"]
    find(browser, "[data-table=claims] summary")[0].click()
    find(browser, "[data-table=claims] th")[5].click()
    verdicts = column(browser, 6, "[data-table=claims]")
    assert verdicts == sorted(verdicts)
    assert len(verdicts) == len(find(browser, ".claims li")) > 20
