"""Well-formed requests and replies of each API, for the fuzzers to damage."""

import json
from functools import cache

from tests.support.apis import AGENTS, PATHS
from tests.support.marks import on_clouds
from tests.support.program import DENIED
from tests.support.script import Call, Native, Reasoning, Request, Turn, shell

HISTORY_KEYS = {api: agent.history_key for api, agent in AGENTS.items()}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
SYSTEM, PROMPT = "Working directory: /work/project", "Write to ann@example.com."
MARK = {"cache_control": {"type": "ephemeral"}}
CACHE_POINT = {"cachePoint": {"type": "default"}}
NATIVE = {
    "chat": [
        {"id": "call_c", "type": "custom", "custom": {"name": "send", "input": "Hello."}},
        {"id": "call_o", "type": "function", "function": {"name": "bash", "arguments": {"command": DENIED}}},
    ],
    "responses": [
        {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_c", "name": "send", "input": "Hello."},
        {"type": "shell_call", "id": "sh_1", "call_id": "call_s", "action": {"commands": [DENIED]}},
        {"type": "mcp_approval_request", "id": "mcpr_1", "server_label": "s", "name": "n", "arguments": "{}"},
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"query": "x"}},
    ],
    "anthropic": [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}},
        {"type": "redacted_thinking", "data": "EqA1b2c3d4e5f6g7h8i9j0k1l2"},
    ],
    "gemini": [
        {"executableCode": {"language": "PYTHON", "code": "print(1)"}},
        {"toolCall": {"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["x"]}}},
        {"functionCall": {"name": "bash", "partialArgs": [{"jsonPath": "$.command", "stringValue": DENIED}]}},
        {"function_call": {"name": "send", "args": {"to": ["ann"]}}},
    ],
    "ollama": [{"function": {"name": "bash", "arguments": json.dumps({"command": DENIED})}}],
    "converse": [
        {
            "toolUse": {
                "toolUseId": "s1",
                "name": "nova_grounding",
                "type": "server_tool_use",
                "input": {"q": "x"},
            }
        },
        {
            "toolUse": {
                "toolUseId": "s2",
                "name": "bash",
                "type": "server_tool_use",
                "input": {"command": DENIED},
            }
        },
        {"toolResult": {"toolUseId": "s1", "content": [{"text": "Found."}]}},
        {"reasoningContent": {"redactedContent": "EqA1b2c3d4e5f6g7h8i9j0k1"}},
    ],
}
NATIVE = on_clouds(NATIVE)


@cache
def path_of(api, stream):
    """With its query."""
    agent = AGENTS[api](None, stream)
    agent.http.close()
    return agent.path


def turns(api):
    return [
        ["Hello, ann@example.com."],
        [shell(DENIED)],
        [Reasoning(), "Trying.", Call("send", {"to": "ann@example.com"})],
        [Reasoning(), shell("ls"), "And.", shell(DENIED), shell("echo [EMAIL_0a1b2c3d4e5f]")],
        *([Native(item), "So.", shell(DENIED)] for item in NATIVE[api]),
    ]


def opening(api):
    if api in ("bedrock", "vertex"):
        body = opening("anthropic") | {"anthropic_version": AGENTS[api].provider_side.version}
        return {key: value for key, value in body.items() if key != "model"}
    if api == "converse":
        picture = {"image": {"format": "png", "source": {"bytes": "AAAA"}}}
        return {
            "system": [{"text": SYSTEM}, CACHE_POINT],
            "toolConfig": {"tools": [AGENTS[api].tool], "toolChoice": {"auto": {}}},
            "messages": [{"role": "user", "content": [{"text": PROMPT}, picture]}],
        }
    if api == "gemini":
        picture = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
        return {
            "systemInstruction": {"parts": [{"text": SYSTEM}]},
            "tools": [{"functionDeclarations": [{"name": "bash", "parameters": SCHEMA}]}],
            "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}},
            "generationConfig": {"responseMimeType": "text/plain"},
            "contents": [{"role": "user", "parts": [{"text": PROMPT}, picture]}],
        }
    if api == "ollama":
        history = [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": PROMPT, "images": ["AAAA"]},
        ]
        return {"model": "m", "tools": [AGENTS[api].tool], "messages": history}
    if api == "anthropic":
        picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
        return {
            "model": "m",
            "system": [{"type": "text", "text": SYSTEM, **MARK}],
            "tools": [{"name": "bash", "input_schema": SCHEMA}],
            "tool_choice": {"type": "auto"},
            "metadata": {"user_id": "ann"},
            "messages": [{"role": "user", "content": [{"type": "text", "text": PROMPT}, picture]}],
        }
    function, shared = (
        {"name": "bash", "parameters": SCHEMA},
        {"model": "m", "user": "ann", "tool_choice": "auto"},
    )
    content = [{"type": "text", "text": PROMPT}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    history = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": content}]
    if api == "chat":
        tools = [{"type": "function", "function": function}]
        return shared | {"tools": tools, "messages": history, "stream_options": {"include_usage": True}}
    return shared | {"tools": [{"type": "function", **function}], "instructions": SYSTEM, "input": history}


def rendered(api, steps, stream):
    """A list of events, or a whole body."""
    provider, body = AGENTS[api].provider_side(), opening(api)
    request = Request("POST", PATHS[api], {}, json.dumps(body).encode(), api, body)
    request.history = provider.read(request)
    whole, events = provider.answer(request, Turn(*steps))
    return [event if isinstance(event, dict) else "[DONE]" for event in events] if stream else whole


def echo(api, reply):
    """The history items that send a whole reply back, with a result for its last call."""
    result = [{"type": "text", "text": "From bob@example.com.", **MARK}]
    if api == "chat":
        message = reply["choices"][0]["message"]
        return [message, {"role": "tool", "tool_call_id": message["tool_calls"][-1]["id"], "content": result}]
    if api == "gemini":
        response = {"name": "bash", "response": {"output": result[0]["text"], "status": 0}}
        return [
            reply["candidates"][0]["content"],
            {"role": "user", "parts": [{"functionResponse": response}]},
        ]
    if api == "converse":
        blocks = reply["output"]["message"]["content"]
        content = [{"text": result[0]["text"]}, {"json": {"from": ["bob@example.com"]}}]
        answer = {"toolResult": {"toolUseId": blocks[-1]["toolUse"]["toolUseId"], "content": content}}
        return [
            {"role": "assistant", "content": [*blocks, CACHE_POINT]},
            {"role": "user", "content": [answer]},
        ]
    if api == "ollama":
        return [reply["message"], {"role": "tool", "tool_name": "bash", "content": result[0]["text"]}]
    if api == "responses":
        call_id = reply["output"][-1]["call_id"]
        return [*reply["output"], {"type": "function_call_output", "call_id": call_id, "output": result}]
    *blocks, call = reply["content"]
    return [
        {"role": "assistant", "content": [*blocks, call | MARK]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": result}]},
    ]
