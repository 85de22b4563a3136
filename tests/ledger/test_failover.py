"""The primary goes silent and its standby takes over, in the middle of conversations."""

import pytest

from tests.support.apis import AGENTS
from tests.support.conversation import CALL, ERROR, exchange, next_request
from tests.support.postgres import Postgres, through
from tests.support.program import DENIED, Replicas
from tests.support.script import shell


@pytest.mark.slow
def test_conversations_and_the_log_go_on_across_a_failover(private_postgres, serve, provider, request):
    primary, url = private_postgres, private_postgres.database()
    with Postgres(standby_of=primary) as standby:
        store = through(url, primary, standby) + "?connect_timeout=30"
        replicas = Replicas(serve(store=store), serve(store=store))
        request.addfinalizer(replicas.kill)
        agents = [AGENTS[api](replicas, stream=True) for api in ("chat", "responses", "anthropic")]
        for agent in agents:
            provider.play(shell(DENIED), shell("ls"))
            exchange(agent)
        with primary.frozen():
            standby.promote()
            for agent in agents:
                # No request fails, so the change of hosts took less than the store's 5 s.
                assert next_request(agent, provider).story[1:3] == [CALL, ERROR]
                provider.play(shell(DENIED), shell("pwd"))
                exchange(agent, "Again.")
                assert next_request(agent, provider).story.count(ERROR) == 2
                agent.http.close()
            for replica in replicas.members:
                replica.stop()
        replicas.members[0].env["CALLGATE_STORE"] = through(url, standby)
        verdicts = [entry["verdict"] for entry in replicas.log()]
        assert (verdicts.count("deny"), verdicts.count("allow")) == (6, 6)
        assert "intact" in replicas.cli("audit", "verify").stdout
