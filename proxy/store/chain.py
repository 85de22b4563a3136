"""The stored form of the log: rows numbered without gaps, each hashed together with the one before.

A row has a public part, in columns, and a personal part: the subject and a JSON body. The hash covers
the personal part through a salted digest, so that it can be erased with the chain still whole.
"""

import json
import os
import time
from collections.abc import Sequence
from hashlib import sha256
from operator import attrgetter, itemgetter

from msgspec import Struct
from msgspec.structs import astuple

from policy.types import Json
from proxy.common.jsontext import to_json
from proxy.store import rollups
from proxy.store.database import Row, Schema, StoreUnavailable, Transaction, storable
from proxy.store.outcomes import Outcome, first_outcome
from proxy.store.records import Record

LABELS = (
    *("id", "kind", "verdict", "rule", "agent", "team", "tool"),
    *("login", "run", "response", "api", "model", "mode", "revision"),
)
# Only `outcome` is not hashed, and may change. It repeats what hashed entries say, for counts and filters.
COLUMNS = f"seq, time, {', '.join(LABELS)}, subject, body, outcome"
MAX_LABEL = 256  # Characters. PostgreSQL cannot index much longer text.
MAX_NAME = 4096
SALT_BYTES = 16
GENESIS = bytes(32)
CUT_BODY = b'{"cut":true}'

# The commonest value of each indexed column stays out of its index, which makes most inserts cheaper.
UNINDEXED = {"kind": "call", "verdict": "allow", "outcome": "released"} | dict.fromkeys(
    ("rule", "agent", "team", "tool", "run", "response", "subject"), ""
)

SCHEMA = Schema(
    "log",
    (
        [
            """CREATE TABLE log (
                seq BIGINT PRIMARY KEY, time BIGINT NOT NULL, id TEXT NOT NULL UNIQUE, kind TEXT NOT NULL,
                verdict TEXT NOT NULL, rule TEXT NOT NULL, agent TEXT NOT NULL, team TEXT NOT NULL,
                tool TEXT NOT NULL, login TEXT NOT NULL, run TEXT NOT NULL, response TEXT NOT NULL,
                api TEXT NOT NULL, model TEXT NOT NULL, mode TEXT NOT NULL, revision TEXT NOT NULL,
                subject TEXT NOT NULL, salt BYTEA, digest BYTEA, hash BYTEA NOT NULL, body TEXT
            )""",
            "CREATE INDEX log_kind ON log (kind, seq) WHERE kind <> 'call'",
            "CREATE INDEX log_verdict ON log (verdict, seq) WHERE verdict <> 'allow'",
            "CREATE INDEX log_rule ON log (rule, seq) WHERE rule <> ''",
            "CREATE INDEX log_agent ON log (agent, seq) WHERE agent <> ''",
            "CREATE INDEX log_team ON log (team, seq) WHERE team <> ''",
            "CREATE INDEX log_tool ON log (tool, seq) WHERE tool <> ''",
            "CREATE INDEX log_run ON log (run, seq) WHERE run <> ''",
            "CREATE INDEX log_response ON log (response, seq) WHERE response <> ''",
            "CREATE INDEX log_subject ON log (subject, seq) WHERE subject <> ''",
            "CREATE TABLE log_head (seq BIGINT NOT NULL, hash BYTEA, retention_days DOUBLE PRECISION)",
            "INSERT INTO log_head (seq) VALUES (0)",
            """CREATE TABLE log_checkpoints (
                seq BIGINT PRIMARY KEY, hash BYTEA NOT NULL, time BIGINT NOT NULL, public_key BYTEA NOT NULL,
                signature BYTEA NOT NULL
            )""",
        ],
        [
            "ALTER TABLE log ADD COLUMN outcome TEXT NOT NULL DEFAULT 'released'",
            "CREATE INDEX log_outcome ON log (outcome, seq) WHERE outcome <> 'released'",
            "CREATE INDEX log_outcome_entries ON log (response, seq) WHERE kind = 'outcome'",
        ],
    ),
)

_KIND, _VERDICT, _RESPONSE, _MODE = map(LABELS.index, ("kind", "verdict", "response", "mode"))
_owner_of = itemgetter(LABELS.index("agent"), LABELS.index("team"))
_labels_of = attrgetter(*LABELS, "subject")


class _Body(Struct, omit_defaults=True):
    arguments: Json | None = None
    groups: tuple[str, ...] = ()
    caller: str = ""
    conversation: str = ""
    workspace: str = ""
    reason: str = ""
    told: str = ""
    fingerprint: str = ""
    detail: Json | None = None
    masked: bool = False
    cut: bool = False
    depth: int = 0
    round: int = 0
    program: str = ""


_body_of = attrgetter(*_Body.__struct_fields__)


class Entry(Struct, gc=False):
    """A record that is ready to be stored, and lacks only its `seq` and hash."""

    time: int  # Unix microseconds.
    labels: tuple[str, ...]  # LABELS, then the subject.
    body: bytes


def label(text: str) -> str:
    """Text as a label column holds it. Long ones end in a hash, so that they stay distinct."""
    text = storable(text)
    if len(text) <= MAX_LABEL:
        return text
    return f"{text[: MAX_LABEL - 17]}~{sha256(text.encode()).hexdigest()[:16]}"


def to_entry(record: Record) -> Entry:
    labels = _labels_of(record)
    joined = "".join(labels)
    if len(joined) > MAX_LABEL or not joined.isascii() or "\0" in joined:
        labels = tuple(map(label, labels))
    body = _Body(*_body_of(record))
    body.conversation, body.workspace = body.conversation[:MAX_NAME], body.workspace[:MAX_NAME]
    body.program = body.program[:MAX_LABEL]
    # A record from a clock that runs ahead would hold up pruning.
    return Entry(round(max(0, min(time.time(), record.time)) * 1e6), labels, to_json(body))


def to_record(row: Row) -> Record:
    """Reads a row of COLUMNS."""
    seq, microseconds, *labels, subject, body, outcome = row
    try:
        fields: Json = json.loads(body) if body else {"erased": True}
        fields |= zip(LABELS, labels, strict=True)
        fields["groups"] = tuple(fields.get("groups", ()))
        return Record(seq=seq, time=microseconds / 1e6, subject=subject, outcome=outcome, **fields)
    except (ValueError, TypeError):
        raise StoreUnavailable(f"entry {seq} of the log is damaged; run `callgate audit verify`") from None


def personal_digest(salt: bytes | bytearray, subject: str, body: bytes) -> bytes:
    return sha256(salt + subject.encode() + b"\0" + body).digest()


def link(previous: bytes, digest: bytes, seq: int, microseconds: int, labels: Sequence[str]) -> bytes:
    """A row's hash. No label holds a NUL, so joining on NUL is unambiguous."""
    public = "\0".join((str(seq), str(microseconds), *labels))
    return sha256(previous + digest + public.encode()).digest()


async def append(transaction: Transaction, entries: Sequence[Entry]) -> None:
    """Adds the entries whose ids are new. The lock makes rows visible in `seq` order."""
    await transaction.lock("log")
    ids = [entry.labels[0] for entry in entries]
    seen = {id_ for (id_,) in await transaction.fetch("SELECT id FROM log WHERE id = ANY($1)", ids)}
    decisions: list[Entry] = []
    later: list[Entry] = []
    for entry in entries:
        if entry.labels[0] not in seen:
            seen.add(entry.labels[0])
            (later if entry.labels[_KIND] == "outcome" else decisions).append(entry)
    await _extend(transaction, decisions)
    if later:
        await _extend(transaction, await _settle(transaction, later))


async def _extend(transaction: Transaction, entries: Sequence[Entry]) -> None:
    if not entries:
        return
    [(seq, head)] = await transaction.fetch("SELECT seq, hash FROM log_head")
    head = head or GENESIS
    salts = bytearray(os.urandom(SALT_BYTES * len(entries)))  # sqlite3 binds `bytes` more slowly.
    rows: list[Row] = []
    for microseconds, labels, body in map(astuple, entries):
        seq += 1
        salt = salts[SALT_BYTES * len(rows) : SALT_BYTES * (len(rows) + 1)]
        head = link(head, personal_digest(salt, labels[-1], body), seq, microseconds, labels[:-1])
        text = body.decode()
        outcome = first_outcome(labels[_KIND], labels[_VERDICT], labels[_MODE], text)
        rows.append((seq, microseconds, *labels, text, outcome, salt, bytearray(head)))
    await transaction.insert(f"log ({COLUMNS}, salt, hash)", rows)
    await transaction.fetch("UPDATE log_head SET seq = $1, hash = $2", seq, head)
    await rollups.add(transaction, rows)


async def _settle(transaction: Transaction, entries: Sequence[Entry]) -> list[Entry]:
    """Applies `outcome` entries to their decisions and to the totals. Returns those that applied."""
    rows = await transaction.fetch(
        f"SELECT id, {rollups.COUNTED} FROM log WHERE outcome <> '' AND id = ANY($1)",
        [entry.labels[_RESPONSE] for entry in entries],
    )
    before = {id_: rollups.Counted(*counted) for id_, *counted in rows}
    after, applied = dict(before), []
    for entry in entries:
        id_, outcome = entry.labels[_RESPONSE], entry.labels[_VERDICT]
        decision = after.get(id_)
        # An enrolled proxy chooses the ids in its reports, and must not reach another agent's decisions.
        if not decision or (decision.agent, decision.team) != _owner_of(entry.labels):
            continue
        if outcome == Outcome.EXPIRED and decision.outcome != Outcome.WAITING:
            continue  # An answer came first, perhaps at another replica.
        after[id_] = decision._replace(outcome=outcome or decision.outcome)
        applied.append(entry)
    changed = [id_ for id_ in after if after[id_] != before[id_]]
    update = "UPDATE log SET outcome = $1 WHERE id = $2"
    await transaction.run_each(update, [(after[id_].outcome, id_) for id_ in changed])
    await rollups.change_totals(
        transaction, [after[id_] for id_ in changed], [before[id_] for id_ in changed]
    )
    return applied
