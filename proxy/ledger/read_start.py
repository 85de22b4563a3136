"""Reads a request's parts without parsing again the start that it shares with an earlier request."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from policy.types import Part
from proxy.common.errors import ProxyError
from proxy.dialects.request import Request

UNSETTLED_TURNS = 2  # Agents still change the last ones, as when they move a cache breakpoint.
# Stands for what the model may have read out of our sight, such as the results of the provider's own tools.
UNSEEN = Part("result", "tool")


class ReadStart(Struct, frozen=True):
    """A request's body up to a turn of its history, and the parts of the items before that turn."""

    body: memoryview
    opens: int  # Where the history's first item stands in `body`.
    parts: list[Part]


def parts_after(request: Request, start: ReadStart | None) -> tuple[list[Part], ReadStart | None]:
    """The parts, without reasoning and without their places, and a start for the next request."""
    if start and request.body.startswith(start.body):
        rest, known = _without(request, start.opens, len(start.body)), start.parts
    else:
        rest, known, start = request, [], None
    positions = dict(rest.echoed)
    turns = [at for at in positions if at - 1 not in positions]
    settled = turns[-UNSETTLED_TURNS] if len(turns) > UNSETTLED_TURNS else 0
    first, last = (rest.raw_item(0), rest.raw_item(settled)) if settled else (b"", b"")
    system = list(rest.system_parts())
    placed = [part for part in rest.parts()[len(system) :] if part.place and part.kind != "reasoning"]
    own = [replace(part, place=()) for part in placed]
    if first and last:
        opens, end = start.opens if start else request.body.find(first), request.body.rfind(last)
        with suppress(ProxyError):  # The same bytes may stand in another place, too.
            if 0 < opens < end and _without(request, opens, end).length == rest.length - settled:
                count = sum(part.place[1] in range(settled) for part in placed)
                start = ReadStart(memoryview(request.body)[:end], opens, known + own[:count])
    return [UNSEEN] * bool(rest.hosted_offers()) + system + known + own, start


def _without(request: Request, start: int, end: int) -> Request:
    return type(request)(request.body[:start] + request.body[end:], request.path, request.query)
