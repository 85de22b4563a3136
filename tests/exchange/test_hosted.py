"""Tools that the provider runs cannot be stopped once seen. They are logged, or refused when offered."""

import pytest

from tests.support.agent import API_ERRORS
from tests.support.marks import only
from tests.support.program import DENIED, eventually
from tests.support.script import Native, Reasoning, shell

NO_SEARCH = {
    "version": 1,
    "rules": [{"id": "no-search", "effect": "deny", "hosted": True, "tool": ["web_search", "google_search"]}],
}
OFFERS = {
    "chat": {"web_search_options": {}},
    "responses": {"tools": [{"type": "web_search_preview"}]},
    "anthropic": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    "gemini": {"tools": [{"googleSearch": {}}]},
    "converse": {"tools": [{"systemTool": {"name": "web_search"}}]},
}


def search(api, query):
    if api == "responses":
        return [
            Native(
                {
                    "type": "web_search_call",
                    "status": "completed",
                    "action": {"type": "search", "query": query},
                }
            )
        ]
    if api == "converse":
        use = {
            "toolUseId": "srv_1",
            "name": "web_search",
            "type": "server_tool_use",
            "input": {"query": query},
        }
        return [
            Native({"toolUse": use}),
            Native({"toolResult": {"toolUseId": "srv_1", "content": [{"text": "1"}]}}),
        ]
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": query}}
    return [
        Native(use),
        Native({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}),
    ]


@only("responses", "anthropic", "converse")
def test_a_hosted_call_passes_and_is_logged(agent, provider, proxy, api, mark):
    provider.play([*search(api, mark), "Found it."])
    assert agent.run().text == "Found it." and mark.encode() in agent.received
    (entry,) = eventually(lambda: proxy.log(containing=mark))
    assert "web_search" in entry["tool"]


@only("responses", "anthropic", "converse")
def test_a_hosted_call_in_a_denied_round_stays_in_the_models_view(agent, provider, api, mark):
    provider.play([Reasoning(), *search(api, mark), shell(DENIED)], [Reasoning(), "Done."], "Yes.")
    agent.run()
    agent.run("Sure?")
    assert provider.last.raw.count(mark.encode()) == 1 and provider.last.errors


@only("responses")
def test_a_shell_in_the_providers_container_is_not_answered_with_a_denial(agent, provider):
    place = {"type": "container_reference", "container_id": "c"}
    call = {"type": "shell_call", "call_id": "c1", "environment": place, "action": {"commands": [DENIED]}}
    provider.play([Native(call), "Done."])
    assert agent.run().text == "Done." and len(provider.requests) == 1


@only(*OFFERS)
def test_policy_can_refuse_a_request_that_offers_a_hosted_tool(connect, deploy, provider, api):
    proxy = deploy(policy=NO_SEARCH)
    with pytest.raises(API_ERRORS, match="no-search"):
        connect(proxy, **OFFERS[api]).run()
    assert not provider.requests
    provider.play("Hello.")
    assert connect(proxy).run().text == "Hello."


@only("responses")
def test_an_offer_inside_the_input_is_refused_too(connect, deploy, provider):
    agent = connect(deploy(policy=NO_SEARCH))
    agent.history.append({"type": "additional_tools", "role": "developer", **OFFERS["responses"]})
    with pytest.raises(API_ERRORS, match="no-search"):
        agent.run()


@only(*OFFERS)
def test_an_offer_passes_by_default(connect, proxy, provider, api):
    provider.play("Hello.")
    assert connect(proxy, **OFFERS[api]).run().text == "Hello."
