"""Finds the decisions of one conversation.

Without a session header, chats that open with the same words share a `conversation` id. They are told apart
by their `run`, and by `depth`, which grows within a chat and falls back when the next one opens.
"""

from collections.abc import Iterator
from contextlib import aclosing

from msgspec import Struct
from msgspec.structs import replace

from proxy.store.filters import Filter
from proxy.store.outcomes import CALLS
from proxy.store.records import Record
from proxy.store.search import Search

MAX_REACH = 100_000  # Decisions on each side, for the whole of a conversation.


class Conversation(Struct, frozen=True):
    records: list[Record]  # Oldest first.
    has_earlier: bool = False
    has_later: bool = False

    def after(self, record: Record) -> list[Record]:
        """What the model did once it could know of `record`: not the other calls of the same turn."""
        turn = record.response, record.round
        return [
            each for each in self.records if each.seq > record.seq and (each.response, each.round) != turn
        ]


def _alike(record: Record) -> Filter:
    # An enrolled proxy chooses its own ids, and must not reach into another agent's conversation.
    own = Filter(outcome=CALLS, agent=record.agent, team=record.team, run=record.run)
    if record.conversation:
        return replace(own, conversation=record.conversation)
    return replace(own, response=record.response or ())


def _opens_another(record: Record, first: Record, last: Record) -> bool:
    if not record.depth or record.response == last.response:
        return False
    # The same depth again is a retry, unless the chat has got no further than its opening.
    return not last.depth or record.depth < last.depth or record.depth == first.depth


def _chats(records: list[Record]) -> Iterator[list[Record]]:
    chat: list[Record] = []
    for record in records:
        if chat and _opens_another(record, chat[0], chat[-1]):
            yield chat
            chat = []
        chat.append(record)
    yield chat


async def around(search: Search, record: Record, reach: int) -> Conversation:
    """The conversation of a decision, with up to `reach` decisions on each side of it."""
    wanted = _alike(record)
    earlier = await search.page(wanted, record.seq, reach + 1, whole=True)
    later: list[Record] = []
    async with aclosing(search.stream(wanted, record.seq)) as batches:
        async for batch in batches:
            later += batch
            if len(later) > reach:
                break
    records = [*reversed(earlier.records), record, *later]
    chat = next(chat for chat in _chats(records) if chat[-1].seq >= record.seq)
    at = chat.index(record)
    return Conversation(chat[max(0, at - reach) : at + reach + 1], at > reach, len(chat) > at + reach + 1)


async def filter_for(search: Search, record: Record) -> Filter:
    """Selects the conversation of a decision, as far as it has got."""
    times = [each.time for each in (await around(search, record, MAX_REACH)).records]
    return replace(_alike(record), since=min(times), until=max(times) + 1e-6)
