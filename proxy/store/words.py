"""The full-text index of the log: the words that its pages show, as they were stored after masking.

Text is cut into words here and not by the database, so that both databases find the same. The index follows
the log at a distance, which keeps its cost out of each call. `Search` reads the entries that it has not
reached, so a result never depends on how far it is.
"""

import asyncio
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import count, islice
from typing import Any

from proxy.store import chain
from proxy.store.database import Database, Row, Schema, StoreUnavailable, Transaction
from proxy.store.records import Record

BATCH = 500  # Entries per transaction.
BATCH_CHARACTERS = 1 << 20
MAX_WORD = 64  # Characters. The rest of a longer word is not compared.
MAX_CHARACTERS = 200_000  # Of one entry's distinct words. A tsvector holds 1 MiB.

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han: each character is a word.
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]")
_ASCII_WORD = re.compile("[a-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_UNSHOWN_NAMES = ("command", "cmd")  # Lists show a command without its argument's name.


def schema(db: Database) -> Schema:
    head = "CREATE TABLE log_words_head (seq BIGINT NOT NULL)", "INSERT INTO log_words_head VALUES (0)"
    return Schema("words", ([*db.TEXT_INDEX.create, *head],))


def words_in(text: str) -> list[str]:
    """The runs of letters and digits, without case or accents."""
    if text.isascii():
        found = _ASCII_WORD.findall(text.lower())
    else:
        found = _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))
    return [word[:MAX_WORD] for word in found]


def words_of(record: Record) -> list[str]:
    """Not `told`: its stock sentences would match every stopped call."""
    if record.kind == "outcome":
        return []
    names = record.id, record.tool, record.rule, record.agent, record.team, record.subject, record.login
    texts = [*names, record.program, record.reason]
    texts += _texts([record.arguments, *(record.detail or {}).values()])
    words = list(dict.fromkeys(words_in(" ".join(texts))))
    return [_conversation_word(record.conversation), *words] if record.conversation else words


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (name for name in value if name not in _UNSHOWN_NAMES)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)


def _conversation_word(conversation: str) -> str:
    """No text yields a word with this sign, so a call cannot pose as part of a conversation."""
    return f"§{sha256(ascii(conversation).encode()).hexdigest()[:20]}"


class Query:
    """Words that must all be there. One that ends in `*` may be the start of a word."""

    def __init__(self, text: str, conversation: str) -> None:
        self.words = {_conversation_word(conversation)} if conversation else set()
        self.prefixes: set[str] = set()
        for typed in text.split():
            words = words_in(typed)
            if words and typed.endswith("*") and typed.rstrip("*")[-1].isalnum():
                self.prefixes.add(words.pop())
            self.words.update(words)
        self.is_hopeless = bool(text.strip()) and not words_in(text)  # Such as a search for `--`.

    def __bool__(self) -> bool:
        return bool(self.words or self.prefixes)

    def matches(self, record: Record) -> bool:
        words = words_of(record)
        has_prefixes = all(any(word.startswith(prefix) for word in words) for prefix in self.prefixes)
        return has_prefixes and self.words.issubset(words)

    def spelled_for(self, db: Database) -> str:
        index = db.TEXT_INDEX
        return index.both.join(
            [*map(index.word.format, self.words), *map(index.prefix.format, self.prefixes)]
        )


async def indexed_to(db: Database) -> int:
    [(seq,)] = await db.fetch("SELECT seq FROM log_words_head")
    return int(seq)


async def catch_up(db: Database, batches: int | None = None) -> None:
    """Indexes the entries that are new. Any number of processes may do so at once."""
    select = f"SELECT {chain.COLUMNS} FROM log WHERE seq > $1 ORDER BY seq LIMIT {BATCH}"
    for _ in islice(count(), batches):
        after = await indexed_to(db)
        if not (rows := await db.scan(select, after)):
            return
        batch = await asyncio.to_thread(_batch_of, rows)
        await db.write(partial(_add, key=db.TEXT_INDEX.key, after=after, batch=batch), idempotent=True)
        if len(batch) == len(rows) < BATCH:
            return


def _batch_of(rows: list[Row]) -> list[tuple[int, bool, str]]:
    """The first entries, each as its `seq`, whether it is erased, and its words."""
    batch, room = [], BATCH_CHARACTERS
    for row in rows:
        words, is_erased = "", False
        with suppress(StoreUnavailable):  # A damaged entry must not stop the index.
            record = chain.to_record(row)
            words, is_erased = " ".join(words_of(record))[:MAX_CHARACTERS], record.erased
        batch.append((row[0], is_erased, words))
        if (room := room - len(words)) < 0:
            break
    return batch


async def _add(transaction: Transaction, key: str, after: int, batch: list[tuple[int, bool, str]]) -> None:
    await transaction.lock("words")
    last = batch[-1][0]
    if not await transaction.fetch(
        "UPDATE log_words_head SET seq = $2 WHERE seq = $1 RETURNING seq", after, last
    ):
        return  # Another process was quicker.
    # An entry may have been erased or pruned since it was read.
    select = "SELECT seq, body IS NULL FROM log WHERE seq > $1 AND seq <= $2"
    now_erased = dict(await transaction.fetch(select, after, last))
    rows = [(seq, words) for seq, is_erased, words in batch if words and now_erased.get(seq) == is_erased]
    await transaction.insert(f"log_words ({key}, words)", rows)


async def remove(transaction: Transaction, db: Database, which: str, value: Any) -> None:
    """Takes entries out of the index. `which` compares their `seq` with `value`."""
    await transaction.lock("words")
    await transaction.fetch(f"DELETE FROM log_words WHERE {db.TEXT_INDEX.key} {which}", value)


async def forget(db: Database) -> None:
    """Drops the copies that the index keeps of removed words."""
    for statement in db.TEXT_INDEX.forget:
        await db.execute(statement)
