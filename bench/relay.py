"""The baseline, an aiohttp proxy that only copies bytes: `python -m bench.relay PORT UPSTREAM`."""

import sys
from collections.abc import AsyncIterator

import uvloop
from aiohttp import ClientSession, DummyCookieJar, TCPConnector, web


class Relay:
    _session: ClientSession

    def __init__(self, upstream: str) -> None:
        self._upstream = upstream

    def application(self) -> web.Application:
        app = web.Application(client_max_size=0)
        app.cleanup_ctx.append(self._connected)
        app.router.add_post("/{route:.+}", self._forward)
        return app

    async def _connected(self, app: web.Application) -> AsyncIterator[None]:
        self._session = ClientSession(connector=TCPConnector(limit=0), cookie_jar=DummyCookieJar())
        yield
        await self._session.close()

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        headers = request.headers.copy()
        del headers["Host"]
        sent = self._session.post(self._upstream + request.path, data=await request.read(), headers=headers)
        async with sent as answer:
            kind = {"Content-Type": answer.headers["Content-Type"]}
            if answer.content_length is not None:
                return web.Response(body=await answer.read(), status=answer.status, headers=kind)
            stream = web.StreamResponse(status=answer.status, headers=kind)
            await stream.prepare(request)
            while data := await answer.content.readany():
                await stream.write(data)
            return stream


def listen(app: web.Application, port: int) -> None:
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, backlog=4096, access_log=None, print=None, loop=loop)


if __name__ == "__main__":
    listen(Relay(sys.argv[2]).application(), int(sys.argv[1]))
