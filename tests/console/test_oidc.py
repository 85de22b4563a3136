"""Sign-in through a real OpenID provider, oidc-provider for Node."""

import os
import re
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from playwright.sync_api import expect
from yarl import URL

from tests.console.rig import Alone, Client, add_login
from tests.support.need import need
from tests.support.program import clean_environment

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PACKAGES = Path(os.environ.get("CALLGATE_TEST_AGENTS") or CACHE / "callgate-test-agents")
SECRET = {"OIDC_SECRET": "test only: a/b+c"}
ROLES = [
    {"group": "ops", "role": "admin"},
    {"group": "pay", "role": "approver", "teams": ["payments"]},
    {"group": "pay", "role": "viewer", "teams": ["payments", "support"]},
]


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    need((PACKAGES / "node_modules/oidc-provider").exists(), "run tests/agents/install.sh")
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [probe.getsockname()[1] for probe in (one, other)]
    env = clean_environment(tmp_path_factory.mktemp("issuer")) | {"PACKAGES": str(PACKAGES)}
    env["PATH"] = f"{PACKAGES / 'node/bin'}:{env['PATH']}"
    script = Path(__file__).with_name("oidc_server.mjs")
    command = ["node", script, *(f"http://127.0.0.1:{port}/login" for port in ports)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        url = next(line.split()[1] for line in server.stdout if line.startswith("issuer "))
        yield SimpleNamespace(url=url, ports=ports)
        server.kill()


def start(folder, issuer, port, store=None, **changes):
    oidc = {"issuer": issuer.url, "client_id": "console", "client_secret_env": "OIDC_SECRET", "roles": ROLES}
    config = {"console": {"oidc": oidc | changes}}
    program = Alone(folder, None, policy=None, config=config, store=store, env=SECRET).start(port)
    program.origin = f"http://127.0.0.1:{port}"
    return program


@pytest.fixture(scope="module")
def console(issuer, tmp_path_factory):
    program = start(tmp_path_factory.mktemp("console"), issuer, issuer.ports[0])
    yield program
    program.stop()


@pytest.fixture
def other_console(issuer, tmp_path):
    """Starts a console of the test's own, in place of any that it started before."""
    running = []

    def restart(**options):
        for program in running:
            program.stop()
        running[:] = [start(tmp_path, issuer, issuer.ports[1], **options)]
        return running[0]

    yield restart
    for program in running:
        program.stop()


def answer_for(console, user):
    """Goes through the provider's pages, and returns the form that console.js would then send."""
    begun = Client(console.origin).do("/login/oidc")["oidc"]
    with httpx2.Client(trust_env=False) as http:
        response = http.get(begun["url"])
        while not (location := response.headers.get("Location", "")).startswith(console.origin):
            if location:
                response = http.get(response.url.join(location))
            else:
                prompt = re.search(r'name="prompt" value="(\w+)"', response.text)[1]
                response = http.post(response.url, data={"prompt": prompt, "login": user, "password": "x"})
    return {**URL(location).query, "verifier": begun["verifier"]}


def refusal(console, **form):
    response = Client(console.origin).post("/login", **form)
    assert response.status_code == 401 and not response.cookies
    return response.json()["error"]


def last_sign_in(console):
    return [entry for entry in console.log() if entry["tool"] == "logins.sign-in"][-1]


def test_a_shared_address_opens_after_sign_in(console, browser):
    page = browser(f"{console.origin}/decisions?verdict=deny")
    page.get_by_role("button", name="Sign in with 127.0.0.1").click()
    page.locator("[name=login]").fill("ann+ops")
    page.locator("[name=password]").fill("x")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Decisions")
    assert page.url == f"{console.origin}/decisions?verdict=deny"
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_groups_give_the_highest_role_in_each_team(console):
    client = Client(console.origin).sign_in(**answer_for(console, "bob+pay+OPS"))
    assert "you are approver of payments, viewer of support" in client.post("/policy", text="").text
    assert last_sign_in(console)["login"] == "oidc:bob@example.com"


def test_an_unverified_address_is_not_taken_as_the_name(console):
    Client(console.origin).sign_in(**answer_for(console, "unverified+ops"))
    assert last_sign_in(console)["login"] == "oidc:unverified+ops"


def test_someone_in_no_listed_group_gets_no_session(console):
    assert "has no role here" in refusal(console, **answer_for(console, "eve+guests"))


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(console):
    answer, other = answer_for(console, "ann+ops"), answer_for(console, "eve+pay")
    assert "not begun in this browser" in refusal(console, **answer | {"verifier": other["verifier"]})
    assert "not begun in this browser" in refusal(console, **answer | {"verifier": ""})
    assert "another identity provider" in refusal(console, **answer | {"iss": "https://example.com"})
    assert "invalid_grant" in refusal(console, **other | {"code": answer_for(console, "ann+ops")["code"]})
    Client(console.origin).sign_in(**answer)
    assert "invalid_grant" in refusal(console, **answer)


def test_signing_out_ends_the_session_for_a_copy_of_it_too(console):
    client = Client(console.origin).sign_in(**answer_for(console, "ann+ops"))
    copy = Client(console.origin, headers=client.http.headers, cookies=dict(client.http.cookies))
    assert copy.get("/policy").status_code == 200
    client.do("/logout")
    assert copy.get("/policy").status_code == 401


def test_links_stop_working_and_named_logins_go_on(other_console):
    console = other_console()
    assert "#" not in console.stderr
    link = console.cli("logins", "link").stdout.split()[0]
    assert "identity provider" in refusal(console, link=link)
    Client(console.origin).sign_in(name="spare", password=add_login(console, "spare", "admin"))


def test_a_session_follows_the_mapping_and_belongs_to_one_client(other_console, store):
    console = other_console(store=store, client_id="public", client_secret_env=None)
    client = Client(console.origin).sign_in(**answer_for(console, "ann+ops"))
    other_console(store=store, client_id="public", roles=[{"group": "ops", "role": "viewer", "teams": ["a"]}])
    assert "you are viewer of a" in client.post("/policy", text="").text
    other_console(store=store)
    assert client.get("/policy").status_code == 401


def test_a_wrong_client_secret_is_named(other_console):
    console = other_console(client_secret_env="LANG")
    assert "invalid_client" in refusal(console, **answer_for(console, "ann+ops"))
