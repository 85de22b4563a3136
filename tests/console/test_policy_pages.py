"""The editor, Try, Replay, the rules and the exceptions, in Chromium where it is about a page."""

import json
import re

from playwright.sync_api import expect

from tests.console.rig import MARKUP, add_login, announced, by_link, by_name, call, log, origin_of, words_of
from tests.support.program import eventually, write_yaml
from tests.support.teams import call as request


def rule(name, command, more=""):
    return f"  - id: {name}\n    effect: deny\n    command: {command}\n{more}"


BASE = f"# Ours\nversion: 1\nrules:\n{rule('no-deploy', 'make deploy')}"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def opened(browser, console, path, role="admin", name="ann"):
    password = add_login(console, name, role)
    page = browser(origin_of(console) + path)
    sign_in(page, name, password)
    return page, password


def sign_in(page, name, password):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")
    page.wait_for_selector("#waiting", state="attached")


def saved_text(console):
    return (console.state / "policy.yaml").read_text()


def tried(user, **form):
    return words_of(user.do("/policy/try", **form)["html"])


def test_two_editors_changes_both_survive(alone, browser):
    console = alone()
    bob = by_name(console, "bob", "admin")
    bob.save(BASE)
    page, _ = opened(browser, console, "/policy")
    editor = page.locator("#policy-text")
    editor.fill(BASE + rule("anns", "a"))
    bob.save(BASE + rule("bobs", "b"))
    page.click("#save")
    expect(page.locator("#saved")).to_contain_text(re.compile(r"changed by bob.*\+ +- id: bobs", re.DOTALL))
    both = BASE + rule("bobs", "b") + rule("anns", "a")
    expect(editor).to_have_value(both)
    page.click("#save")
    expect(page.locator("#unsaved")).to_be_hidden()
    assert saved_text(console) == both

    editor.fill(both.replace("# Ours", "# Ann's"))
    bob.save(both.replace("# Ours", "# Bob's"))
    page.click("#save")
    expect(editor).to_have_value(re.compile(r"^<{7} yours\n# Ann's\n={7}\n# Bob's\n>{7}"))
    expect(page.locator("#status")).to_contain_text("keep one")


def test_typing_during_a_save_and_signing_out_lose_nothing(alone, browser):
    console, held = alone(), []
    page, password = opened(browser, console, "/policy")
    editor = page.locator("#policy-text")
    editor.fill(BASE)
    page.route("**/policy", lambda route: held.append(route), times=1)
    page.click("#save")
    editor.fill(f"{BASE}# More\n")
    expect(page.locator("#status")).to_contain_text("1 rule of its own")
    held[0].continue_()
    expect(page.locator("#notice")).to_contain_text("is in force")
    expect(page.locator("#unsaved")).to_be_visible()
    assert saved_text(console) == BASE

    press(page, "Sign out")
    sign_in(page, "ann", password)
    page.click("#to-policy")
    expect(editor).to_have_value(f"{BASE}# More\n")
    page.click("#save")
    expect(page.locator("#unsaved")).to_be_hidden()
    assert saved_text(console) == f"{BASE}# More\n"

    editor.fill(BASE.replace("effect: deny", "effect deny"))
    expect(page.locator("#status")).to_contain_text(re.compile(r'Line 5.*write "effect: deny"', re.DOTALL))


def test_replay_shows_what_the_draft_changes_and_reaches_every_call(alone, browser, tmp_path):
    team = write_yaml(tmp_path / "team.yaml", "rules: [")
    console = alone(config={"teams": {"broken": {"policy": str(team)}}})
    log(
        console,
        *(call(f"npm publish {n}") for n in range(60)),
        call("ls", team="broken"),
        call("yarn publish"),
    )
    log(console, call("make deploy", "deny", rule="no-deploy"))
    kept = rule("no-yarn", "yarn publish") + rule("no-publish", "npm publish")
    by_name(console, "bob", "admin").save(f"{BASE}{kept}    mode: observe\n")
    page, _ = opened(browser, console, "/policy")
    page.fill("#policy-text", f"rules:\n{kept}")
    press(page, "Replay")
    expect(page.locator("#replay-totals")).to_have_text(re.compile(r"Changed\s*61\s*Same\s*1\s*Unknown\s*1"))
    expect(page.locator(".change header")).to_contain_text(
        [
            re.compile(r"observed\s*no-publish\s*→\s*deny"),
            re.compile(r"deny\s*no-deploy\s*→\s*allow"),
            "does not load",
        ]
    )
    press(page, "List all 60")
    expect(page.locator("#group-1 a")).to_have_count(50)
    press(page, "Older")
    expect(page.locator("#group-1 a")).to_contain_text([f"npm publish {n}" for n in range(9, -1, -1)])


def test_replay_sees_a_profiles_mode_and_the_command_uses_the_policy_in_force(alone):
    console = alone()
    user, observing = by_link(console), f"{BASE}profiles: [{{agent: ci, mode: observe}}]\n"
    log(
        console,
        call("make deploy", "deny", rule="no-deploy", agent="ci", mode="observe"),
        call("yarn publish"),
    )
    user.save(observing.replace("rules:\n", f"rules:\n{rule('no-yarn', 'yarn publish')}"))
    draft = write_yaml(console.folder / "new.yaml", BASE + rule("no-yarn", "yarn publish"))
    assert console.cli("replay", "--policy", draft).stdout.splitlines()[:3] == [
        "Replayed 2 calls: 1 changed, 1 same, 0 unknown.",
        "",
        "observed [no-deploy] -> deny [no-deploy]: 1 call",
    ]


def test_try_gives_the_verdict_of_the_real_call(serve, browser, tmp_path):
    team = write_yaml(tmp_path / "team.yaml", f"rules:\n{rule('no-date', 'date')}")
    proxy = serve(policy=None, config={"teams": {"shop": {"policy": str(team)}, "bank": {}}})
    user = by_name(proxy, "root", "admin")
    key = user.mint("till", team="shop")
    user.do("/agent/block", name="till", tool="refund")

    def real(tool, arguments):
        return request(proxy, "/v1/evaluate", key, {"tool_name": tool, "arguments": arguments}).json()[
            "allow"
        ]

    eventually(lambda: not real("refund", {}))
    for tool, arguments in ("refund", {}), ("bash", {"command": "date"}), ("bash", {"command": "ls"}):
        said = tried(user, tool=tool, call=json.dumps(arguments), agent="till", text="version: 1")
        assert said.split()[0] == ("allow" if real(tool, arguments) else "deny")
    assert (
        by_name(proxy, "eve", "viewer", "bank").post("/policy/try", call="ls", agent="till").status_code
        == 403
    )
    example = rule("no-ls", "ls", "    examples: {allow: [{command: date, team: shop}]}\n")
    assert "got deny by no-date" in words_of(user.do("/policy/check", text=f"rules:\n{example}")["html"])

    page, _ = opened(browser, proxy, "/policy")
    page.get_by_label("A shell command").fill('{"command": "date"}')
    press(page, "Judge it")
    expect(page.locator("#tried")).to_contain_text("name the tool")
    page.get_by_label("Tool", exact=True).fill("Bash")
    page.get_by_label("Agent", exact=True).fill("till")
    user.do("/agent/mode", name="till", mode="observe")
    press(page, "Judge it")
    expect(page.locator("#tried")).to_contain_text(re.compile(r"observed\s*no-date"))
    expect(page.locator("#tried")).to_contain_text(
        f"in {page.get_attribute('[name=workspace]', 'placeholder')},"
    )


def test_an_exception_has_a_reason_a_place_in_the_list_and_an_undo(alone, browser):
    console = alone()
    bob = by_name(console, "bob", "admin")
    bob.save(BASE)
    denial, blocked = log(
        console,
        call("make deploy", "deny", rule="no-deploy", agent="ci", team="shop"),
        call("ls", "deny", rule="profile.tools", agent="ci"),
    )
    assert "Add an exception" not in bob.read(f"/decisions/{blocked.id}")
    page, _ = opened(browser, console, f"/decisions/{denial.id}")
    page.get_by_label("Why it needs").fill(MARKUP)
    press(page, "Add an exception")
    for words in "make deploy", "no-deploy", "the agent ci of the team shop", "by ann", MARKUP:
        expect(page.locator(".exception")).to_contain_text(words)

    assert "already allows" in bob.post(f"/decisions/{denial.id}/exception").json()["error"]
    assert "Add an exception" not in bob.read(f"/decisions/{denial.id}")
    assert [each["tool"] for each in console.log("--kind", "admin")].count("policy.exception") == 1
    own, other = by_name(console, "tess", "admin", "shop"), by_name(console, "eve", "admin", "bank")
    assert "make deploy" in own.read("/exceptions") and "make deploy" not in other.read("/exceptions")
    name = re.search(r"exception-\w+", saved_text(console))[0]
    assert own.post("/exceptions/remove", id=name).status_code == 403
    assert bob.post("/exceptions/remove", id=name, was="other").status_code == 409

    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Remove")
    expect(page.locator("#exceptions")).to_contain_text("No exceptions")
    assert saved_text(console) == BASE
    bob.save(f"{BASE}  - {{id: mine, effect: allow, command: make, overrides: no-deploy}}\n", note="By hand")
    assert "by bob Why By hand" in bob.read("/exceptions")


def test_the_command_adds_an_exception_to_a_named_file_which_keeps_its_mode_and_link(alone, tmp_path):
    console, link = alone(), tmp_path / "link.yaml"
    path = write_yaml(tmp_path / "real.yaml", BASE.replace("deny", "ask"))
    link.symlink_to(path)
    link.chmod(0o640)
    (ask,) = log(console, call("make deploy", "ask", rule="no-deploy"))
    console.cli("allow", ask.id, "--always", "--policy", link, "-m", "Only staging")
    assert link.is_symlink() and link.stat().st_mode & 0o777 == 0o640 and "Only staging" in link.read_text()
    assert console.cli("check", "make deploy", "--policy", link).stdout.startswith("allow")


def test_a_rule_is_found_read_and_switched(alone, browser):
    console = alone()
    bob = by_name(console, "bob", "admin")
    bob.save(BASE)
    log(
        console,
        *(call("git reset --hard", "deny", rule="git.discard", team=team) for team in ("shop", "bank")),
    )
    page, _ = opened(browser, console, "/rules?q=RESET+--hard")
    row = page.locator(".row.rule", has_text="git.discard")
    row.get_by_role("button", name="Observe").click()
    expect(row.get_by_role("button", name="Observe")).to_have_attribute("aria-pressed", "true")
    assert saved_text(console).startswith(BASE) and tried(bob, call="git reset --hard").startswith("observed")
    assert (
        "someone set" in bob.post("/rule/switch", id="git.discard", state="off", was="enforce").text.lower()
    )
    row.get_by_role("link", name="2 stopped").click()
    expect(page.locator("a.decision")).to_have_count(2)

    tess = by_name(console, "tess", "admin", "shop")
    assert "1 stopped" in (shown := tess.read("/rules")) and "no-deploy" not in shown
    assert tess.get("/rule", id="no-deploy").status_code == 404
    assert tess.get("/rules", team="bank").status_code == 403
    assert tess.post("/rule/switch", id="git.discard", state="off").status_code == 403
    assert "git reset --hard" in tess.read("/rule", id="git.discard")

    assert re.search(r"(?m)^git\.discard +observe +ask +2 ", console.cli("policy", "rules").stdout)
    assert "git reset --hard" in console.cli("policy", "rules", "git.discard").stdout
    assert json.loads(console.cli("policy", "rules", "no-deploy", "--json").stdout)["state"] == "enforce"


def test_an_agents_page_says_what_is_in_force(alone, browser, tmp_path):
    team = write_yaml(tmp_path / "team.yaml", "version: 1")
    console = alone(config={"teams": {"shop": {"policy": str(team)}}})
    log(console, call("ls", agent="ci"))
    bob = by_name(console, "bob", "admin")
    page, _ = opened(browser, console, "/agent?name=ci")
    bob.save("profiles: [{agent: ci, mode: observe}]")
    assert "observe" in bob.read("/agents") and "enforce" not in bob.read("/agents")
    page.get_by_label("Tool to block").fill("bash")
    press(page, "Block")
    expect(page.locator("#notice")).to_contain_text("nothing is stopped")

    bob.do("/agent/mode", name="ci", mode="enforce")
    page.get_by_label("Mode").select_option("observe")
    press(page, "Set mode")
    expect(page.get_by_role("alert")).to_contain_text("set the mode to enforce meanwhile")
    press(page, "Set mode")
    expect(page.locator("#notice")).to_contain_text("now judged in observe mode")

    (tmp_path / "team.yaml").write_text("version: 1\nrules: 3\n")
    eventually(lambda: "broken" in bob.read("/policy", team="shop"))
    page.goto(f"{origin_of(console)}/policy?team=shop")
    expect(page.locator("#team-fault")).to_contain_text(re.compile("line 2.*last good text", re.DOTALL))


def test_a_sign_in_link_leads_to_the_shared_address_and_a_double_click_mints_one_key(alone, browser):
    console = alone()
    first = browser(f"{origin_of(console)}/keys?q=till")
    expect(first.get_by_role("heading", level=1)).to_have_text("Sign in")
    page = first.context.new_page()
    page.goto(announced(console))
    expect(page).to_have_url(f"{origin_of(console)}/keys?q=till")
    page.get_by_label("Agent", exact=True).fill("till")
    page.get_by_role("button", name="Mint key").dblclick(delay=200)
    expect(page.locator("#secret")).to_be_visible()
    press(page, "Mint key")  # Playwright declines the question.
    page.reload()
    expect(page.locator(".row.key")).to_have_count(1)


def test_a_webhook_without_the_consoles_address_is_warned_of(alone, shared_provider):
    console = alone(config={"webhooks": [{"url": shared_provider.url}]})
    eventually(lambda: "set console.url" in console.stderr)


def test_the_editor_does_not_save_a_line_that_joins_the_value_above(alone):
    client = by_link(alone())
    text = "rules:\n  - id: a\n    effect: deny\n    command: npm publish\n      message Use CI\n"
    response = client.post("/policy", text=text, base=client.base())
    assert response.status_code == 400 and "indented too far" in response.text
