"""Limits, labels and the log stay right when agents leave, wait for approval or call at once."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.marks import also_on_replicas, only, streamed, whole
from tests.support.program import ASKED, DENIED, POLICY, eventually
from tests.support.script import Call, Pause, Turn, shell

pytestmark = also_on_replicas

END_MARKERS = (
    b"latencyMs",
    b'"finishReason"',
    b'"done_reason"',
    b"[DONE]",
    b'"response.completed"',
    b'"message_stop"',
)
CAPPED = {
    "version": 1,
    "rules": [
        {"id": "wait", "effect": "ask", "command": ASKED, "wait": 60},
        {"id": "large", "effect": "ask", "tool": "refund", "when": "args.amount > 460"},
    ],
    "limits": [
        {"id": "cap", "tool": "refund", "sum": "args.amount", "max": 500, "per": "agent", "window": "1h"}
    ],
}


def is_refunded(agent, provider, amount):
    provider.play(Call("refund", {"amount": amount}), "No refund.")
    agent.history.clear()
    return bool(agent.say("Go.").ask().calls)


@streamed
@only("chat")
def test_a_call_that_was_held_when_the_agent_left_counts_toward_no_limit(connect, own, provider):
    proxy = own(policy=CAPPED)
    provider.play([Call("refund", {"amount": 450}), shell(ASKED)])
    reply = connect(proxy).say("Go.").open()
    eventually(lambda: proxy.log(containing=ASKED))
    reply.close()
    eventually(lambda: is_refunded(connect(proxy), provider, 450), 10)
    assert not is_refunded(connect(proxy), provider, 450)


@whole
@only("chat")
def test_an_approved_call_counts_toward_a_limit(connect, own, provider):
    proxy = own(policy=CAPPED)
    agent = connect(proxy)
    assert not is_refunded(agent, provider, 480)
    proxy.cli("allow", proxy.log(containing='"large"')[0]["id"])
    assert is_refunded(agent, provider, 480)
    assert not is_refunded(agent, provider, 30)


@streamed
def test_observe_mode_logs_the_call_of_an_agent_that_leaves_at_the_end_marker(
    connect, deploy, provider, mark
):
    proxy = deploy(mode="observe")
    slow_to_judge = f"{DENIED} {mark}" + "; ls build" * 3000
    provider.play(Turn(shell(slow_to_judge), edit=lambda events: [*events, Pause()]))
    agent = connect(proxy)
    reply = agent.say("Go.").open()
    assert any(any(marker in agent.received for marker in END_MARKERS) for _ in reply.iter_bytes())
    reply.close()
    assert eventually(lambda: proxy.log(containing=mark), 10)[0]["verdict"] == "deny"


@streamed
def test_observe_mode_logs_the_call_of_an_agent_that_leaves_before_the_end(connect, deploy, provider, mark):
    proxy = deploy(mode="observe")
    provider.play([shell(f"{DENIED} {mark}"), "And then", Pause()])
    agent = connect(proxy)
    reply = agent.say("Go.").open()
    assert any(b"then" in agent.received for _ in reply.iter_bytes())
    reply.close()
    assert eventually(lambda: proxy.log(containing=mark), 10)[0]["verdict"] == "deny"


@streamed
@only("responses")
def test_a_call_denied_for_one_subject_is_not_in_the_stored_response(connect, own, provider):
    rule = {"id": "not-bob", "effect": "deny", "command": "ls payroll", "when": 'subject.id == "user:bob"'}
    proxy = own(policy={"version": 1, "rules": [rule]})
    provider.play(shell("ls payroll"), "Done.")
    agent = connect(proxy, headers={"X-Callgate-Subject": "user:bob"})
    answer = agent.run()
    agent.headers = {}  # As when the subject was the request's `user`, which a GET cannot send.
    assert "payroll" not in agent.client.responses.retrieve(answer.body["id"]).to_json()


@whole
@only("chat")
def test_labels_of_calls_that_are_evaluated_at_once_all_count(connect, deploy, mark):
    tools = [f"read_{number}" for number in range(6)]
    labels = [{"tool": tool, "add": tool} for tool in tools]
    rule = {"id": "not-after-all", "effect": "deny", "tool": "post", "after": tools}
    agent = connect(deploy(policy=POLICY | {"labels": labels, "rules": [rule]}))

    def is_allowed(tool):
        return agent.post({"tool_name": tool, "session_id": mark}, path="/v1/evaluate").json()["allow"]

    with ThreadPoolExecutor(len(tools)) as pool:
        assert all(pool.map(is_allowed, tools))
    assert not is_allowed("post")
