"""A scripted provider of every API, on a real socket and a thread of its own."""

import asyncio
import json
import threading

from aiohttp import web

from .apis import AGENTS
from .aws import signer_of
from .script import Cut, Events, Failure, Pause, Refused, Reply, Request, Turn
from .sse import frame


class Provider:
    """Plays a script, records what it is asked, and refuses the histories that real providers refuse."""

    def __init__(self, tls=None, host="127.0.0.1"):
        self._pauses = []
        self.reset()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        port = asyncio.run_coroutine_threadsafe(self._listen(host, tls), self._loop).result()
        self.origin = f"{'https' if tls else 'http'}://{host}:{port}"
        self.url = f"{self.origin}/v1"

    def resume_all(self):
        while self._pauses:
            self._pauses.pop().resume()

    def reset(self):
        self.resume_all()
        self.apis = {api: agent.provider_side() for api, agent in AGENTS.items()}
        self.requests = []
        self.refusals = []  # Any left here fail the test.
        self.routes = {}  # The end of a path: its `Reply`.
        self.everything_is = None  # A path for which every other stands, as on a server that normalises them.
        self.play()

    def play(self, *turns):
        """Answers requests with these turns in order, or with what one function returns for each request."""
        if len(turns) == 1 and callable(turns[0]):
            self._script = turns[0]
            return
        waiting = list(turns)

        def next_turn(request):
            if not waiting:
                raise Refused(f"The script has no turn left for {request.story}.")
            return waiting.pop(0)

        self._script = next_turn

    @property
    def last(self):
        return self.requests[-1]

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    async def _listen(self, host, tls):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, max_field_size=1 << 17)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, 0, ssl_context=tls, backlog=1024).start()
        return self._runner.addresses[0][1]

    async def _handle(self, http):
        request = Request(http.method, http.raw_path, http.headers, await http.content.read())
        self.requests.append(request)
        try:
            request.signer = signer_of(request)
            reply = self._reply(request, self.everything_is or http.path)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            reply = Reply(self.apis[request.api or "chat"].error(str(refusal)), refusal.status)
        try:
            return await self._send(http, request, reply)
        except (asyncio.CancelledError, ConnectionError):
            request.hung_up.set()
            raise

    def _reply(self, request, path):
        for ending, reply in self.routes.items():
            if path.endswith(ending):
                return reply
        routes = {
            end: name for name, api in self.apis.items() for end in api.model_routes + api.history_routes
        }
        route = max(filter(path.endswith, routes), key=len, default=None)
        if request.method != "POST" or not route:
            bodies = (api.other_route(request, path) for api in self.apis.values())
            return Reply(next(filter(None, bodies), {"path": request.path}))
        request.api = routes[route]
        api = self.apis[request.api]
        try:
            request.body = json.loads(request.raw)
            request.history = api.read(request)
        except (ValueError, KeyError, TypeError) as error:
            raise Refused(f"Malformed request: {error!r}") from error
        if route in api.history_routes:
            return Reply(api.answer_history_route(request, route))
        return self._render(api, request, self._script(request))

    def _render(self, api, request, turn):
        if isinstance(turn, Reply | Events):
            return turn
        if not isinstance(turn, Turn):
            turn = Turn(*turn) if isinstance(turn, list) else Turn(turn)
        whole, events = api.answer(request, turn)
        edit = turn.edit or (lambda unchanged: unchanged)
        if api.streams(request):
            return Events(edit(events), turn.headers, turn.pieces)
        controls = [event for event in events if not isinstance(event, dict | bytes)]
        if failure := next((event for event in controls if isinstance(event, Failure)), None):
            return Reply(api.error(failure.message), 500)
        if not controls:
            return Reply(edit(whole), headers=turn.headers)
        body = json.dumps(edit(whole)).encode()
        return Events([body[:-9], *controls, body[-9:]], {"Content-Type": "application/json", **turn.headers})

    async def _send(self, http, request, reply):
        if isinstance(reply, Reply):
            body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            headers = {"Content-Type": "application/json", **reply.headers}
            return web.Response(body=body, status=reply.status, headers=headers)
        api = self.apis.get(request.api)
        framed, stream_type = (api.frame, api.stream_type) if api else (frame, "text/event-stream")
        response = web.StreamResponse(headers={"Content-Type": stream_type, **reply.headers})
        await response.prepare(http)
        for event in reply.pieces(b"".join(map(framed, reply.events))) if reply.pieces else reply.events:
            if isinstance(event, Pause):
                self._pauses.append(event)
                event.reached.set()
                while not event.resumed.is_set():
                    await response.write(event.trickle)
                    await asyncio.sleep(0.005)
            elif isinstance(event, Cut):
                http.transport.close()
                return response
            elif isinstance(event, Failure):
                await response.write(framed(api.error_event(event)))
                break
            else:
                await response.write(framed(event))
                if reply.pieces:
                    await asyncio.sleep(0.001)  # Or the pieces would arrive as one read.
        await response.write_eof()
        return response
