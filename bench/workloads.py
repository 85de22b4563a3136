"""The conversations that are timed."""

from dataclasses import dataclass, replace
from itertools import count
from random import Random

import msgspec
import orjson

from bench import content
from bench.apis import CHAT, Api, Heard
from bench.content import Json
from bench.lab import Lab
from bench.lanes import Lane
from bench.script import Delivery, Script, ticket
from bench.servers import Server

_TICKET = "@ticket@"
_UNIQUE = "@unique@"
_TASK = "Invoices for the Zürich depot are off by a cent. Find out why, and fix it."
_CONTACT = f"Reported by {content.EMAIL} for {content.CODENAME}, with the token {content.SECRET} set.\n"
_RESULT_LINES = 72  # About 3.3 KB.


@dataclass(frozen=True)
class Workload:
    name: str
    script: Script
    kilobytes: int = 0  # Earlier turns fill the request to this size.
    restored: int = 0  # The first so many each have a denied call in the ledger.
    unseen: bool = False  # Every tool result is new to the proxy, not only the last.
    api: Api = CHAT

    def but(self, name: str = "", **changes: object) -> "Workload":
        """A copy with changes to its script."""
        return replace(self, name=name or self.name, script=msgspec.structs.replace(self.script, **changes))

    def unguarded(self) -> "Workload":
        """The nearest that a server can do which denies and rewrites nothing."""
        return self.but(denied=False, expects={})


SMALL = Workload("1 KB, whole", Script(streamed=False))
AGENT_TURN = Workload("200 KB agent turn", Script(agent=True, tokens=40), kilobytes=200)
PACED = Workload("paced text", Script(tokens=200, gap=0.002))
FILE = Workload("21 KB call", Script(file_lines=400), kilobytes=8)
PACED_CALL = Workload("paced call", Script(file_lines=100, gap=0.01), kilobytes=8)
DENIAL = AGENT_TURN.but("200 KB, a denial", denied=True)


def with_restored(turns: int) -> Workload:
    workload = AGENT_TURN.but(f"{turns} restored turns", expects={content.DENIED_COMMAND: turns})
    return replace(workload, kilobytes=0, restored=turns)


AFTER_DENIAL = replace(with_restored(1), name="200 KB, after a denial", kilobytes=200)


class Conversation(Lane):
    """Sends one history again and again, each time with a new end, and gets a new turn back."""

    def __init__(
        self, lab: Lab, server: Server, workload: Workload, script_id: int, history: list[Json]
    ) -> None:
        api, script = workload.api, workload.script
        super().__init__(lab.client, server, api.path_for(script.streamed), api.headers(server.key))
        self._lab, self._workload, self._script_id = lab, workload, script_id
        request = api.options(server.model, script.streamed) | api.request(script.setup, history)
        if api is CHAT and script.streamed:
            request["stream_options"] = {"include_usage": True}
        self._before, _, self._after = orjson.dumps(request).rpartition(_TICKET.encode())

    async def deliver(self, delivery: Delivery) -> None:
        """Changes how the provider writes its streams from now on."""
        self._script_id = await self._lab.add_script(self._workload.but(delivery=delivery).script)

    def request(self, number: int) -> bytes:
        before = (
            self._before.replace(_UNIQUE.encode(), b"%d" % number) if self._workload.unseen else self._before
        )
        return b"".join((before, ticket(self._script_id, number).encode(), self._after))

    def verify(self, number: int, answer: bytes) -> None:
        api, script = self._workload.api, self._workload.script
        heard = api.read_stream(answer) if script.streamed else api.read_whole(orjson.loads(answer))
        turn = script.turn(number)
        if script.denied:  # The signature of the denied round may have gone out too.
            del heard.signatures[:-1]
        expected = Heard("".join(turn.text), [turn.call], [turn.signature] * (api.signs and script.agent))
        for field in Heard.__struct_fields__:
            if getattr(heard, field) != getattr(expected, field):
                raise ValueError(f"expected the {field} {getattr(expected, field)!r:.300}")


async def conversation(lab: Lab, server: Server, workload: Workload) -> Conversation:
    is_restored = workload.restored and workload.script.expects
    history = await _history_with_denials(lab, server, workload) if is_restored else _opening(workload.api)
    history = _filled(history, workload, first=workload.restored if is_restored else 0)
    return Conversation(lab, server, workload, await lab.add_script(workload.script), history)


def _opening(api: Api) -> list[Json]:
    return [api.prompt(f"{_TASK} {_TICKET}")]


def _result(number: int) -> str:
    """One in ten has something for `pii`, `secrets` and `regex` to find."""
    contact = _CONTACT if number % 10 == 0 else ""
    return f"{contact}{content.source(Random(number), _RESULT_LINES)}# run {_UNIQUE} {_TICKET}"


def _filled(history: list[Json], workload: Workload, first: int) -> list[Json]:
    """Adds turns without a denial, numbered from `first`."""
    api, script = workload.api, Script(agent=workload.script.agent, tokens=12)
    size = len(orjson.dumps(api.request(script.setup, history)))
    for number in count(first):
        if size >= workload.kilobytes * 1000 and number >= workload.restored:
            break
        added = api.echo(api.whole(script.setup, script.turn(10**9 + number)), _result(number))
        history += added
        size += len(orjson.dumps(added))
    if workload.script.mails:
        contacts = orjson.dumps({"email": content.CONTACT, "ticket": _TICKET}).decode()
        history += api.echo(api.whole(script.setup, script.turn(2 * 10**9)), contacts)
        history[0] = api.prompt(f"{_TASK} Then send the depot a mail.")
    return history


async def _history_with_denials(lab: Lab, server: Server, workload: Workload) -> list[Json]:
    """Works through the turns as an agent would, which is what fills the server's ledger."""
    step = workload.but(streamed=False, tokens=12, denied=True, expects={})
    script_id, history = await lab.add_script(step.script), _opening(workload.api)
    for number in range(workload.restored):
        lane = Conversation(lab, server, step, script_id, history)
        lane.check(sample := await lane.ask())
        # Where calls have no ids, the ledger knows a turn by the message before it, ticket and all.
        sent = ticket(script_id, sample.number).encode()
        history = orjson.loads(orjson.dumps(history).replace(_TICKET.encode(), sent))
        history += workload.api.echo(orjson.loads(sample.body), _result(number))
    return history
