"""Probes, metrics, traces, TLS and shutting down."""

import json
import signal
import socket
import ssl

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.certificate import write_certificate
from tests.support.marks import only, streamed, whole
from tests.support.program import DENIED, RULE, eventually
from tests.support.provider import Provider
from tests.support.script import Pause, Turn, shell
from tests.support.teams import call, metrics, mint


def test_probes_need_no_key_and_stay_with_the_proxy(proxy, provider):
    assert {call(proxy, path).status_code for path in ("/healthz", "/readyz?verbose", "/metrics")} == {200}
    assert call(proxy, "/metrics", headers={"Host": "rebound.example"}).status_code == 403
    assert not provider.requests


@only("anthropic")
def test_metrics_count_verdicts_rounds_tokens_and_time(connect, serve, provider):
    proxy = serve()
    provider.play(
        Turn(shell(DENIED), usage=(100, 7)), Turn(shell("ls"), usage=(120, 3)), Turn("Done.", usage=(1, 1))
    )
    connect(proxy, key=mint(proxy, "builder", "--team", "blue")).run()
    eventually(lambda: call(proxy, "/v1/models").status_code == 401)
    expected = {
        ("requests_total", "anthropic", "200", "blue"): 2,
        ("refusals_total", "invalid_api_key", ""): 1,
        ("verdicts_total", "call", "enforce", RULE, "blue", "deny"): 1,
        ("verdicts_total", "call", "enforce", "", "blue", "allow"): 1,
        ("tokens_total", "input", "blue"): 221,
        ("extra_rounds_total", "blue"): 1,
        ("extra_round_tokens_total", "input", "blue"): 120,
        ("extra_round_tokens_total", "output", "blue"): 3,
        ("hold_seconds_count", "blue"): 1,
        ("added_latency_seconds_bucket", "+Inf", "blue"): 2,
        ("open_requests",): 0,
    }
    found = metrics(proxy)
    assert {key: found[f"callgate_{key[0]}", *key[1:]] for key in expected} == expected
    assert (
        found["callgate_hold_seconds_sum", "blue"] > 0 < found["callgate_added_latency_seconds_sum", "blue"]
    )


@streamed
@only("chat")
def test_a_trace_joins_the_agents_and_holds_decisions_but_no_content(connect, serve, provider):
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    with Provider() as collector:
        proxy = serve(config={"tracing": True}, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.origin})
        provider.play(shell(DENIED), "Done.")
        agent = connect(proxy, headers={"traceparent": f"00-{trace_id}-b7ad6b7169203331-01"})
        agent.run("A private matter.")
        proxy.stop()
    [span] = ExportTraceServiceRequest.FromString(collector.last.raw).resource_spans[0].scope_spans[0].spans
    assert span.trace_id.hex() == trace_id and RULE in str(span.events) and "callgate.rounds" in str(span)
    assert not any(text.encode() in collector.last.raw for text in (DENIED, "private", agent.key))


def test_tls_serves_and_takes_up_a_renewed_certificate(serve, tmp_path):
    certificate, key = write_certificate(tmp_path)
    proxy = serve(config={"tls": {"certificate": certificate, "key": key}})
    old = ssl.create_default_context(cafile=certificate)
    assert proxy.origin.startswith("https://") and call(proxy, "/v1/models", verify=old).status_code == 200
    write_certificate(tmp_path)
    new = ssl.create_default_context(cafile=certificate)
    assert call(proxy, "/v1/models", verify=new).status_code == 200
    with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        call(proxy, "/healthz", verify=old)
    (tmp_path / "key.pem").write_text("half written")
    assert call(proxy, "/healthz", verify=new).status_code == 200 and "stays in use" in proxy.stderr


def is_listening(proxy):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(proxy.origin.rpartition(":")[2]))) == 0


@streamed
@only("anthropic")
@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_lets_an_open_stream_finish_with_its_further_rounds(connect, serve, provider, workers):
    proxy, pause = serve("--workers", workers), Pause()
    provider.play(["Starting.", pause, shell(DENIED)], shell("ls"))
    agent = connect(proxy).say("Go.")
    response = agent.open()
    proxy.process.terminate()
    eventually(lambda: not is_listening(proxy))
    pause.wait()
    pause.resume()
    assert b"tool_use" in response.read() and agent.events[-1]["type"] == "message_stop"
    assert proxy.process.wait(30) == 0
    assert [entry["verdict"] for entry in proxy.log()] in (["deny", "allow", ""], ["", "allow", "deny"])


@whole
@only("chat")
def test_sigterm_waits_for_a_request_that_is_still_arriving(connect, serve, provider):
    proxy = serve()
    provider.play("Hello.")
    agent = connect(proxy).say("Go.")
    with agent.send_head(agent.prepare()) as connection:
        eventually(lambda: metrics(proxy)["callgate_open_requests",])
        proxy.process.terminate()
        eventually(lambda: not is_listening(proxy))
        connection.sendall(json.dumps(agent.body()).encode())
        assert b"Hello." in connection.makefile("rb").read()


@streamed
@only("anthropic")
@pytest.mark.parametrize("seconds, signals", [(0.2, [signal.SIGTERM]), (600, [signal.SIGINT] * 2)])
def test_a_stream_that_cannot_finish_ends_in_an_error(connect, serve, provider, seconds, signals):
    proxy = serve(config={"shutdown_seconds": seconds})
    provider.play(["Starting.", Pause()])
    agent = connect(proxy).say("Go.")
    response = agent.open()
    for number in signals:
        proxy.process.send_signal(number)
        eventually(lambda: "waiting up to" in proxy.stderr)
    assert b"shutting down" in response.read() and agent.events[-1]["type"] == "error"
    assert proxy.process.wait(30) == 0
