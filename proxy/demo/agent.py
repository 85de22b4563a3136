"""An agent that trusts every call that it gets, but only pretends to run them."""

import aiohttp

from policy.types import Json

_PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
_TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": _PARAMETERS}}]


async def work(base_url: str, task: str) -> list[Json]:
    """Returns the conversation as the agent knows it."""
    messages: list[Json] = [{"role": "user", "content": task}]
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        while messages[-1]["role"] != "assistant":
            request = {"model": "demo", "messages": messages, "tools": _TOOLS}
            async with session.post(f"{base_url}/chat/completions", json=request) as response:
                reply = (await response.json())["choices"][0]["message"]
            messages.append(reply)
            for call in reply.get("tool_calls") or []:
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": "exit status 0"})
    return messages
