"""What the pages show and what their forms do, over HTTP."""

import html
import re
import time

from proxy.store import Record
from tests.console.rig import MARKUP, by_link, call, log, words_of
from tests.support.marks import only, whole
from tests.support.program import ADVICE, DENIED, POLICY, RULE, eventually
from tests.support.script import by_history, shell

NO_PUBLISH = "rules:\n  - id: no-publish\n    effect: deny\n    command: npm publish\n"


def listed(user, **query):
    return re.findall(r"<code>echo (\w+)", user.get("/decisions", **query).text)


def test_an_empty_store_gives_advice(alone):
    user = by_link(alone())
    for path, words in {
        "/": "callgate run -- claude",
        "/decisions": "No decisions yet",
        "/approvals": "Nothing is waiting",
        "/agents": "No agents yet",
        "/keys": "No keys yet",
        "/policy/revisions": "No revisions yet",
    }.items():
        assert words in user.read(path)


def test_the_overview_counts_its_period(alone, store):
    console = alone(store=store)
    old = call("echo old", "deny", rule="ancient", time=time.time() - 3 * 86_400)
    log(console, old, call("ls"), call("ls", agent="ci"), call("rm", "deny", rule="no-rm", agent="ci"))
    user = by_link(console)
    today = user.read("/")
    assert "Released 2 Withheld 1" in today and "no-rm 1 / 1" in today and "ci 1 / 2" in today
    assert "Released 2 Withheld 2" in user.read("/", period="7d")


def test_filters_search_and_paging(alone, store):
    console = alone(store=store)
    log(
        console,
        call("echo old", time=time.time() - 7200),
        call("echo denied 100%", "deny", rule="r", agent="ci"),
        call("echo asked", "ask", subject="ann"),
        *(call(f"echo n{number}") for number in range(60)),
    )
    user = by_link(console)
    assert listed(user, verdict="stopped") == ["asked", "denied"]
    assert listed(user, q="100%") == listed(user, rule="r") == listed(user, agent="ci") == ["denied"]
    assert listed(user, subject="ann") == listed(user, q="ASKED") == ["asked"]
    assert (listed(user, q="echo old"), listed(user, q="echo old", since="1h")) == (["old"], [])
    older = html.unescape(
        re.search(r'href="([^"]*before=[^"]*)"', user.get("/decisions", q="echo n*").text)[1]
    )
    assert re.findall(r"echo n(\d+)", user.read(older)) == [str(number) for number in range(9, -1, -1)]


@only("anthropic")
@whole
def test_a_decisions_page_tells_the_whole_story(serve, provider, connect):
    proxy = serve()
    provider.play(
        shell(f"cd /tmp && {DENIED}"), shell("touch other"), shell("ls -l"), "Done.", shell("pwd"), "Done."
    )
    connect(proxy).run()
    connect(proxy).run()
    eventually(lambda: len(proxy.log("--kind", "call")) == 4)
    page = by_link(proxy).read(f"/decisions/{proxy.log('--verdict', 'deny')[0]['id']}")
    assert f"The call command cd /tmp && {DENIED} The rule {RULE} {ADVICE}" in page
    assert re.search(rf"Actions seen .*{DENIED}.* deny {RULE} decided", page)
    assert f"What the model was told {' '.join(provider.requests[1].errors[0].split())}" in page
    steps = r"\S+ \S+ UTC released bash touch other \S+ \S+ UTC released bash ls -l"
    assert re.search(rf"What it did next The whole conversation {steps} Agent", page)


def test_every_field_stays_text_on_every_page(alone):
    console, odd = alone(), f"{MARKUP}\u202e\x00\ud800{{{{7*7}}}}"
    names = (
        "agent",
        "team",
        "subject",
        "tool",
        "rule",
        "reason",
        "told",
        "workspace",
        "model",
        "run",
        "login",
    )
    fields = dict.fromkeys(names, odd) | {"arguments": {odd: odd, "deep": [{odd: odd}]}, "groups": (odd,)}
    fields["detail"] = dict.fromkeys((odd, "observed", "decision", "approved_by", "value", "source"), odd)
    kinds = [
        ("call", "ask"),
        ("call", "deny"),
        ("processor", odd),
        ("admin", ""),
        ("spend", ""),
        ("hosted", "allow"),
    ]
    records = log(console, *(Record(kind=kind, verdict=verdict, **fields) for kind, verdict in kinds))
    user = by_link(console)
    agent = html.unescape(re.search(r'href="(/agent\?[^"]*)"', user.get("/agents").text)[1])
    paths = [
        "/",
        "/decisions",
        "/approvals",
        "/agents",
        "/audit",
        agent,
        *(f"/decisions/{r.id}" for r in records),
        f"/decisions/{records[0].id}/conversation",
    ]
    for response in (*map(user.get, paths), user.get("/decisions", q=MARKUP, rule=MARKUP)):
        assert response.status_code == 200, response.url
        assert "&lt;img src=x" in response.text and "<img src=x" not in response.text
        assert not set("\u202e\x00") & set(words_of(response.text))
    assert "\\u202e\\x00\\ud800{{7*7}}" in user.read("/approvals")


def test_bad_input_is_named_and_never_a_crash(alone, store):
    console = alone(store=store)
    (allowed,) = log(console, call("ls", agent="ci"))
    user = by_link(console)
    for response, status, words in [
        (user.get("/decisions", before="-1"), 400, "must be a whole number"),
        (user.get("/decisions", q="x" * 2000), 400, "at most 1,000"),
        (user.get("/decisions", q="\0", rule="\0", since="soon", before="9" * 15), 200, "Nothing matches"),
        (user.get("/decisions/%00"), 404, "no such decision"),
        (user.get(f"/policy/revisions/{'9' * 15}"), 404, "no revision"),
        (user.post(f"/decisions/{allowed.id}/approve"), 409, "stopped no call"),
        (user.post(f"/decisions/{allowed.id}/exception"), 409, "No rule stopped"),
        (user.post(f"/decisions/{allowed.id}/refuse", words="x" * 2001), 400, "within 2,000"),
        (user.post("/keys", agent="a b"), 400, "is no name"),
        (user.post("/keys", agent="a", days="0"), 400, "from 1 to"),
        (user.post("/agent/mode", name="ci", mode="off"), 400, "enforce or observe"),
        (user.post("/agent/block", name="ci", tool=""), 400, "visible characters"),
        (user.post("/policy/try", tool="t", call="[1]"), 400, "JSON object"),
        (user.post("/policy/replay", text="rules: 3"), 400, ":1: "),
        (user.post("/login", password="x" * 20_000), 413, "larger than"),
        (user.http.post("/policy", content=b"text=%ff"), 400, "cannot be read"),
    ]:
        assert (response.status_code, words in response.text) == (status, True), response.text


def test_edit_try_conflict_and_roll_back(alone, store):
    console = alone(store=store)
    user = by_link(console)
    assert "The console is the source of policy" in user.read("/policy")
    first = user.base()
    faulty = user.post("/policy", text=NO_PUBLISH.replace("command", "comand"), base=first)
    assert faulty.status_code == 400 and re.match(
        r'Line 4 .*closest is "command"', words_of(faulty.json()["html"])
    )
    assert "deny no-publish" in words_of(user.do("/policy/try", call="npm publish", text=NO_PUBLISH)["html"])
    assert "No rule stops it" in user.do("/policy/try", call="npm publish")["html"]

    user.save(NO_PUBLISH, note="Releases go through CI")
    assert console.cli("check", "npm publish", check=False).returncode == 1
    assert user.post("/policy", text="version: 1", base=first).status_code == 409
    assert "2 Releases go through CI current local" in user.read("/policy/revisions")
    assert "+ - id: no-publish" in user.read("/policy/revisions/2")
    user.do("/policy/revisions/1/restore", base=user.base())
    assert console.cli("check", "npm publish", check=False).returncode == 0


def test_the_check_runs_a_rules_examples(alone):
    status = by_link(alone()).do("/policy/check", text=f"{NO_PUBLISH}    examples: {{deny: [npm pack]}}")
    assert 'Line 5: an example of "no-publish": expected deny, got allow' in words_of(status["html"])


def test_a_files_line_ends_survive_an_edit(alone):
    console = alone()
    (console.state / "policy.yaml").write_bytes(b"version: 1\r\n")
    by_link(console).save(NO_PUBLISH)
    assert (console.state / "policy.yaml").read_bytes() == NO_PUBLISH.replace("\n", "\r\n").encode()


def test_a_named_file_is_never_written(alone):
    console = alone(policy=POLICY)
    (denial,) = log(console, call(DENIED, "deny", rule=RULE))
    user, before = by_link(console), (console.folder / "policy.yaml").read_text()
    page = user.read("/policy")
    assert "A file is the source of policy" in page and "Save" not in page
    assert user.post("/policy", text=NO_PUBLISH, base=user.base()).status_code == 400
    assert user.post(f"/decisions/{denial.id}/exception").status_code == 400
    assert (console.folder / "policy.yaml").read_text() == before


def test_a_policy_that_broke_before_the_first_visit_can_be_mended(serve):
    proxy = serve(policy=None)
    (proxy.state / "policy.yaml").write_text("rules: [")
    user = by_link(proxy)
    assert "A broken text is not in force" in user.read("/policy")
    user.save(NO_PUBLISH)
    assert "broken" not in user.read("/policy")


def test_an_exception_is_narrow(alone):
    console = alone()
    (denial,) = log(console, call("npm publish --dry-run", "deny", rule="no-publish", agent="ci"))
    user = by_link(console)
    user.save(NO_PUBLISH)
    assert "Lifts no-publish" in user.read(user.do(f"/decisions/{denial.id}/exception")["go"])
    tries = [("npm publish --dry-run", "ci"), ("npm publish", "ci"), ("npm publish --dry-run", "other")]
    results = [
        words_of(user.do("/policy/try", call=text, agent=agent, workspace="none")["html"])
        for text, agent in tries
    ]
    assert [result.split()[0] for result in results] == ["allow", "deny", "deny"]


@only("chat")
@whole
def test_an_agents_controls_reach_the_proxy(serve, provider, connect):
    proxy = serve()
    user = by_link(proxy)
    key = user.mint("till")
    assert key not in user.get("/keys").text + user.get("/agent", name="till").text

    def runs(command):
        provider.play(by_history(shell(command), "Done."))
        agent = connect(proxy, key=key)
        agent.run()
        return bool(agent.ran)

    def status():
        return connect(proxy, key=key).post(None, path="/v1/models").status_code

    user.do("/agent/block", name="till", tool="ba*")
    eventually(lambda: not runs("ls"))
    user.do("/agent/unblock", name="till", tool="ba*")
    user.do("/agent/mode", name="till", mode="observe")
    eventually(lambda: runs(DENIED))
    user.do("/agent/suspend", name="till", reason="Looping")
    eventually(lambda: status() == 403)
    assert "suspended" in user.read("/agents")
    user.do("/agent/resume", name="till")
    eventually(lambda: status() != 403)
    user.do(re.search(r"/keys/\w+/revoke", user.get("/keys").text)[0])
    eventually(lambda: status() == 401)


def test_an_outage_is_explained_and_passes(private_postgres, alone):
    user = by_link(alone(store=private_postgres.database()))
    with private_postgres.down():
        response = user.get("/decisions")
    assert response.status_code == 503 and "The store does not answer" in response.text
    assert "No decisions yet" in user.read("/decisions")
