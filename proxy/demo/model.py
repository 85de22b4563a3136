"""A Chat Completions provider whose model makes one classic mistake, and reads its errors."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from policy.types import Json

MISTAKE, CORRECTION = "rm -rf build /", "rm -rf build/"


def _reply_to(messages: list[Json]) -> Json:
    last = messages[-1]
    if last["role"] == "user":
        return _call(MISTAKE, len(messages))
    if "denied" in last["content"]:
        return _call(CORRECTION, len(messages))
    return {"role": "assistant", "content": "The build folder is gone."}


def _call(command: str, number: int) -> Json:
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


@asynccontextmanager
async def serving_model(view: list[Json]) -> AsyncIterator[str]:
    """Yields the base URL. `view` is kept as the conversation that the model last saw, with its reply."""

    async def complete(request: web.BaseRequest) -> web.Response:
        messages = (await request.json())["messages"]
        reply = _reply_to(messages)
        view[:] = *messages, reply
        choice = {"index": 0, "message": reply, "finish_reason": "stop" if reply["content"] else "tool_calls"}
        return web.json_response(
            {"id": f"demo-{len(view)}", "object": "chat.completion", "choices": [choice]}
        )

    runner = web.ServerRunner(web.Server(complete))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()
