"""`callgate run` guards a client wherever it points, and says what it did not guard."""

import shutil
import sys

import pytest

from tests.support.marks import cases
from tests.support.need import need
from tests.support.program import DENIED
from tests.support.script import Reply, shell

BODY = '{"model": "m", "messages": [{"role": "user", "content": "Go."}]}'
PYTHON = f"import sys, urllib.request as r; print(r.urlopen(sys.argv[1], b'{BODY}').read())"
FETCH = f"fetch(process.argv[1], {{method: 'POST', body: '{BODY}'}}).then(r => r.text()).then(console.log)"
# As node-fetch and the AWS SDK do. Its idle connection must not keep Node from ending.
OWN_POOL = f"""
const web = require(process.argv[1].split(":")[0]), agent = new web.Agent({{keepAlive: true}});
web.request(process.argv[1], {{method: "POST", agent}}, reply => reply.pipe(process.stdout)).end('{BODY}');
"""
VENDOR, GATEWAY = "https://api.openai.com/v1/chat/completions", "https://gateway.corp.test/chat/completions"
CLIENTS = cases(
    "client",
    python=(sys.executable, "-c", PYTHON),
    curl=("curl", "-sS", "-H", "Content-Type: application/json", "-d", BODY),
    fetch=("node", "-e", FETCH),
    own_pool=("node", "-e", OWN_POOL),
)


def check(done, provider, host):
    assert (
        "Done." in done.stdout and "tool_calls" not in done.stdout and provider.last.headers["Host"] == host
    )
    assert "1 call denied" in done.stderr and f"{host}: 1 model request read, with 1 call" in done.stderr


@pytest.fixture(params=["the system's", "the newest"])
def node(request, client):
    if client[0] == "node" and request.param == "the newest":
        request.getfixturevalue("npm")
    elif request.param == "the system's":
        need(shutil.which(client[0]), f"install {client[0]}")


@CLIENTS
def test_an_address_in_the_code_is_guarded(desk, vendor, client, node):
    vendor.play(shell(DENIED), "Done.")
    check(desk.run(*client, VENDOR), vendor, "api.openai.com")


@CLIENTS
def test_no_proxy_does_not_hide_a_local_server(desk, provider, client, node):
    provider.play(shell(DENIED), "Done.")
    done = desk.run(*client, f"{provider.url}/chat/completions", no_proxy="localhost,127.0.0.1")
    check(done, provider, provider.origin.removeprefix("http://"))


def test_a_base_url_in_dotenv_is_guarded_and_not_overridden(desk, vendor):
    vendor.play(shell(DENIED), "Done.")
    desk.write(desk.project.parent / ".env", "OPENAI_BASE_URL=https://gateway.corp.test")
    script = (
        f"import os, sys; assert 'OPENAI_BASE_URL' not in os.environ; sys.argv.append({GATEWAY!r}); {PYTHON}"
    )
    check(desk.run(sys.executable, "-c", script), vendor, "gateway.corp.test")


def test_a_tunnelled_model_host_is_named_with_the_option_that_guards_it(desk, vendor):
    agent = sys.executable, "-c", PYTHON.replace("sys.argv[1]", "'https://llm.corp.test/chat/completions'")
    vendor.play("Hello.", shell(DENIED), "Done.")
    summary = desk.run(*agent).stderr
    assert (
        "nothing was judged" in summary
        and "NOT GUARDED" in summary
        and "--model-host llm.corp.test" in summary
    )
    check(desk.run(*agent, options=["--model-host", "llm.corp.test"]), vendor, "llm.corp.test")


def test_other_tunnelled_hosts_are_listed(desk, vendor):
    vendor.routes["/page"] = Reply({})
    script = "import urllib.request as r; r.urlopen('https://gateway.corp.test/page')"
    assert "tunnelled unread: gateway.corp.test." in desk.run(sys.executable, "-c", script).stderr


def test_a_client_that_rejects_the_ca_is_reported(desk, vendor, authority):
    pinned = f"import os; os.environ['SSL_CERT_FILE'] = {authority[0]!r}; {PYTHON}"
    summary = desk.run(sys.executable, "-c", pinned, VENDOR, status=1).stderr
    assert "rejected this run's certificate for api.openai.com" in summary and not vendor.requests


def test_a_run_inside_a_run_is_guarded_by_both(desk, vendor, tmp_path):
    vendor.play(shell(DENIED), shell("touch inner"), "Done.")
    rules = "{version: 1, rules: [{id: inner, effect: deny, command: touch inner}]}"
    inner = desk.command(
        sys.executable, "-c", PYTHON, VENDOR, options=["--policy", desk.write(tmp_path / "p", rules)]
    )
    done = desk.run(*inner)
    assert "Done." in done.stdout and done.stderr.count("1 call denied") == 2


def test_a_base_url_variable_works_in_a_run_inside_a_run(desk, provider):
    provider.play(shell(DENIED), "Done.")
    script = "import os; " + PYTHON.replace(
        "sys.argv[1]", "os.environ['OPENAI_BASE_URL'] + '/chat/completions'"
    )
    assert (
        "Done." in desk.run(*desk.command(sys.executable, "-c", script), OPENAI_BASE_URL=provider.url).stdout
    )


def test_the_upstream_option_leaves_another_provider_its_address(desk, vendor, provider):
    vendor.play(shell(DENIED), "Done.")
    done = desk.run(sys.executable, "-c", PYTHON, GATEWAY, options=["--upstream", provider.url])
    check(done, vendor, "gateway.corp.test")
