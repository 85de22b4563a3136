"""Checks the whole chain against its head, its checkpoints and its own records of pruning and erasure."""

import json
from collections.abc import Collection, Mapping

from msgspec import Struct

from proxy.store import chain
from proxy.store.database import Database, Row
from proxy.store.outcomes import Outcome, first_outcome
from proxy.store.retention import ERASE, PRUNE
from proxy.store.signing import Checkpoint

BATCH = 2000
MAX_FAULTS = 20

_LAST_OUTCOME = """SELECT verdict FROM log AS later
    WHERE later.kind = 'outcome' AND later.response = log.id AND verdict <> '' ORDER BY seq DESC LIMIT 1"""
_ROWS = f"""SELECT {chain.COLUMNS}, ({_LAST_OUTCOME}), salt, digest, hash FROM log
    WHERE seq > $1 ORDER BY seq LIMIT {BATCH}"""
_KIND, _TOOL, _VERDICT, _MODE = map(chain.LABELS.index, ("kind", "tool", "verdict", "mode"))


class Report(Struct):
    faults: list[str] = []
    entries: int = 0
    erased: int = 0
    pruned: int = 0  # Entries up to this `seq` were deleted by retention.
    last: int = 0
    hash: bytes = chain.GENESIS  # Of the last entry.
    signed: int = 0  # The `seq` of the last good checkpoint.


def _entries(first: int, last: int) -> str:
    return f"entry {first} is" if first == last else f"entries {first} to {last} are"


class _Walk:
    def __init__(self, expected: dict[int, list[tuple[bytes, str]]]) -> None:
        self.report = Report()
        self.expected = expected  # By `seq`: the expected hashes, each with its source.
        self.gaps: list[tuple[int, Row]] = []  # The first missing `seq`, and the row after the gap.
        self.unexplained: set[int] = set()  # Erased entries that no record of an erasure has named yet.
        self.starts: dict[int, bytes] = {}  # The hash of the last entry that each pruning deleted.

    def fault(self, message: str) -> None:
        if len(self.report.faults) < MAX_FAULTS:
            self.report.faults.append(message)

    def step(self, row: Row) -> None:
        report = self.report
        seq, _, *labels, _, body, _, _, _, _, hash_ = row
        if seq == report.last + 1:
            self.check(row, report.hash)
        else:
            self.gaps.append((report.last + 1, row))  # A later record of a pruning may explain it.
        for expected, source in self.expected.get(seq, ()):
            if hash_ != expected:
                self.fault(f"entry {seq} is not the one that {source} names: the log was rewritten")
        if body is None:
            report.erased += 1
            self.unexplained.add(seq)
        elif labels[_KIND] == "admin" and labels[_TOOL] in (PRUNE, ERASE):
            self.read_removal_record(labels[_TOOL], body)
        report.entries += 1
        report.last, report.hash = seq, hash_

    def check(self, row: Row, previous: bytes) -> None:
        seq, microseconds, *labels, subject, body, outcome, last_outcome, salt, digest, hash_ = row
        try:
            if body is not None or subject:
                digest = chain.personal_digest(salt, subject, body.encode())
            whole = chain.link(previous, digest, seq, microseconds, labels) == hash_
        except (TypeError, AttributeError):  # SQLite stores any type in any column.
            whole = False
        if not whole:
            self.fault(f"entry {seq} ({labels[0]}) was edited or moved")
            return
        logged = last_outcome or first_outcome(labels[_KIND], labels[_VERDICT], labels[_MODE], body)
        # Only the erased part said whether an allowed call had matched an observed rule.
        is_unknown = body is None and not last_outcome and logged == Outcome.RELEASED
        if outcome != logged and not (is_unknown and outcome == Outcome.OBSERVED):
            self.fault(f"the outcome of entry {seq} ({labels[0]}) was edited")

    def read_removal_record(self, action: str, body: str) -> None:
        try:
            detail = json.loads(body)["detail"]
            if action == ERASE:
                self.unexplained.difference_update(detail["entries"])
            else:
                self.starts[int(detail["through"])] = bytes.fromhex(detail["hash"])
        except (ValueError, TypeError, KeyError):
            self.fault(f"a {action} record cannot be read")

    def finish(self, lowest: int | None) -> Report:
        report = self.report
        report.pruned = max(self.starts, default=0)
        for first, row in self.gaps:
            if (last := row[0] - 1) in self.starts:
                self.check(row, self.starts[last])
            elif last > report.pruned:
                self.fault(f"{_entries(max(first, report.pruned + 1), last)} missing")
        if lowest is not None and lowest <= report.pruned:
            self.fault(f"entry {lowest} was put in before the start of the chain")
        for seq in sorted(self.unexplained):
            self.fault(f"entry {seq} was emptied, and no erasure is on record for it")
        if (end := max(self.expected, default=0)) > report.last:
            source = self.expected[end][0][1]
            self.fault(f"{_entries(report.last + 1, end)} missing from the end, as {source} shows")
        return report


async def verify(db: Database, trusted: Collection[bytes], witnessed: Mapping[int, bytes]) -> Report:
    """Verifies the log, which may be in use. With no `trusted` key, any valid signature is accepted.

    `witnessed` maps `seq` to hashes that were kept outside the store.
    """
    rows = await db.scan(f"SELECT {', '.join(Checkpoint._fields)} FROM log_checkpoints ORDER BY seq")
    walk = _Walk({seq: [(hash_, "--expect")] for seq, hash_ in witnessed.items()})
    for checkpoint in map(Checkpoint._make, rows):
        if not checkpoint.is_authentic():
            walk.fault(f"the checkpoint at entry {checkpoint.seq} has a bad signature")
        elif trusted and checkpoint.public_key not in trusted:
            walk.fault(f"the checkpoint at entry {checkpoint.seq} was signed with an unknown key (see --key)")
        else:
            walk.expected.setdefault(checkpoint.seq, []).append((checkpoint.hash, "a signed checkpoint"))
            walk.report.signed = checkpoint.seq
    heads = await db.fetch("SELECT seq, hash FROM log_head")
    if len(heads) != 1:
        walk.fault("the record of the log's end is missing")
    for seq, hash_ in heads:
        walk.expected.setdefault(seq, []).append((hash_, "the record of the log's end"))

    after = -(2**63)
    while rows := await db.scan(_ROWS, after):
        for row in rows:
            walk.step(row)
        after = rows[-1][0]
        if len(rows) < BATCH:
            break
    [(lowest, head)] = await db.fetch("SELECT (SELECT min(seq) FROM log), (SELECT max(seq) FROM log_head)")
    if heads and walk.report.last > head:
        walk.fault(f"{_entries(head + 1, walk.report.last)} past the record of the log's end")
    return walk.finish(lowest)
