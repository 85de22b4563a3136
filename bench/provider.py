"""The stand-in provider: `python -m bench.provider PORT`."""

import asyncio
import sys
from functools import partial

import msgspec
import orjson
from aiohttp import web

from bench.apis import APIS, Api
from bench.content import has_first_token
from bench.relay import listen
from bench.script import Delivery, Script, last_ticket

PAUSE_SECONDS = 0.005


class Provider:
    def __init__(self) -> None:
        self._scripts: list[Script] = []
        self._go_on = asyncio.Event()

    def application(self) -> web.Application:
        app = web.Application(client_max_size=0)
        paths = {api.path_for(streamed).partition("?")[0]: api for api in APIS for streamed in (True, False)}
        app.add_routes(web.post(path, partial(self._answer, api)) for path, api in paths.items())
        app.router.add_post("/scripts", self._add_script)
        app.router.add_post("/go-on", self._end_waiting)
        app.router.add_post("/checker/moderations", _moderate)
        app.router.add_post("/checker/chat/completions", _judge)
        return app

    async def _add_script(self, request: web.Request) -> web.Response:
        self._scripts.append(msgspec.json.decode(await request.read(), type=Script))
        return web.json_response(len(self._scripts) - 1)

    async def _end_waiting(self, request: web.Request) -> web.Response:
        self._go_on.set()
        self._go_on = asyncio.Event()
        return web.Response()

    async def _answer(self, api: Api, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        script_id, number = last_ticket(body)
        script = self._scripts[script_id]
        for text, expected in script.expects.items():
            if (found := body.count(text.encode())) != expected:
                return web.Response(
                    status=400, text=f"the provider got {text!r} {found} times, not {expected}"
                )
        turn = script.denied_turn(number) if script.denied else None
        if turn is None or turn.call.id.encode() in body:
            turn = script.turn(number)
        if not script.streamed:
            return web.Response(
                body=orjson.dumps(api.whole(script.setup, turn)), content_type="application/json"
            )
        return await self._send(request, script, api.stream_type, api.stream(script.setup, turn))

    async def _send(
        self, request: web.Request, script: Script, kind: str, events: list[bytes]
    ) -> web.StreamResponse:
        response, go_on = web.StreamResponse(headers={"Content-Type": kind}), self._go_on
        await response.prepare(request)
        if script.delivery is Delivery.EVENTS:
            for event in events:
                await response.write(event)
                if script.gap:
                    await asyncio.sleep(script.gap)
            return response
        head = next((at for at, event in enumerate(events, 1) if has_first_token(event)), 0)
        if head and script.delivery is not Delivery.BURST:
            await response.write(b"".join(events[:head]))
            await (go_on.wait() if script.delivery is Delivery.WAIT else asyncio.sleep(PAUSE_SECONDS))
            del events[:head]
        await response.write_eof(b"".join(events))
        return response


async def _moderate(request: web.Request) -> web.Response:
    await request.read()
    result = {"flagged": False, "categories": {"violence": False}, "category_scores": {"violence": 0.001}}
    return web.json_response({"results": [result]})


async def _judge(request: web.Request) -> web.Response:
    await request.read()
    return web.json_response({"choices": [{"index": 0, "message": {"role": "assistant", "content": "{}"}}]})


if __name__ == "__main__":
    listen(Provider().application(), int(sys.argv[1]))
