"""The console in real Chromium."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
from playwright.sync_api import expect

from tests.console.rig import KEY, MARKUP, add_login, announced, call, in_background, log, origin_of, waiting
from tests.support.marks import only, streamed
from tests.support.program import ASKED, DENIED, RULE, eventually
from tests.support.script import Call, by_history, shell


def go(page, name):
    page.get_by_role("link", name=re.compile(rf"^{name}\s*\d*$")).first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def type_keys(page, text):
    for character in text:
        page.keyboard.press("Tab" if character == "\t" else character)


def mint(page, agent):
    go(page, "Agents")
    go(page, "Keys")
    page.get_by_label("Agent", exact=True).fill(agent)
    press(page, "Mint key")
    return page.locator("#secret").inner_text()


@only("chat")
@streamed
def test_mint_a_key_and_watch_its_denial_arrive(serve, browser, provider, connect):
    proxy = serve()
    page = browser(announced(proxy))
    assert "#" not in page.url
    key = mint(page, "till")
    expect(page.locator("#keys")).to_contain_text("till")
    page.reload()
    expect(page.locator("#keys")).to_contain_text("till")
    assert key not in page.content()

    go(page, "Decisions")
    expect(page.locator("#entries")).to_contain_text("No decisions yet")
    page.get_by_role("searchbox").fill("half typed")
    provider.play(shell(DENIED), "Done.")
    connect(proxy, key=key).run()
    row = page.locator("a.decision")
    expect(row).to_contain_text(re.compile(rf"withheld\s+till\s+bash {DENIED}\s+{RULE}"))
    expect(page.get_by_role("searchbox")).to_have_value("half typed")
    row.click()
    expect(page.locator("main")).to_contain_text("What the model was told")
    page.go_back()
    expect(row).to_be_visible()


@streamed
def test_approve_a_held_call_that_the_sdk_then_receives(serve, browser, provider, connect):
    proxy = serve(policy=waiting(120))
    page, agent = browser(announced(proxy)), connect(proxy)
    go(page, "Approvals")
    provider.play(shell(ASKED), "Done.")
    run = in_background(agent.run)
    expect(page.locator(".request")).to_contain_text(ASKED)
    expect(page).to_have_title(re.compile(r"^\(1\) "))
    assert not agent.ran
    press(page, "Approve once")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert run.result(60).text == "Done."
    assert agent.ran == [ASKED]


@only("anthropic")
@streamed
def test_block_a_tool_on_an_enrolled_proxy(alone, serve, browser, provider, connect):
    console = alone()
    page = browser(announced(console))
    laptop = serve(
        "--enrol", origin_of(console), policy=None, env={"CALLGATE_AGENT_KEY": mint(page, "laptop")}
    )
    provider.play(by_history(shell("ls"), "Done."))

    def ran():
        agent = connect(laptop)
        agent.run()
        return agent.ran

    assert ran() == ["ls"]
    go(page, "Agents")
    page.get_by_role("link", name=re.compile(r"laptop\s+enrolled")).click()
    expect(page.locator("#latest")).to_contain_text("released")
    page.get_by_label("Tool to block").fill("bash")
    press(page, "Block")
    expect(page.get_by_role("button", name="Unblock bash")).to_be_visible()
    eventually(lambda: not ran())
    assert "profile.tools" in provider.last.errors[0]
    expect(page.locator("#latest")).to_contain_text("withheld")


@only("responses")
@streamed
def test_markup_in_an_argument_is_shown_as_text(serve, browser, provider, connect):
    proxy = serve()
    page = browser(announced(proxy))
    provider.play(Call("bash", {"command": f"{ASKED} # {MARKUP}", MARKUP: MARKUP}), "Done.")
    connect(proxy).run()
    for name in "Overview", "Decisions", "Approvals":
        go(page, name)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert not page.locator("main img, main script").count()
    page.get_by_role("link", name="Details").click()
    expect(page.locator(".arguments pre").last).to_have_text(MARKUP)
    assert not page.locator("main img, main script").count() and "taken" not in page.title()


def test_the_queue_never_moves_under_the_pointer(alone, browser):
    console = alone()
    first, _ = log(console, call("echo first", "ask"), call("echo second", "ask"))
    page = browser(announced(console))
    go(page, "Approvals")
    second = page.locator(".request", has_text="echo second")
    second.get_by_label("Your words").fill("Half typed")
    page.keyboard.press("Enter")
    place = second.bounding_box()
    console.cli("allow", first.id)
    log(console, call("echo third", "ask"))
    expect(page.locator(".request")).to_contain_text(["first", "second", "third"])
    expect(page.locator(".request").first.get_by_role("button", name="Approve once")).to_be_disabled()
    assert second.bounding_box() == place
    expect(second.get_by_label("Your words")).to_have_value("Half typed")
    expect(second.get_by_role("button", name="Refuse")).to_be_enabled()


def test_edit_try_replay_save_and_roll_back(alone, browser):
    console = alone()
    log(console, call("npm publish"), call("ls"))
    page = browser(announced(console))
    go(page, "Policy")
    editor = page.get_by_label("The policy, as YAML")
    editor.fill("rules:\n  - id: no-publish")
    for line in "effect: deny", "comand: npm publish":
        page.keyboard.press("Enter")
        page.keyboard.type(line)
    expect(page.locator("#status")).to_contain_text('closest is "command"')
    expect(editor).to_have_attribute("aria-invalid", "true")
    press(page, "Line 4")
    page.keyboard.press("Shift+End")
    page.keyboard.type("    command: npm publish")
    expect(page.locator("#status")).to_contain_text("valid")

    page.get_by_label("A shell command").fill("sh -c 'npm publish'")
    press(page, "Judge it")
    expect(page.locator("#tried")).to_contain_text("no-publish")
    press(page, "Replay")
    expect(page.locator("#replayed .change")).to_contain_text("npm publish")

    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("link", name="Agents").click()
    editor.press("Control+s")
    expect(page.get_by_role("status")).to_have_text("Revision 2 is in force.")
    assert "no-publish" in (console.state / "policy.yaml").read_text()
    go(page, "Revisions")
    page.locator("#revision-1").click()
    press(page, "Roll back to this")
    expect(page.locator("#revision-3")).to_contain_text("current")
    assert "no-publish" not in (console.state / "policy.yaml").read_text()


def test_a_link_from_chat_survives_signing_in_by_keyboard(alone, browser):
    console = alone()
    (ask,) = log(console, call("echo hello", "ask", response="r"))
    password = add_login(console, "alice", "approver")
    page = browser(f"{origin_of(console)}/decisions/{ask.id}")
    type_keys(page, "alice\twrong\n")
    expect(page.get_by_role("alert")).to_have_text("The name or the password is wrong.")
    page.keyboard.press("Control+a")
    page.keyboard.type(f"{password}\n")
    expect(page.locator("main")).to_contain_text("echo hello")
    type_keys(page, "\tNot today\t\n")
    expect(page.locator("#approval")).to_contain_text("alice refused: Not today")
    go(page, "Decisions")
    page.keyboard.type("j\n")
    expect(page.locator("#approval")).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_used_link_says_so_in_another_browser(alone, browser):
    link = announced(alone())
    first = browser(link)
    expect(browser(link).get_by_role("alert")).to_contain_text("has been used")
    first.goto(link)
    expect(first.get_by_role("heading", level=1)).to_have_text("Overview")


def test_a_server_on_another_port_gets_the_cookie_but_nothing_with_it(alone, browser):
    console, heard = alone(), []
    (ask,) = log(console, call("echo private-word", "ask"))
    approve = f"{origin_of(console)}/decisions/{ask.id}/approve"

    class Preview(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<form method="post" action="{approve}"><button>Go</button></form>'.encode())

    page = browser(announced(console))
    with ThreadingHTTPServer(("127.0.0.1", 0), Preview) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}")
        assert page.evaluate("localStorage.length + document.cookie") == "0"
        press(page, "Go")
        expect(page.locator("body")).to_contain_text("other sites are refused")
        server.shutdown()
    assert "callgate" in heard[0]
    with httpx2.Client(headers={"Cookie": heard[0], KEY: "none"}, trust_env=False) as holder:
        assert (
            holder.get(f"{origin_of(console)}/approvals").status_code
            == holder.post(approve).status_code
            == 401
        )
    assert ask.id in console.cli("allow").stdout


def test_every_page_fits_a_phone_and_follows_its_theme(alone, browser):
    console, long = alone(), "x" * 200
    (ask,) = log(console, call(long, "ask", agent=long, team=long, rule=long, tool=long, workspace=long))
    page = browser(announced(console), viewport={"width": 360, "height": 740}, color_scheme="dark")
    paths = "/", "/decisions", f"/decisions/{ask.id}", "/approvals", "/agents", f"/agent?name={long}", "/keys"
    for path in (*paths, "/policy", "/policy/revisions", "/audit"):
        page.goto(origin_of(console) + path)
        page.wait_for_selector("main h1")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 22)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_an_alarm_appears_on_an_open_page_and_a_warned_save_can_be_confirmed(alone, browser, tmp_path):
    rules = "rules: [{id: no-ls, effect: deny, command: ls}]\n"
    (tmp_path / "policy.yaml").write_text(f"{rules}liftable: no-ls\n")
    (team := tmp_path / "team.yaml").write_text(
        "rules: [{id: ok, effect: allow, command: ls, overrides: no-ls}]"
    )
    console = alone(
        config={"teams": {"data": {"policy": str(team)}}}, env={"CALLGATE_STATE_DIR": str(tmp_path)}
    )
    page = browser(announced(console))
    page.click("#to-policy")
    page.fill("#policy-text", rules)
    page.click("#save")
    page.click("text=Save anyway")
    expect(page.locator("#alarms")).to_contain_text("as liftable")
    team.write_text("version: 1")
    expect(page.locator("#alarms")).to_be_hidden()
