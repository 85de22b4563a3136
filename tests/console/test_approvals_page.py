"""The Approvals page in real Chromium."""

import re

from playwright.sync_api import expect

from tests.console.rig import announced, in_background
from tests.console.test_browser import go
from tests.support.marks import only, streamed
from tests.support.program import ASKED, POLICY
from tests.support.script import shell

HELD = {"id": "held", "effect": "ask", "command": "touch held", "wait": 100}


@only("chat")
@streamed
def test_held_calls_come_first_with_their_time_and_answers_say_who_and_how(serve, browser, provider, connect):
    proxy = serve(
        policy=POLICY | {"rules": [*POLICY["rules"], HELD], "profiles": [{"agent": "*", "notes": True}]}
    )
    earlier, agent = connect(proxy), connect(proxy)
    provider.play(shell(ASKED), "Stopped.", [shell("touch held a"), shell("touch held b")], "Fine.", "Done.")
    reply = re.search(r"approve cg\w+", earlier.run().text)[0]
    page = browser(announced(proxy))
    go(page, "Approvals")
    cards = page.locator(".request")
    expect(cards).to_contain_text([ASKED])
    run = in_background(agent.run)
    expect(cards.last).to_have_attribute(
        "data-guard", re.compile(r"\d")
    )  # It has moved, so it takes no click.
    expect(page.locator(".request.held")).to_have_count(2)
    expect(cards.last).to_contain_text(ASKED)
    page.reload()
    expect(cards).to_contain_text(["touch held a", "touch held b", ASKED])
    left = cards.first.locator("[data-seconds-left]")
    expect(left).not_to_have_text(left.inner_text())
    assert 0 < int(left.inner_text()) < 100

    cards.first.get_by_label("Your words").fill("Not that one.")
    cards.first.get_by_role("button", name="Refuse").click()
    expect(cards.first).to_contain_text(re.compile(r"refused\s*by local in the console.*Not that one", re.S))
    earlier.run(reply)
    expect(cards.last).to_contain_text(
        re.compile(r"approved\s*by chat:user in the agent's chat.*Not used", re.S)
    )
    proxy.cli("allow", "last")
    expect(cards.nth(1)).to_contain_text(re.compile(r"approved\s*by cli\S* with callgate allow"))
    run.result(60)
    assert agent.ran == ["touch held b"]
    page.reload()
    expect(page.locator(".answers > a")).to_contain_text(["touch held b", ASKED, "touch held a"])
