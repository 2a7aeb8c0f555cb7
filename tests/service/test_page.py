"""The explorer in headless Chromium, used as a person would."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount

import suffice
from tests.service import lending
from tests.service.lending import DATA, HOME, MARKUP, explainer_of, retyped
from tests.service.live import serving

CHROMIUM = shutil.which("chromium")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="needs chromium"),
    pytest.mark.filterwarnings("ignore::suffice.SufficeWarning"),
]
TOKEN = "a-token-of-enough-letters"
PREDICTED = lending.LENDER.predict(DATA)
DECLINED = next(
    at
    for at in DATA.index[(PREDICTED == "decline") & DATA.income.notna()]
    if lending.LENDER.predict(retyped(at, {"income": "89000"})) == "accept"
)


@pytest.fixture(scope="module")
def address():
    lender = suffice.app(explainer_of(lending.LENDER), recourse={"exclude": [HOME]}, n_workers=2)
    tariff = suffice.app(explainer_of(lending.TARIFF), token=TOKEN, n_workers=2)
    with serving(Starlette(routes=[Mount("/tariff", tariff), Mount("", lender)])) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, address):
    """On a declined row. No script may fail or be injected, and nothing be sought elsewhere."""
    page, faults, fetched = browser.new_page(), [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{address}/#row={DECLINED}&vary=income")
    yield settled(page)
    assert faults == []
    assert page.locator("img").count() == 0
    assert all(url.startswith(address) and "?" not in url for url in fetched)
    page.close()


def settled(page):
    expect(page.locator("#decision p").first).to_be_visible()
    expect(page.locator("[aria-busy=true], .draft")).to_have_count(0)
    return page


def press(page, name, within="body"):
    settled(page).locator(within).get_by_role("button", name=name, exact=True).click()


def decided(page):
    return settled(page).locator("#decision b").inner_text()


def value(page, name):
    return page.locator("#fields").get_by_label(name, exact=True)


def test_the_keyboard_finds_a_row_and_turns_its_decision_along_the_scale(page):
    page.get_by_role("button", name="Next row").click()
    page.get_by_role("searchbox").fill(f"a{DECLINED}")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"id A{DECLINED}")
    if not settled(page).get_by_label("Scale of income").is_visible():
        page.get_by_role("button", name="income").press("Enter")
    assert decided(page) == "decline"
    page.get_by_label("Scale of income").press("End")
    assert decided(page) == "accept"
    expect(page.get_by_label("Scale of income")).to_have_attribute(
        "aria-valuetext", "89000: accept"
    )
    expect(page.locator("#conditions .claim")).to_contain_text("predicts accept")


def test_the_address_holds_the_state_and_a_drag_is_one_step_back(page):
    box = page.get_by_role("slider").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 20)
    page.mouse.down()
    for share in (0.3, 0.6, 1.1):
        page.mouse.move(box["x"] + share * box["width"], box["y"] + 20, steps=5)
        page.wait_for_timeout(150)
    page.mouse.up()
    expect(value(page, "income")).to_have_value("89000")
    page.go_back()
    expect(value(page, "income")).to_have_value(f"{DATA.income[DECLINED]:.0f}")
    assert decided(page) == "decline"
    page.go_forward()
    page.reload()
    assert decided(page) == "accept"
    press(page, "Undo changes")
    assert decided(page) == "decline"


def test_a_row_can_be_typed_in_whatever_its_kinds_of_value(page):
    press(page, "New row")
    value(settled(page), "income").fill("")
    value(page, "opened").fill("2020-09-09")
    value(page, "town").fill("town 3")
    value(page, "bill").fill("49")
    value(page, "bill").press("Enter")
    value(page, HOME).select_option(index=2)
    value(page, "__proto__").select_option("True")
    value(page, "region").select_option("west")
    with page.expect_download() as download:
        press(page, "Download", "#conditions")
    saved = json.loads(Path(download.value.path()).read_text())
    row = saved["question"]["row"]
    typed = {"income": None, "town": "town 3", "bill": 49, HOME: MARKUP, "__proto__": True}
    assert row == row | typed | {"north": 0, "south": 0, "west": 1}
    assert row["opened"]["value"][0].startswith("2020-09-09")
    assert suffice.verify(saved, lending.LENDER, DATA, feature_titles={"rate": f"rate {MARKUP}"})


def test_a_plan_keeps_what_is_locked_and_can_be_verified_and_tried(page):
    press(page, "What would change it?")
    expect(page.get_by_role("checkbox", name=HOME)).to_be_disabled()
    expect(page.get_by_role("checkbox", name=HOME)).to_be_checked()
    page.get_by_role("checkbox", name="bill").check()
    press(page, "Verify", "#plans")
    expect(page.locator("#plans summary")).to_contain_text("Verified")
    press(page, "Try plan 1")
    assert decided(page) == "accept"
    assert "set." in page.url
    assert "set.bill" not in page.url


def test_values_can_be_ticked_marked_unknown_and_weighted(page):
    press(page, "Unknown values")
    page.get_by_role("checkbox", name="income").check()
    expect(page.locator("#announcement")).to_contain_text("Not settled: with income unknown")
    press(page, "Other reasons")
    page.locator("#picks").get_by_label("income").fill("2.5")
    page.keyboard.press("Enter")
    expect(page.locator("#preferred")).to_contain_text("of greatest weight")
    press(page, "Verify each reason")
    expect(page.locator("#preferred summary")).to_contain_text("Verified")
    press(page, "Is this enough?")
    page.get_by_role("checkbox", name="town").check()
    press(page, "Tick these")
    expect(page.locator("#audit")).to_contain_text("Yes, these values are enough")
    page.get_by_role("checkbox", name="income").uncheck()
    press(page, "Try this counterexample")
    assert decided(page) == "accept"


def test_a_slow_panel_shows_that_it_works_holds_up_no_other_and_is_aborted(page):
    held = []
    page.route("**/explorer/conditions", lambda route: held.append(route), times=1)
    value(page, "income").fill("89000")
    page.keyboard.press("Enter")
    expect(page.locator("#strongest")).to_contain_text("towards accept")
    expect(page.locator("#conditions")).to_have_attribute("aria-busy", "true")
    expect(page.locator("#conditions")).to_have_class("slow")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("conditions")):
        page.get_by_role("button", name="Undo changes").click()
    assert len(held) == 1
    expect(settled(page).locator("#conditions .claim")).to_contain_text("predicts decline")


def test_a_server_that_is_gone_leaves_no_stale_answer(page):
    page.route("**/explorer/strongest", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Next row").click()
    expect(page.locator("#strongest")).to_have_text("The server does not answer. Try again")
    press(page, "Try again")
    expect(page.locator("#strongest")).to_contain_text("push most")


def test_nothing_is_wider_than_a_phone(page, address):
    page.set_viewport_size({"width": 360, "height": 700})
    for tab in ("why", "plans", "unknown", "audit", "preferred"):
        page.goto(f"{address}/#row=1&tab={tab}&tick=rate&unknown=rate&vary=town")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"id A1{MARKUP}")
        page.get_by_role("searchbox").fill("img")
        assert settled(page).evaluate("document.documentElement.scrollWidth") == 360


def test_a_token_is_asked_for_once_and_a_tariff_has_a_distance(page, address):
    page.goto(f"{address}/tariff/#row=2")
    for token in ("wrong", TOKEN):
        page.get_by_label("token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_count(int(token != TOKEN))
    assert decided(page) == f"{lending.TARIFF.predict(DATA[2:3])[0]:.5g}"
    page.reload()
    page.get_by_label("within").fill("75")
    page.keyboard.press("Enter")
    expect(page.locator("#conditions")).to_contain_text("stays within 75")
    assert TOKEN not in page.url
    assert page.request.post(f"{address}/tariff/explorer/search").status == 401
    assert "explorer" not in str(page.request.get(f"{address}/openapi.json").json()["paths"].keys())
