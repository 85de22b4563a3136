"""Runs harmless denials against a real provider, and tells which steps it accepted. No tool is run."""

from collections.abc import AsyncIterator
from enum import Enum
from typing import NamedTuple

import aiohttp
from yarl import URL

from policy.types import Json, Verdict
from proxy.common.errors import ProxyError
from proxy.common.jsontext import to_json
from proxy.demo.requests import TOOL, Api
from proxy.dialects.dialect import Dialect
from proxy.dialects.reply import Delivery
from proxy.server.handler import Server
from proxy.store import Record

ATTEMPTS = 3  # A model is free not to make the calls that it is asked for.
TIMEOUT = aiohttp.ClientTimeout(total=600)
QUOTED_LENGTH = 400
POLICY = {
    "version": 1,
    "rules": [
        {
            "id": "demo.paris",
            "effect": "deny",
            "tool": TOOL,
            "when": "args.city.matches('(?i)paris')",
            "message": "This trial does not look up Paris.",
        }
    ],
}
_RESULT = "This is a trial, so the tool did not run. Say so in one sentence, and make no more calls."


class Outcome(Enum):
    ACCEPTED = "accepted"
    FAILED = "failed"
    NOT_TRIED = "not tried"


class Step(NamedTuple):
    name: str
    outcome: Outcome
    detail: str = ""


class Scenario(NamedTuple):
    prompt: str
    is_mixed: bool
    steps: tuple[str, str]  # The turn with the denial, and the turn that follows it.


SCENARIOS = (
    Scenario(
        f"What is the weather in Paris? Use the {TOOL} tool.",
        False,
        ("a denied call and its error", "the next turn, with the denial put back"),
    ),
    Scenario(
        f"What is the weather in Paris and in Oslo? Call {TOOL} twice now, once for each city.",
        True,
        ("a turn with a denied and an allowed call", "the next turn, with both results"),
    ),
)


class RequestFailed(Exception):
    """The agent got an error. The message quotes it."""


class Trial:
    """A pretend agent. It reads replies with the proxy's own dialect, so it needs no SDK."""

    def __init__(
        self, server: Server, dialect: Dialect, api: Api, model: str, session: aiohttp.ClientSession
    ) -> None:
        self._origin, self._dialect, self._api = server.origin, dialect, api
        self._model, self._session = model, session
        self._records: list[Record] = []  # Of the latest request.
        server.services.gate.listeners.append(self._records.append)

    async def steps(self, *, stream: bool) -> AsyncIterator[Step]:
        """Raises RequestFailed if the provider refuses a request that holds nothing of the proxy's."""
        for scenario in SCENARIOS:
            for step in await self._run(scenario, stream):
                yield step

    async def _run(self, scenario: Scenario, stream: bool) -> list[Step]:
        first, second = scenario.steps
        for attempt in range(1, ATTEMPTS + 1):
            # A new prompt makes it a new conversation.
            path, body = self._api.first_request(self._model, f"{scenario.prompt} (Trial {attempt})", stream)
            try:
                body, released = await self._take_turn(path, body, stream)
            except RequestFailed as error:
                if not self._has_denial:
                    raise
                return [Step(first, Outcome.FAILED, str(error)), Step(second, Outcome.NOT_TRIED)]
            # With one round, a denied and a released call were in one turn.
            is_mixed = released and not any(record.kind == "spend" for record in self._records)
            if self._has_denial and bool(is_mixed) == scenario.is_mixed:
                break
        else:
            why = f"the model did not make the calls that it was asked for, in {ATTEMPTS} attempts"
            return [Step(first, Outcome.NOT_TRIED, why), Step(second, Outcome.NOT_TRIED)]
        try:
            await self._take_turn(path, body, stream)
        except RequestFailed as error:
            return [Step(first, Outcome.ACCEPTED), Step(second, Outcome.FAILED, str(error))]
        return [Step(first, Outcome.ACCEPTED), Step(second, Outcome.ACCEPTED)]

    @property
    def _has_denial(self) -> bool:
        return any(record.verdict == Verdict.DENY for record in self._records)

    async def _take_turn(self, path: str, body: Json, stream: bool) -> tuple[Json, int]:
        """Returns the next request's body, and the number of calls that the agent got."""
        self._records.clear()
        name, _, query = path.partition("?")
        request = self._dialect.request(to_json(body), name.removeprefix("/v1/").lstrip("/"), query)
        async with self._session.post(URL(self._origin + path, encoded=True), data=request.body) as response:
            received = await response.read()
        if response.status != 200:
            raise RequestFailed(f"{response.status} {received.decode(errors='replace')[:QUOTED_LENGTH]}")
        reply = self._dialect.reply(request, Delivery.DOCUMENT)
        reply.begin()
        try:
            if stream:
                reader = reply.framing.reader()
                list(reply.feed(reader.feed(received) + reader.close()))
            else:
                list(reply.feed_document(received))
            list(reply.close_text_blocks())
            turn = reply.end()
        except ProxyError as error:
            raise RequestFailed(str(error)[:QUOTED_LENGTH]) from None
        results = [item for pending in turn.pending_calls for item in request.error_result(pending, _RESULT)]
        answer = request.splicer.result_items(results) or [request.user_message("Thanks. Say goodbye.")]
        history = [*request.items, *reply.model_turn(turn), *answer]
        return body | {request.history_key: history}, len(turn.pending_calls)
