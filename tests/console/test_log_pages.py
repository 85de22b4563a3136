"""The overview, the list of decisions and a conversation, in real Chromium."""

import csv
import json
import re
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from proxy.store import Outcome, outcome_entry
from tests.console.rig import announced, by_name, call, log, origin_of
from tests.support.marks import only, whole
from tests.support.program import DENIED, eventually
from tests.support.script import shell

HOUR, DAY = 3600, 86_400


def rows(page):
    return page.locator("a.decision code")


def test_every_figure_of_the_overview_equals_the_list_that_it_links_to(alone, browser):
    console, now, zone = alone(), time.time(), ZoneInfo("Asia/Kathmandu")
    midnight = datetime.now(zone).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(10)
    refused = call("make deploy", "ask", rule="deploy")
    log(
        console,
        call("rm a", "deny", rule="no-rm", mode="observe", agent="ci"),
        *(
            call("rm b", "deny", rule="no-rm", time=now - age)
            for age in (0, 1.5 * HOUR, 7.1 * DAY, 30.1 * DAY)
        ),
        *(call("ls", time=midnight.timestamp() + offset) for offset in (-1, 0, 0)),
        refused,
        outcome_entry(refused, Outcome.REFUSED),
    )
    page = browser(announced(console), timezone_id=zone.key)
    for period in "1h", "30d":
        page.goto(f"{origin_of(console)}/?period={period}")
        expect(page.locator("#total-observed b")).to_have_text("1")
        expect(page.locator("#total-withheld b")).to_have_text("1" if period == "1h" else "3")
        bars = [" ".join(title.split()) for title in page.locator(".chart title").all_text_contents()]
        figures = [
            (link.get_attribute("href"), link.inner_text()) for link in page.locator("[data-figure]").all()
        ]
        assert len(figures) > 10
        for href, text in figures:
            page.locator(f'[data-figure][href="{href}"]').click()
            page.wait_for_selector("#entries")
            assert rows(page).count() == int(text.split()[-1]), href
            page.go_back()
    assert f"{midnight:%b} {midnight.day}: 2 released" in bars


@only("anthropic")
@whole
def test_what_it_did_next_is_only_what_followed(serve, browser, provider, connect):
    proxy = serve()
    provider.play(
        [shell(DENIED), shell("echo sibling")], shell("echo next"), "Done.", shell("echo rerun"), "Done."
    )
    connect(proxy).run()
    connect(proxy).run()
    eventually(lambda: len(proxy.log("--kind", "call")) == 4)
    page = browser(announced(proxy))
    page.locator("a.decision", has_text=DENIED).click()
    expect(page.locator("#following code")).to_have_text(["echo next"])
    expect(page.locator("#following time")).to_have_text(re.compile(r"\d\d:\d\d:\d\d"))
    page.get_by_role("link", name="The whole conversation").click()
    expect(page.locator("#calls code")).to_have_text([DENIED, "echo sibling", "echo next"])
    expect(page.locator("#calls .badge")).to_have_text(["withheld", "released", "released"])
    with page.expect_download() as saved:
        page.get_by_role("link", name="JSON lines").click()
    assert [json.loads(line)["outcome"] for line in saved.value.path().read_text().splitlines()] == [
        "withheld",
        "released",
        "released",
    ]


def test_the_reader_keeps_their_place(alone, browser):
    console = alone()
    log(console, *(call(f"echo old{number}") for number in range(50)))
    page = browser(announced(console))
    page.get_by_role("link", name="See all").click()
    row = page.locator("#entries a.decision", has_text="old10")
    row.scroll_into_view_if_needed()
    place = row.bounding_box()
    log(console, *(call(f"echo new{number}") for number in range(60)))
    expect(page.get_by_role("button", name="Show newer entries")).to_be_visible()
    assert row.bounding_box() == place
    row.click()
    expect(page.get_by_role("heading", name="The call")).to_be_visible()
    page.go_back()
    assert row.bounding_box() == place
    page.get_by_role("button", name="Show newer entries").click()
    expect(rows(page).first).to_have_text("echo new59")

    page.get_by_role("button", name="Live").click()
    rows(page).first.click()
    expect(page.get_by_role("heading", name="The call")).to_be_visible()
    log(console, call("echo latest"))
    page.go_back()
    expect(page.get_by_role("button", name="Paused")).to_be_visible()
    expect(rows(page).first).to_have_text("echo new59")
    page.get_by_role("button", name="Paused").click()
    expect(rows(page).first).to_have_text("echo latest")


def test_search_filters_and_export(alone, browser):
    console, old = alone(), datetime.now() - timedelta(5)
    first, *_ = log(
        console,
        call("rm -r Build", agent="Nightly-CI", time=old.timestamp()),
        call("=cmd()", "deny", rule="own.formulas", told="No rule permits this."),
        *(call("ls", agent="other") for _ in range(60)),
    )
    page = browser(announced(console))
    page.get_by_role("link", name="See all").click()
    expect(page.locator("#total")).to_have_text("62 decisions")
    for words in "rm", "BUILD rm", first.id:
        page.get_by_role("searchbox").fill(words)
        page.keyboard.press("Enter")
        page.wait_for_url(re.compile(f"q={words[:2]}"))
        expect(rows(page)).to_have_text(["rm -r Build"])
    expect(page.locator("#known-agent option")).to_have_count(3)
    day = str(old.date())
    for fields, shown in [
        ({"Agent": "nightly"}, "rm -r Build"),
        ({"From": day, "To": day}, "rm -r Build"),
        ({"Agent": "(unnamed)"}, "=cmd()"),
    ]:
        page.get_by_role("link", name="Clear").click()
        expect(rows(page)).to_have_count(50)
        page.get_by_text("Dates and names").click()
        for name, value in fields.items():
            page.get_by_label(name, exact=True).fill(value)
        page.get_by_role("button", name="Search").click()
        expect(rows(page)).to_have_text([shown])
    with page.expect_download() as saved:
        page.get_by_role("link", name="CSV").click()
    [row] = csv.DictReader(saved.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert (saved.value.suggested_filename, row["summary"]) == ("callgate-decisions.csv", "'=cmd()")


def test_another_teams_calls_are_in_no_search_suggestion_or_export(alone, store):
    console = alone(store=store)
    names = {"agent": "zebra", "rule": "zebra", "tool": "zebra", "subject": "zebra"}
    theirs, _ = log(console, call("echo zebra", team="b", **names), call("echo ours", team="a"))
    user = by_name(console, "ann", "viewer", "a")
    for query in {}, {"q": "echo"}, {"export": "csv"}, {"export": "jsonl", "q": "ECHO"}:
        text = user.get("/decisions", **query).text
        assert "echo ours" in text and "zebra" not in text
    assert user.get("/decisions", team="b", export="csv").status_code == 403
    assert user.get(f"/decisions/{theirs.id}/conversation", export="csv").status_code == 404
    for query in (
        {"from": "soon"},
        {"from": "2027-02-01", "to": "2027-01-01"},
        {"export": "x"},
        {"outcome": "x"},
    ):
        assert user.get("/decisions", **query).status_code == 400
    assert user.get("/decisions", **{"from": "0001-01-01", "to": "9999-12-31"}).status_code == 200


def test_the_empty_overview_gives_the_proxys_address_and_cut_names_can_be_read(serve, browser):
    proxy, name = serve(), "a-very-long-name-" * 8
    page = browser(announced(proxy))
    expect(page.locator("#welcome")).to_contain_text(f"OPENAI_BASE_URL={proxy.origin}/v1")
    log(proxy, call("ls", agent=name))
    cut = page.locator("#latest .clip", has_text=name)
    cut.hover()
    expect(cut).to_have_attribute("title", name)
    page.set_viewport_size({"width": 375, "height": 800})
    assert cut.evaluate("name => name.scrollWidth <= name.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
