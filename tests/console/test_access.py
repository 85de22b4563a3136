"""Who gets into the console."""

import socket
import sqlite3
import ssl
import subprocess
from contextlib import closing

import httpx2
import psutil
import pytest

from proxy.console.app import PAGES
from tests.console.rig import KEY, Client, add_login, announced, by_link, by_name, call, log, origin_of
from tests.support.certificate import write_certificate
from tests.support.program import CALLGATE, clean_environment, eventually


def every_route(decision):
    fillings = {"{id}": decision, "{answer:approve|refuse}": "approve", "{number:[0-9]{1,15}}": "1"}
    for module in PAGES:
        for method, path, _ in module.routes:
            for pattern, value in fillings.items():
                path = path.replace(pattern, value)
            yield method, path


def actions(program):
    return [(entry["login"], entry["tool"]) for entry in program.log("--kind", "admin")]


def test_only_both_halves_of_a_session_open_anything(alone):
    console = alone()
    (ask,) = log(console, call("echo private-word", "ask", rule="r"))
    user = by_link(console)
    agent_key, cookie = user.mint("bot"), user.http.cookies
    before = actions(console)
    attempts = [
        {},
        {"headers": {KEY: "none"}},
        {"cookies": cookie},
        {"cookies": cookie, "headers": {KEY: "none"}},
        {"headers": {KEY: user.http.headers[KEY]}},
        {"headers": {KEY: agent_key, "Authorization": f"Bearer {agent_key}", "X-Api-Key": agent_key}},
    ]
    for options in attempts:
        with httpx2.Client(base_url=user.origin, trust_env=False, **options) as stranger:
            for method, path in every_route(ask.id):
                response = stranger.request(method, path)
                is_empty_frame = method == "GET" and "<noscript>" in response.text
                assert response.status_code in (401, 403) or is_empty_frame, (options, path)
                assert "private-word" not in response.text
    assert Client(user.origin).post("/login", link=agent_key).status_code == 401
    assert Client(user.origin).post("/login", name="bot", password=agent_key).status_code == 401
    assert actions(console) == before
    assert "private-word" in user.read("/approvals")


def test_the_link_works_once_and_no_file_holds_a_secret(alone):
    console = alone()
    secret = announced(console).partition("#")[2]

    def files():
        return b"".join(path.read_bytes() for path in console.state.rglob("*") if path.is_file())

    assert secret.encode() not in files()
    user = by_link(console)
    again = Client(user.origin).post("/login", link=secret)
    assert (again.status_code, again.json()["error"]) == (401, "This link has been used, or is too old.")
    for half in (user.http.headers[KEY], *user.http.cookies.values()):
        assert half.encode() not in files()


def test_an_old_link_is_refused_and_a_command_prints_a_new_one(alone):
    console = alone()
    with closing(sqlite3.connect(console.state / "callgate.db", timeout=30)) as database, database:
        database.execute("UPDATE login_links SET expires = expires - 15 * 60")
    client = Client(origin_of(console))
    assert client.post("/login", link=announced(console)).status_code == 401
    link = console.cli("logins", "link", "--console", client.origin).stdout.strip()
    assert link.startswith(f"{client.origin}/login#")
    assert "Overview" in client.sign_in(link=link).read("/")


def test_a_links_session_ends_with_its_console(alone):
    console = alone()
    user = by_link(console)
    console.stop()
    console.start(user.http.base_url.port)
    assert user.get("/").status_code == 401


def test_the_first_named_login_ends_links(alone):
    console = alone()
    user, unused = by_link(console), console.cli("logins", "link").stdout.strip()
    add_login(console, "alice", "admin")
    assert user.get("/").status_code == 401
    assert user.post("/login", link=unused).status_code == 401
    assert "named logins" in console.cli("logins", "link", check=False).stderr
    console.restart()
    assert "#" not in announced(console)


def test_a_console_that_others_reach_prints_no_link(alone):
    console = alone(config={"console": {"url": "https://callgate.example"}})
    assert announced(console) == "https://callgate.example"
    assert "callgate logins add" in console.stderr


def test_a_logins_life(alone, store):
    console = alone(store=store)
    password = add_login(console, "Alice@Example.com", "viewer", "shop")
    alice, name = Client(origin_of(console)), "alice@example.com"
    assert alice.post("/login", name=name, password=password[:-1]).status_code == 401
    assert alice.post("/login", name="bob", password=password).status_code == 401
    alice.sign_in(name=" ALICE@example.com", password=f"{password}\n")
    assert alice.get("/policy/revisions").status_code == 403
    console.cli("logins", "grant", name, "--role", "ADMIN")
    assert alice.get("/policy/revisions").status_code == 200
    assert console.cli("logins", "list").stdout == f"{name}  admin of every team, viewer of shop\n"
    console.cli("logins", "revoke", name)
    assert alice.get("/policy/revisions").status_code == 403

    renewed = console.cli("logins", "reset", name).stdout.strip()
    assert alice.get("/").status_code == 401
    assert alice.post("/login", name=name, password=password).status_code == 401
    cookies = dict(alice.sign_in(name=name, password=renewed).http.cookies)
    alice.do("/logout")
    alice.http.cookies = cookies
    assert alice.get("/").status_code == 401
    alice.http.cookies.clear()
    alice.sign_in(name=name, password=renewed)
    console.cli("logins", "remove", name)
    assert alice.get("/").status_code == 401

    steps = ["add", "sign-in", "grant", "revoke", "reset", "sign-in", "sign-out", "sign-in", "remove"]
    assert [action for _, action in actions(console)] == [f"logins.{step}" for step in steps]
    assert "intact" in console.cli("audit", "verify").stdout


def test_a_named_session_holds_on_every_replica(alone, postgres):
    store = postgres.database()
    first, second = alone(store=store), alone(store=store)
    alice = by_name(first, "alice", "viewer")
    alice.http.headers["Host"] = alice.http.base_url.netloc.decode()  # As behind one load balancer.
    assert alice.get(f"{origin_of(second)}/decisions").status_code == 200


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["add", "local", "--role", "admin"], "cannot be a login"),
        (["add", "a b", "--role", "admin"], "cannot be a login"),
        (["reset", "nobody"], 'there is no login "nobody"'),
    ],
)
def test_the_command_names_a_mistake(tmp_path, words, message):
    done = subprocess.run([CALLGATE, "logins", *words], env=clean_environment(tmp_path), capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert message in done.stderr.decode()


def test_other_sites_and_hosts_are_refused_even_with_a_session(alone):
    user = by_link(alone())
    for headers in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
    ):
        assert user.http.post("/keys", data={"agent": "bot"}, headers=headers).status_code == 403
        assert user.http.get("/keys", headers=headers).status_code == 403
    preflight = httpx2.options(
        f"{user.origin}/keys", headers={"Origin": "http://127.0.0.1:1"}, trust_env=False
    )
    assert not any(name.startswith("access-control") for name in preflight.headers)
    assert "No keys yet" in user.read("/keys")


def test_behind_an_ingress(alone):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    console = alone("--port", str(port), config={"console": {"url": "https://callgate.example/"}})
    form = {"name": "alice", "password": add_login(console, "alice", "viewer")}
    headers = {"Host": "callgate.example", "Origin": "https://callgate.example"}
    response = Client(f"http://127.0.0.1:{port}").http.post("/login", data=form, headers=headers)
    assert {"HttpOnly", "SameSite=Strict", "Secure"} <= set(response.headers["Set-Cookie"].split("; "))


def test_tls_covers_the_console(serve, tmp_path):
    certificate, key = write_certificate(tmp_path)
    proxy = serve(config={"tls": {"certificate": certificate, "key": key}})
    user = Client(origin_of(proxy), verify=ssl.create_default_context(cafile=certificate))
    assert user.origin.startswith("https://")
    assert "Overview" in user.sign_in(link=announced(proxy)).read("/")
    assert [cookie.secure for cookie in user.http.cookies.jar] == [True]


def test_every_answer_carries_the_content_security_policy(alone):
    user = by_link(alone())
    for response in user.get("/"), user.get("/nowhere"), user.get("/static/console.js"), user.post("/keys"):
        policy = response.headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
    assert user.get("/").headers["Cache-Control"] == "no-store"


def test_a_team_sees_only_its_own(alone, store):
    console = alone(store=store)
    ours = call("echo ours", "ask", team="shop", agent="till", rule="our-rule")
    theirs = call("echo theirs", "ask", team="bank", agent="teller", rule="their-rule")
    log(console, ours, theirs)
    by_name(console, "root", "admin").mint("teller", team="bank")
    user = by_name(console, "alice", "admin", "shop")
    for path in (
        "/",
        "/decisions",
        "/decisions?agent=teller",
        "/approvals",
        "/agents",
        "/keys",
        "/audit",
        "/policy",
    ):
        page = user.read(path).replace("teller", "", "agent=" in path)
        assert not any(word in page for word in ("theirs", "teller", "their-rule", "bank")), path
    assert "echo ours" in user.read("/decisions")
    assert user.get("/pulse").json()["waiting"] == 1
    assert user.get(f"/decisions/{theirs.id}").status_code == 404
    assert user.get("/decisions", team="bank").status_code == 403
    assert user.get("/agent", name="teller").status_code == 404
    assert user.post(f"/decisions/{theirs.id}/approve").status_code == 404
    assert user.post("/agent/suspend", name="teller").status_code == 404
    assert user.post("/keys", agent="new", team="bank").status_code == 403
    assert user.post("/keys", agent="teller", team="shop").status_code == 403
    assert user.post("/policy/try", call="ls", team="bank").status_code == 403
    assert user.post("/policy/replay", text="rules: []").status_code == 403


def test_each_role_includes_the_one_before(alone):
    console = alone()
    (ask,) = log(console, call("touch a", "ask", team="shop", agent="till", rule="default.deny"))
    users = [
        by_name(console, "vera", "viewer"),
        by_name(console, "abe", "approver", "shop"),
        by_name(console, "tess", "admin", "shop"),
        by_name(console, "root", "admin"),
    ]
    users[-1].mint("first")
    least = [
        (0, "/policy/try", {"call": "ls", "team": "shop"}),
        (1, f"/decisions/{ask.id}/refuse", {}),
        (1, f"/decisions/{ask.id}/approve", {}),
        (2, "/agent/block", {"name": "till", "tool": "send"}),
        (2, "/agent/unblock", {"name": "till", "tool": "send"}),
        (2, "/agent/suspend", {"name": "till"}),
        (2, "/agent/resume", {"name": "till"}),
        (2, "/agent/mode", {"name": "till", "mode": "enforce"}),
        (2, "/keys", {"agent": "till", "team": "shop"}),
        (3, "/agent/mode", {"name": "till", "mode": "observe"}),
        (3, "/keys", {"agent": "till", "team": "shop", "may_observe": "on"}),
        (3, "/policy", {"text": "default: deny", "base": users[-1].base()}),
        (3, f"/decisions/{ask.id}/exception", {}),
    ]
    for rank, path, form in least:
        assert [user.post(path, **form).status_code for user in users[: rank + 1]] == [403] * rank + [200], (
            path
        )
    restore = [user.post("/policy/revisions/1/restore", base=users[-1].base()).status_code for user in users]
    assert restore == [403, 403, 403, 200]
    assert users[0].read("/audit", q="abe").count("approval.") == 2
    done = [entry for entry in actions(console) if not entry[1].startswith("logins.")]
    assert [login for login, _ in done] == ["root"] + ["abe"] * 2 + ["tess"] * 6 + ["root"] * 5


def test_serve_starts_the_console_at_the_first_visit_and_takes_it_along(serve):
    proxy = serve()
    announced(proxy)
    process = psutil.Process(proxy.process.pid)
    assert not process.children()
    user = by_link(proxy)
    (first,) = process.children()
    first.kill()
    eventually(lambda: "the console ended" in proxy.stderr)
    assert "Overview" in user.read("/")
    (second,) = process.children()
    proxy.kill()
    eventually(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)


def test_a_console_that_cannot_start_says_why_and_leaves_the_proxy_running(serve):
    proxy = serve(config={"fleet": {"signing_key": "missing.pem"}})
    with pytest.raises(httpx2.TransportError):
        Client(origin_of(proxy)).get("/")
    eventually(lambda: "the console ended" in proxy.stderr)
    assert "missing.pem" in proxy.stderr and "Traceback" not in proxy.stderr
    assert proxy.process.poll() is None


def test_a_package_in_the_working_folder_is_not_loaded(serve):
    proxy = serve()
    (proxy.folder / "proxy").mkdir()
    (proxy.folder / "proxy/__init__.py").write_text("raise SystemExit(3)")
    assert "Overview" in by_link(proxy).read("/")


def test_workers_share_one_console(serve):
    proxy = serve("--workers", "2")
    assert "Overview" in by_link(proxy).read("/")
    assert proxy.stderr.count("console at") == 1


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(serve):
    first, second = serve(), serve()
    assert origin_of(first) != origin_of(second)
    port = origin_of(first).rpartition(":")[2]
    assert "the console cannot listen" in first.cli("console", "--console-port", port, check=False).stderr


def test_what_was_granted_while_the_clock_was_a_year_ahead_does_not_last(alone):
    console = alone()
    (ask,) = log(console, call("ls", "ask", rule="r"))
    user, link = by_link(console), console.cli("logins", "link").stdout.strip()
    user.do(f"/decisions/{ask.id}/approve")

    def a_year_later(table, column):
        with closing(sqlite3.connect(console.state / "callgate.db", timeout=30)) as database, database:
            database.execute(f"UPDATE {table} SET {column} = {column} + 365 * 86400")

    a_year_later("approvals", "answered")
    assert "not used in time" in user.read(f"/decisions/{ask.id}")
    a_year_later("login_sessions", "expires")
    a_year_later("login_links", "expires")
    assert user.get("/").status_code == user.post("/login", link=link).status_code == 401
