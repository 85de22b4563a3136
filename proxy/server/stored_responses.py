"""Reads stored responses and conversations for the agent, without the calls that were kept from it."""

from contextlib import suppress

from aiohttp import web

from policy.types import Json, Verdict
from proxy.common.errors import ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, objects
from proxy.dialects.history import Thread
from proxy.dialects.responses.items import call_id_of, is_held, is_result, read_call
from proxy.judging.context import RequestContext
from proxy.judging.decider import judge_call
from proxy.ledger.encrypted import EncryptedStore, decrypt
from proxy.ledger.restore import thread_key, withheld_key
from proxy.store import Store
from proxy.transport.routes import Route
from proxy.transport.upstream import Target
from proxy.transport.upstream_reader import ProviderRefusal, UpstreamReader


class StoredResponses:
    def __init__(self, store: Store, ctx: RequestContext, target: Target) -> None:
        self._entries, self._ctx, self._target = EncryptedStore(store, ctx.caller), ctx, target

    async def serve(self, request: web.BaseRequest, route: Route, body: bytes) -> web.Response:
        wants_stream = request.query.get("stream", "false").lower() not in ("false", "0")
        if wants_stream or "starting_after" in request.query:
            message = "a resumed stream is refused: it would replay denied calls. Retrieve the response whole"
            raise ProxyError(400, "unsupported_request", message)
        collection, name, *rest = route.name.split("/")
        thread = await self._thread(name) if collection == "responses" and not rest else None
        url = self._target.url
        if thread and request.method == "DELETE":
            for round_id in set(thread.round_ids) - {name}:
                self._target.url = url.with_name(round_id, keep_query=True)
                with suppress(ProviderRefusal):
                    await fetch_object(self._target, "DELETE", b"")
            self._target.url, thread = url, None
        elif thread:
            self._target.url = url.with_name(thread.round_ids[-1], keep_query=True)
        return await self.relay(request.method, body, (name, thread) if thread else None)

    async def relay(
        self, method: str, body: bytes, seen_as: tuple[str, Thread] | None = None
    ) -> web.Response:
        """`seen_as` is the response id that the agent knows, and the rounds that it stands for."""
        document, response = await fetch_object(self._target, method, body)
        if seen_as:
            document["id"], thread = seen_as
            if thread.output is not None:  # Exactly what the agent was sent, approved calls included.
                document.pop("output_text", None)
                response.body = dumps({**document, "output": thread.output})
                return response
        if "type" in document and not await self._visible([document]):
            raise ProxyError(404, "not_found", "this item is a call that was not released")
        for key in ("output", "data"):
            if "type" not in document and isinstance(document.get(key), list):
                document[key] = await self._visible(objects(document[key]))
        response.body = dumps(document)
        return response

    async def _thread(self, name: str) -> Thread | None:
        key = thread_key(self._entries, name)
        found = await self._entries.get([key])
        return decrypt(key, found[key], Thread) if found else None

    async def _visible(self, items: list[Json]) -> list[Json]:
        """Drops withheld calls and their results. Policy decides on calls that the ledger never saw."""
        calls = [(item, *read_call(item)) for item in items if is_held(item)]
        keys = [withheld_key(self._entries, call_id_of(item), call) for item, call, _ in calls]
        withheld = await self._entries.get(keys)
        answered = {call_id_of(item) for item in items if is_result(item)}
        ctx, hidden = self._ctx, set[int]()
        for (item, call, fault), key in zip(calls, keys, strict=True):
            size = len(dumps(call.arguments))
            verdict = (await judge_call(ctx.policy, call, ctx.policy_context, size)).verdict
            unapproved = verdict is Verdict.ASK and call_id_of(item) not in answered
            if fault or key in withheld or verdict is Verdict.DENY or unapproved:
                hidden.add(id(item))
        hidden_ids = {call_id_of(item) for item in items if id(item) in hidden}
        hidden |= {id(item) for item in items if is_result(item) and call_id_of(item) in hidden_ids}
        return [item for item in items if id(item) not in hidden]


async def fetch_object(target: Target, method: str, body: bytes) -> tuple[Json, web.Response]:
    upstream = UpstreamReader(target, body, method=method)
    try:
        content = await upstream.read_rest(await upstream.send())
        document = loads_flagging_duplicates(content.decode() or "{}")
        if not isinstance(document, dict):
            raise ValueError("it is not an object")
        return document, web.Response(headers=upstream.headers())
    except ValueError as error:
        raise unreadable(f"the body is not valid JSON ({error})") from None
    finally:
        upstream.close()
