"""Several workers on one machine, and several replicas on PostgreSQL."""

import time

import psutil
import pytest

from tests.support.marks import only, streamed
from tests.support.program import DENIED, POLICY, RULE, Replicas, eventually
from tests.support.script import shell
from tests.support.teams import ENVIRONMENT, call, metrics, mint, status


def workers_of(proxy):
    return psutil.Process(proxy.process.pid).children()


def have_ended(processes):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)


def test_workers_share_a_port_and_their_metrics_are_summed_even_after_one_dies(serve):
    proxy = serve("--workers", "3")
    eventually(lambda: metrics(proxy)["callgate_workers",] == 3)
    denials = ("callgate_verdicts_total", "call", "enforce", "no-send", "", "deny")
    for total in 30, 60:
        for _ in range(30):
            assert not call(proxy, "/v1/evaluate", body={"tool_name": "send"}).json()["allow"]
        eventually(lambda: metrics(proxy).get(denials) == total)  # noqa: B023
        (victim := workers_of(proxy)[-1]).kill()
        eventually(lambda: f"worker {victim.pid} ended" in proxy.stderr)
    assert proxy.stderr.count("listening on") == 1 and len(proxy.log(containing="no-send")) == 60
    proxy.cli("audit", "verify")


def test_a_worker_that_cannot_start_again_leaves_its_connections_to_the_others(serve):
    proxy = serve("--workers", "2")
    eventually(lambda: metrics(proxy)["callgate_workers",] == 2)
    proxy.set_policy("rules: [")
    workers_of(proxy)[-1].kill()
    eventually(lambda: "ended with status 1" in proxy.stderr)
    assert {status(proxy) for _ in range(16)} == {200}
    proxy.set_policy(POLICY)
    eventually(lambda: metrics(proxy)["callgate_workers",] == 2, 60)


def test_workers_end_with_a_parent_that_is_killed(serve):
    proxy = serve("--workers", "2")
    eventually(lambda: metrics(proxy)["callgate_workers",] == 2)
    workers = workers_of(proxy)
    proxy.kill()
    eventually(lambda: have_ended(workers))


def test_workers_name_a_faulty_set_up_once_and_share_no_other_proxys_port(serve):
    proxy = serve("--workers", "2")
    for arguments, message in [
        (["--port", "0", "--policy", "missing.yaml"], "missing.yaml"),
        (["--port", proxy.origin.rpartition(":")[2]], "cannot listen"),
    ]:
        done = proxy.cli("serve", *proxy.args, *arguments, check=False)
        assert done.returncode == 1 and done.stderr.count(message) == 1


@pytest.fixture
def replicas(serve, private_postgres):
    store = private_postgres.database()
    return Replicas(*(serve("--workers", "2", store=store, env=ENVIRONMENT) for _ in range(2)))


@streamed
@only("responses")
def test_replicas_share_keys_ownership_revocations_and_suspensions(connect, replicas, provider):
    key, other = mint(replicas, "rogue"), mint(replicas, "calm")
    provider.play(shell(DENIED), shell("ls"), shell("pwd"), "Done.")
    agent = connect(replicas, key=key, echo="previous")
    response = agent.run().body["id"]
    assert agent.ran == ["ls", "pwd"] and RULE in provider.last.errors[0]
    assert {call(replicas, f"/v1/responses/{response}", other).status_code for _ in range(2)} == {404}
    for action, expected in ("suspend", 403), ("resume", 200), ("revoke", 401):
        replicas.cli("keys", action, "rogue")
        time.sleep(2)  # The promise: an older view is not used, however busy the machine is.
        assert {status(replicas, key) for _ in range(16)} == {expected}


def test_with_the_store_down_no_revoked_key_returns_and_all_recovers(serve, private_postgres, provider):
    proxy = serve(store=private_postgres.database())
    good, revoked = mint(proxy, "good"), mint(proxy, "revoked")
    assert [status(proxy, good), status(proxy, revoked)] == [200, 200]
    process = psutil.Process(proxy.process.pid)
    process.suspend()  # So that it cannot hear of the revocation before the store goes.
    proxy.cli("keys", "revoke", "revoked")
    provider.requests.clear()
    with private_postgres.down():
        time.sleep(2)
        process.resume()
        refusal = call(proxy, "/v1/models", revoked)
        assert (refusal.status_code, refusal.headers["X-Should-Retry"]) == (503, "true")
        assert [call(proxy, path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    assert not provider.requests
    eventually(lambda: status(proxy, good) == 200)
    assert status(proxy, revoked) == 401
    eventually(lambda: call(proxy, "/readyz").status_code == 200)
