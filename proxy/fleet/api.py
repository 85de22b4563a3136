"""The console's routes for enrolled proxies. An agent key gives access to that agent's data only."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from proxy.active_policy.manager import PolicyManager
from proxy.common.background import running
from proxy.common.errors import ProxyError
from proxy.fleet import messages
from proxy.fleet.bundle_builder import BundleBuilder
from proxy.fleet.messages import Poll, Question, Reply, digest
from proxy.fleet.report_receiver import ReportReceiver, awaits_answer, read_report
from proxy.fleet.signing import public_text, sign
from proxy.settings import Settings
from proxy.store import Record, Store, StoreUnavailable, fleet
from proxy.store.fleet import ProxyStatus
from proxy.store.keys import Key, Keys
from proxy.store.signing import read_private_key
from proxy.transport.request_body import read_body

M = TypeVar("M")
Handler = Callable[[web.BaseRequest, Key], Awaitable[web.Response]]

REFRESH_PAUSE = 0.2  # Seconds.
STATUS_PAUSE = 0.5
BODY_SECONDS = 60
MAX_MESSAGE_BYTES = 1 << 20
# Per agent and console process, each second, with bursts of ten seconds' worth. A workload's pods share them.
REQUESTS_PER_SECOND = 500  # For each route, so that reports cannot crowd out a suspension.
RECORDS_PER_SECOND = 5000
ASK_WEIGHT = 100  # In records. An ask opens a request, and may notify someone.
BURST_SECONDS = 10

logger = logging.getLogger("callgate")


class RateLimiter:
    """A leaky bucket for each name."""

    def __init__(self, per_second: float, what: str) -> None:
        self._per_second, self._what = per_second, what
        self._empty_at: dict[str, float] = {}

    def charge(self, name: str, amount: float = 1) -> None:
        now = time.monotonic()
        empty_at = max(now, self._empty_at.get(name, now))
        if empty_at > now + BURST_SECONDS:
            raise ProxyError(
                429, "rate_limited", f"an agent may send {self._per_second} {self._what} a second"
            )
        self._empty_at[name] = empty_at + amount / self._per_second


class FleetApi:
    def __init__(
        self,
        store: Store,
        keys: Keys,
        signing_key: Ed25519PrivateKey,
        builder: BundleBuilder,
        receiver: ReportReceiver,
    ) -> None:
        self._store, self._keys, self._signing_key = store, keys, signing_key
        self._builder, self._receiver = builder, receiver
        self._records = RateLimiter(RECORDS_PER_SECOND, "records")
        self._statuses: dict[tuple[str, str], ProxyStatus] = {}
        self.public_key = public_text(signing_key)
        self.release = builder.release
        handlers: dict[str, Handler] = {
            messages.BUNDLE_PATH: self._bundle,
            messages.REPORTS_PATH: self._reports,
            messages.ANSWERS_PATH: self._answers,
        }
        self.routes = [
            web.post(path, partial(self._serve, handler, RateLimiter(REQUESTS_PER_SECOND, "requests")))
            for path, handler in handlers.items()
        ]

    async def proxies(self, teams: Sequence[str] | None = None) -> list[ProxyStatus]:
        return await fleet.list_proxies(self._store.db, teams)

    async def save_statuses(self) -> None:
        statuses, self._statuses = self._statuses, {}
        if statuses:
            await fleet.note_proxies(self._store.db, list(statuses.values()))

    async def _serve(self, handler: Handler, rate: RateLimiter, request: web.Request) -> web.Response:
        try:
            key = await self._keys.find(_secret(request))
            if key is None:
                raise ProxyError(401, "unknown_key", "this agent key is unknown here")
            # A revoked or expired key has its own bucket, so it cannot drain that of the agent's new key.
            rate.charge(key.agent if key.state == "active" else f"key:{key.id}")
            if key.state != "active" and request.path != messages.BUNDLE_PATH:
                raise ProxyError(401, "dead_key", f"this agent key is {key.state}")
            return await handler(request, key)
        except ProxyError as failure:
            return web.json_response(
                {"error": str(failure).removeprefix("callgate: ")}, status=failure.status
            )
        except StoreUnavailable as error:
            logger.warning("an enrolled proxy must try again: %s", error)
            return web.json_response({"error": "its store is unavailable"}, status=503)

    async def _bundle(self, request: web.BaseRequest, key: Key) -> web.Response:
        poll = await _message(request, Poll)
        if poll.instance and key.state == "active":
            state = poll.host, poll.version, poll.revision, poll.problem, poll.backlog
            instance = digest(poll.instance)[:12]
            self._statuses[key.agent, instance] = ProxyStatus(
                key.agent, key.team, instance, *state, time.time()
            )
        if bundle := await self._builder.next_bundle(key, poll):
            return self._signed(replace(bundle, audience=digest(_secret(request))))
        return web.Response(status=204)

    async def _reports(self, request: web.BaseRequest, key: Key) -> web.Response:
        self._records.charge(key.agent, 0)
        body = await _body(request, messages.MAX_REPORT_BYTES)
        its_teams = {each.team for each in await self._keys.named(key.agent) if each.agent == key.agent}
        try:
            records, refused = read_report(body, key, its_teams)
        except ValueError as error:
            self._records.charge(key.agent, messages.MAX_REPORT_RECORDS)
            raise ProxyError(400, "invalid_report", f"the report cannot be read: {error}") from None
        weight = sum(ASK_WEIGHT if awaits_answer(record) else 1 for record in records)
        self._records.charge(key.agent, weight + refused + len(body) / 4096)
        await self._receiver.take(key, records)
        return web.json_response({"taken": len(records), "refused": refused})

    async def _answers(self, request: web.BaseRequest, key: Key) -> web.Response:
        question = await _message(request, Question)
        answer = await self._receiver.answer(key, question)
        tag = await self._builder.newest_tag(key) if answer and answer.approved else ""
        return self._signed(Reply(digest(_secret(request)), question, answer, tag))

    def _signed(self, message: msgspec.Struct) -> web.Response:
        return web.Response(body=sign(message, self._signing_key), content_type="application/json")


def _secret(request: web.BaseRequest) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


async def _body(request: web.BaseRequest, limit: int) -> bytes:
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return await read_body(request, limit)
    except TimeoutError:
        raise ProxyError(408, "slow_request", f"the request took over {BODY_SECONDS} s to arrive") from None


async def _message(request: web.BaseRequest, kind: type[M]) -> M:
    try:
        return msgspec.json.decode(await _body(request, MAX_MESSAGE_BYTES), type=kind)
    except (ValueError, RecursionError) as error:
        raise ProxyError(400, "invalid_message", f"the request cannot be read: {error}") from None


async def _repeat(job: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        await asyncio.sleep(pause)
        with suppress(StoreUnavailable):  # The routes report the outage.
            await job()


async def signing_key_of(settings: Settings, store: Store) -> Ed25519PrivateKey:
    await store.db.migrate(fleet.CONSOLE_SCHEMA)
    if settings.fleet.signing_key:
        return read_private_key(Path(settings.fleet.signing_key))
    return Ed25519PrivateKey.from_private_bytes(await fleet.signing_seed(store.db))


@asynccontextmanager
async def running_fleet_api(
    settings: Settings, store: Store, policies: PolicyManager, on_ask: Callable[[Record], None]
) -> AsyncIterator[FleetApi]:
    """Runs the fleet API's background jobs. `on_ask` is called with each new approval request."""
    keys = await Keys.open(store)
    builder = BundleBuilder(policies, keys, settings)
    await builder.refresh()
    served = FleetApi(
        store, keys, await signing_key_of(settings, store), builder, ReportReceiver(store, on_ask)
    )
    async with (
        running(_repeat(builder.refresh, REFRESH_PAUSE)),
        running(_repeat(served.save_statuses, STATUS_PAUSE)),
    ):
        yield served
