"""The pages in Chromium."""

import tempfile
import time
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

from agent.records import NodeLoad
from tests.support import browser as chromium
from tests.support.advice import gpu, job, run_on, serial
from tests.support.browser import DESKTOP, PHONE
from tests.support.hubs import Hub
from tests.support.pages import AS_SHOWN, HOSTILE
from tests.support.records import BOB, HOUR
from tests.support.running import node_agent, until

PAGES = ["jobs", "jobs?sort=unused-memory", "usage", "nodes"]
PAGES += (f"job?id={job}" for job in (7, 8, 9, 10, 404))

# The lowest contrast of any text with what lies behind it, as WCAG defines that.
LEAST_CONTRAST = """
const light = colour => {
  const [r, g, b] = colour.match(/[\\d.]+/g).map(part => part / 255)
    .map(part => part <= .04045 ? part / 12.92 : ((part + .055) / 1.055) ** 2.4);
  return .2126 * r + .7152 * g + .0722 * b + .05;
};
const behind = element => {
  const colour = getComputedStyle(element).backgroundColor;
  return colour == "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
};
return Math.min(...[...document.querySelectorAll("body *")]
  .filter(each => each.checkVisibility() && [...each.childNodes].some(node => node.data?.trim()))
  .map(each => {
    const style = getComputedStyle(each);
    const pair = [each.ownerSVGElement ? style.fill : style.color, behind(each)].map(light);
    return Math.max(...pair) / Math.min(...pair);
  }));
"""
OVERFLOWING = """
const boxes = [document.documentElement, ...document.querySelectorAll(".table")];
return boxes.filter(each => each.scrollWidth > each.clientWidth).map(each => each.ariaLabel);
"""


@pytest.fixture(scope="module")
def hub():
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        hub, when = Hub(Path(directory) / "hub"), {"start": int(time.time()) - 2 * HOUR}
        names = {"name": HOSTILE, "account": HOSTILE, "programs": [{"name": HOSTILE}]}
        load = NodeLoad(jobs=1, cpus_online=16, cpus_allocated=8, cpu_used_percent=40)
        hub.send(
            serial(7, name="md", **when),
            run_on(gpu(0, 90), gpu(1, None), job=8, **names, **when),
            *(job(9, host=f"n{n}", busy=[n % 9] * 4, nodes=60, **when | BOB) for n in range(60)),
            *(job(11 + n, array_id=f"10_{n}", state="FAILED", **when) for n in range(3)),
            node={"load": load},
        )
        hub.send(job(20, host="sick", **when), node={"problems": ("expected 4 GPUs, found 3",)})
        yield hub
        hub.kill()


@pytest.fixture(scope="module")
def any_browser():
    if not chromium.is_installed():
        pytest.skip("needs chromium and chromedriver")
    with chromium.chromium() as browser:
        yield browser


@pytest.fixture
def browser(any_browser, hub):
    """It has signed in, by the keyboard."""
    any_browser.look()
    any_browser.open(hub.get("link")["url"])
    until(lambda: any_browser.run("return document.activeElement.textContent == 'Sign in'"))
    any_browser.leave_by(lambda: keys(any_browser, Keys.ENTER))
    any_browser.complaints()
    return any_browser


def keys(browser, *pressed):
    ActionChains(browser.driver).send_keys(*pressed).perform()


def show(browser, hub, target):
    return browser.open(f"https://127.0.0.1:{hub.port}/{target}")


@pytest.mark.parametrize(
    ("width", "scheme", "media"),
    [
        (DESKTOP, "light", "screen"),
        (DESKTOP, "dark", "screen"),
        (PHONE, "dark", "screen"),
        (700, "dark", "print"),
    ],
)
def test_each_page_fits_can_be_read_and_fetches_nothing(browser, hub, width, scheme, media):
    browser.look(width, scheme, media)
    for target in PAGES:
        show(browser, hub, target)
        assert browser.run(OVERFLOWING) == [], target
        assert browser.run(LEAST_CONTRAST) >= 4.5, target
        ground = browser.run("return getComputedStyle(document.body).backgroundColor")
        assert (ground == "rgb(18, 22, 28)") == (scheme == "dark" and media == "screen")
        assert browser.run("return performance.getEntriesByType('resource')") == []
        assert [each for each in browser.complaints() if "status of 404" not in each] == []
        assert browser.all("header")[0].is_displayed() == (media == "screen")
        for each in browser.all("input:not([type=hidden]), select, svg.plot"):
            assert each.accessible_name or not each.is_displayed(), target


def test_the_keyboard_alone_searches_and_reaches_a_job(browser):
    keys(browser, Keys.TAB, Keys.ENTER, Keys.TAB, "MD")
    assert browser.run("return getComputedStyle(document.activeElement).outlineStyle") == "solid"
    browser.leave_by(lambda: keys(browser, Keys.ENTER))
    assert "q=MD" in browser.driver.current_url
    for _ in range(30):
        if browser.run("return document.activeElement.textContent") != "7 md":
            keys(browser, Keys.TAB)
    browser.leave_by(lambda: keys(browser, Keys.ENTER))
    assert browser.text("h1").startswith("Job 7 (md)")


def test_the_options_are_copied(browser, hub):
    show(browser, hub, "job?id=7")
    allowed = {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    browser.driver.execute_cdp_cmd("Browser.grantPermissions", allowed)
    browser.all("button.copy")[0].click()
    until(lambda: browser.text("button.copy") == "Copied")
    assert browser.run("return navigator.clipboard.readText()") == "--cpus-per-task=1 --mem=1300M"


def test_support_goes_from_a_sum_to_its_jobs_and_on_to_a_node(browser):
    for link in ("Usage", "bob", "9", "n9"):
        browser.follow(link)
    assert "on n9 (1 of its 60 nodes)" in browser.text("h1")
    browser.press("header button")
    assert browser.text("h1") == "Sign in"


def test_a_name_stays_text_and_the_policy_would_stop_one_that_did_not(browser, hub, tmp_path):
    file = tmp_path / "job.html"
    file.write_text(node_agent("report", "8", "--html", "--socket", hub.socket).stdout)
    for url in (f"https://127.0.0.1:{hub.port}/job?id=8", file.as_uri()):
        assert AS_SHOWN in browser.open(url).text("h1")
        assert browser.complaints() == []
        browser.run("document.body.innerHTML += '<img src=x onerror=window.isRun=1>'")
        until(lambda: any("inline event handler" in each for each in browser.complaints()))
        assert browser.run("return window.isRun") is None
