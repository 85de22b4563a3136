"""A proxy obeys its console, and nothing on its own machine loosens that."""

import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from policy import Call as ToolCall
from policy import Context, parse
from policy.types import Mode
from proxy.policy_loader import in_force
from proxy.settings import Settings
from proxy.settings.fleet import FleetSettings
from tests.fleet.rig import Admin, on_both, policy, rule
from tests.support.agent import API_ERRORS
from tests.support.marks import streamed
from tests.support.program import CALLGATE, DENIED, clean_environment, eventually
from tests.support.script import Call, Pause, shell

LOOKUP = Call("lookup", {})


@on_both
def test_it_appears_under_its_name_and_follows_the_console(console, enrol, tries):
    proxy = enrol(console, team="finance")
    eventually(lambda: not tries(proxy, DENIED))
    [listed] = eventually(console.proxies)
    assert (listed.agent, listed.team, listed.problem) == ("billing", "finance", "")

    console.save(policy(rule("touch a")))
    eventually(lambda: not tries(proxy, "touch a"))
    console.control("billing", blocked_tools=("lookup",))
    eventually(lambda: not tries(proxy, LOOKUP))
    console.control("billing", mode=Mode.OBSERVE)
    eventually(lambda: tries(proxy, "touch a"))

    console.keys("suspend", "team", "finance", "ada", "Under review")
    eventually(lambda: tries.status(proxy) == 403)
    assert "Under review" in tries.response.text
    console.keys("resume", "team", "finance", "ada")
    eventually(lambda: tries.status(proxy) == 200)


@streamed
def test_a_suspension_ends_an_open_stream(console, enrol, provider, connect):
    agent, pause = connect(enrol(console)), Pause()
    provider.play(["Thinking.", pause, shell("ls")])
    with ThreadPoolExecutor() as pool:
        run = pool.submit(agent.run)
        pause.wait()
        console.keys("suspend", "agent", "billing", "ada")
        with pytest.raises(API_ERRORS, match="suspended"):
            run.result()
    pause.resume()


def test_a_suspended_subject_is_refused_and_others_are_not(console, enrol, provider, connect):
    console.keys("suspend", "subject", "user:alice", "ada")
    proxy = enrol(console)

    def status(subject):
        provider.play("Done.")
        return connect(proxy).say("Go.").post(headers={"X-Callgate-Subject": subject}).status_code

    eventually(lambda: status("user:alice") == 403)
    assert status("user:bob") == 200


def test_its_own_console_follows_the_bundle_without_enrolling_again(console, enrol, tries, monkeypatch):
    proxy = enrol(console)
    for name in "CALLGATE_STATE_DIR", "CALLGATE_AGENT_KEY":
        monkeypatch.setenv(name, proxy.env[name])

    async def look_on(store):
        async with in_force(Settings(fleet=FleetSettings(console=console.url)), store, viewing=True) as seen:
            await asyncio.to_thread(console.save, policy(rule("touch a")))
            await asyncio.to_thread(eventually, lambda: "touch a" in seen.current.text)
            with_draft = seen.with_draft(parse(policy(), "draft")).current
            assert (
                with_draft.judge(ToolCall("bash", {"command": "touch a"}), Context()).rule == "deny-touch-a"
            )
            return seen.can_issue("")

    assert Admin(None).do(look_on) is False


def test_it_gets_its_teams_policy_and_no_other(open_console, enrol, tries, tmp_path):
    (tmp_path / "org.yaml").write_text(policy(rule("touch a"), liftable=["deny-touch-a"]))
    (tmp_path / "team.yaml").write_text(
        policy(rule("touch a", "allow", overrides=["deny-*"]), rule("touch t"))
    )
    teams = {"data": {"policy": str(tmp_path / "team.yaml")}}
    console = open_console(config={"policy": str(tmp_path / "org.yaml"), "teams": teams})
    member, outsider = enrol(console, name="one", team="data"), enrol(console, name="other")
    assert tries(member, "touch a") and not tries(member, "touch t")
    assert not tries(outsider, "touch a") and tries(outsider, "touch t")

    (tmp_path / "org.yaml").write_text(policy(rule("touch a")))  # The team's text no longer fits.
    eventually(lambda: not tries(member, "touch a"))
    assert not tries(member, "touch t")


def test_local_policy_and_options_only_tighten(console, enrol, tries):
    loosening = policy(
        rule("touch local"),
        rule("ls", "deny", id="off-limits"),
        rule(DENIED, "allow", overrides=["off-limits"]),
        packs=[],
        tools={"bash": {}},
        observe=["off-limits"],
        profiles=[{"agent": "*", "mode": "observe"}],
    )
    proxy = enrol(console, policy=loosening.replace("command: touch local", "tool: lookup"), mode="observe")
    eventually(lambda: not tries(proxy, DENIED))
    assert not tries(proxy, LOOKUP) and not tries(proxy, "git push --force")
    assert "observe is ignored" in proxy.stderr

    asked = {"tool_name": "bash", "arguments": {"command": DENIED}, "mode": "observe"}
    assert tries.connect(proxy).post(asked, path="/v1/evaluate").json()["allow"] is False


def test_the_organisations_exceptions_hold_where_there_is_no_local_file(console, enrol, tries):
    console.save(policy(rule("git push", "allow", overrides=["git.*"])))
    proxy = enrol(console)
    eventually(lambda: tries(proxy, "git push --force"))


def test_enforcing_can_be_insisted_on(console, enrol, tries):
    console.control("billing", mode=Mode.OBSERVE)
    plain, strict = enrol(console), enrol(console, mode="enforce")
    eventually(lambda: tries(plain, DENIED))
    assert not tries(strict, DENIED)


def test_the_last_good_state_outlasts_the_console_and_a_restart(console, enrol, tries):
    proxy = enrol(console)
    console.control("billing", blocked_tools=("lookup",))
    eventually(lambda: not tries(proxy, LOOKUP))
    console.kill()
    proxy.restart()
    assert not tries(proxy, DENIED) and not tries(proxy, LOOKUP) and tries(proxy, "ls")
    assert proxy.cli("check", "--tool", "lookup", check=False).returncode == 1

    console.start().keys("suspend", "agent", "billing", "ada")
    eventually(lambda: tries.status(proxy) == 403)
    console.kill()
    proxy.restart()
    assert tries.status(proxy) == 403


def test_a_revoked_key_ends_the_proxy_for_good(console, enrol, tries):
    proxy = enrol(console)
    console.keys("revoke", console.keys("all")[0], "ada")
    eventually(lambda: tries.status(proxy) == 403)
    assert "revoked" in tries.response.text
    console.kill()
    with pytest.raises(AssertionError, match="is revoked"):
        proxy.restart()


def test_an_expiry_ends_a_held_poll(console, enrol, tries):
    proxy = enrol(console)
    console.keys("expire", console.keys("all")[0], "ada", time.time() + 1.5)
    eventually(lambda: tries.status(proxy) == 403)
    assert "expired" in tries.response.text


def test_a_policy_that_would_load_code_is_refused_but_a_suspension_still_arrives(
    open_console, enrol, tries, tmp_path
):
    file = tmp_path / "org.yaml"
    file.write_text(policy(rule("touch a")))
    console = open_console("--policy", str(file))
    proxy = enrol(console)
    file.write_text(policy(processors=["proxy.processors.detectors:Secrets"]))
    eventually(lambda: "would load code" in "".join(listed.problem for listed in console.proxies()))
    assert not tries(proxy, "touch a")

    console.keys("suspend", "agent", "billing", "ada")
    eventually(lambda: tries.status(proxy) == 403)
    console.kill()
    proxy.restart()
    assert tries.status(proxy) == 403


def test_a_console_that_starts_on_a_broken_file_loosens_nothing(open_console, enrol, tries, tmp_path):
    file = tmp_path / "org.yaml"
    file.write_text(policy(rule("touch a")))
    console = open_console("--policy", str(file))
    proxy = enrol(console)
    console.kill()
    file.write_text("rules: 7 [")
    console.start().control("billing", blocked_tools=("lookup",))
    eventually(lambda: not tries(proxy, LOOKUP))
    assert not tries(proxy, "touch a")
    file.write_text(policy())
    eventually(lambda: tries(proxy, "touch a"))


def test_without_a_key_local_policy_holds_and_nothing_is_ever_reported(console, serve, tries):
    proxy = serve(policy=policy(rule("touch local")), env={"CALLGATE_ENROL": console.url})
    assert not tries(proxy, "touch local") and tries(proxy, DENIED)
    assert "nothing is reported" in proxy.stderr and not console.network.relayed

    proxy.env["CALLGATE_AGENT_KEY"] = console.mint("billing")
    proxy.restart()
    assert tries(proxy, "ls")
    [reported] = eventually(lambda: console.log(kind="call"))
    assert reported.arguments == {"command": "ls"}


def test_what_cannot_be_enforced_does_not_start(console, enrol, serve):
    with pytest.raises(AssertionError, match="agent key is unknown"):
        enrol(console, key="cg_" + "0" * 40)
    with pytest.raises(AssertionError, match="not an agent key"):
        enrol(console, key="cg_1\ncg_2")
    with pytest.raises(AssertionError, match="Invalid value for '--trust'"):
        enrol(console, "--trust", "nonsense")
    with pytest.raises(AssertionError, match="one of them"):
        enrol(console, config={"fleet": {"bundle": "policy.bundle"}})
    with pytest.raises(AssertionError, match="pass_routes"):
        enrol(console, config={"pass_routes": ["/v1/batches"]})
    with pytest.raises(AssertionError, match="a home or a system folder"):
        enrol(console, "--workspace", "/")
    console.kill()
    with pytest.raises(AssertionError, match="no policy from the organisation yet"):
        enrol(console)


AGENT = """
import json, os, urllib.request
body = {"model": "scripted", "messages": [{"role": "user", "content": "Go."}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, json.dumps(body).encode())
reply = json.load(urllib.request.urlopen(request))
print(json.dumps([reply["choices"][0]["message"]["content"], os.environ.get("CALLGATE_AGENT_KEY")]))
"""


def test_run_enrols_keeps_the_key_from_the_agent_and_reports_before_it_ends(console, provider, tmp_path):
    provider.play(shell(DENIED), "Done.")
    env = clean_environment(tmp_path) | {"CALLGATE_AGENT_KEY": console.mint("billing")}
    command = [CALLGATE, "run", "--upstream", provider.url, "--enrol", console.url]
    done = subprocess.run(
        [*command, "--", sys.executable, "-c", AGENT], env=env, cwd=tmp_path, capture_output=True
    )
    text, key = json.loads(done.stdout)
    assert text.startswith("Done.") and key is None, done.stderr
    assert [(record.agent, record.verdict) for record in console.log(kind="call")] == [("billing", "deny")]


def test_a_key_whose_team_the_console_does_not_list_is_refused(open_console, enrol, tries):
    console = open_console(config={"teams": {"payments": {}}})
    assert tries.status(enrol(console, team="paymnets")) == 403
    assert "is not under `teams`" in tries.response.text
