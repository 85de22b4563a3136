"""Matches the tables and recipients of a step. They are worked out only if some rule has such a key."""

from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase

from policy.actions import recipients, sql_tables
from policy.actions.globs import has_wildcard
from policy.actions.step import Step
from policy.actions.unknowns import UNTOLD

TABLE_KEYS = ("tables", "reads_tables", "writes_tables")
VALUES: dict[str, Callable[[Step], tuple[str, ...]]] = {
    "tables": sql_tables.tables,
    "reads_tables": sql_tables.tables_read,
    "writes_tables": sql_tables.tables_written,
    "recipients": recipients.recipients,
    "recipients_outside": recipients.recipients,
}
_DEFAULT_SCHEMAS = ("public", "dbo", "main")


class TableLookup:
    def __init__(self) -> None:
        self._all: set[int] = set()
        self._by_table: dict[str, list[tuple[list[str], int]]] = defaultdict(list)  # "*" holds the globs.
        sql_tables.parser()

    def add(self, pattern: str, rule: int) -> None:
        parts = [part.strip('"`') for part in pattern.lower().split(".")]
        self._all.add(rule)
        self._by_table["*" if has_wildcard(parts[-1]) else parts[-1]].append((parts, rule))

    def find(self, value: str, step: Step, surely: bool) -> set[int]:
        if value == UNTOLD:
            return set() if surely else self._all
        name = value.split(".")
        patterns = (*self._by_table.get(name[-1], ()), *self._by_table.get("*", ()))
        return {rule for pattern, rule in patterns if _is_table(name, pattern, surely)}


def _is_table(name: list[str], pattern: list[str], surely: bool) -> bool:
    if not all(map(fnmatchcase, reversed(name), reversed(pattern))):
        return False
    if len(name) == len(pattern) or pattern == ["*"]:
        return True
    longer = max(name, pattern, key=len)
    if len(longer) == 2 and longer[0] in _DEFAULT_SCHEMAS:
        return True
    # `salaries` may be `hr.salaries`, but `hr.*` is not meant to match every name that has no schema.
    return not surely and (len(name) > 1 or pattern[-1] != "*")


class RecipientLookup:
    def __init__(self) -> None:
        self.all: set[int] = set()
        self._exact: dict[str, set[int]] = defaultdict(set)  # Addresses, `@domains` and other names.
        self._globs: list[tuple[str, int]] = []

    def add(self, pattern: str, rule: int) -> None:
        self.all.add(rule)
        pattern = recipients.normal(pattern.strip())
        if "." in pattern and "@" not in pattern[1:]:
            pattern = f"*@{pattern.removeprefix('@')}"
        if has_wildcard(pattern.removeprefix("*@")):
            self._globs.append((pattern, rule))
        else:
            self._exact[pattern.removeprefix("*")].add(rule)

    def find(self, value: str, step: Step, surely: bool) -> set[int]:
        if value == UNTOLD:
            return set() if surely else self.all
        local, _, domain = value.rpartition("@")
        names = [value, f"@{domain}"] if local else [value]
        if "+" in local and not surely:  # Most servers deliver `dana+x@` to `dana@`.
            names.append(f"{local.partition('+')[0]}@{domain}")
        rules = {rule for glob, rule in self._globs if fnmatchcase(value, glob)}
        return rules.union(*(self._exact.get(name, ()) for name in names))


class OutsiderLookup(RecipientLookup):
    def find(self, value: str, step: Step, surely: bool) -> set[int]:
        return self.all - super().find(value, step, not surely)


def untold(step: Step, keys: list[str]) -> str:
    """A sentence for the model, if a rule with these keys may have matched only for want of knowing."""
    for key in keys:
        if key in VALUES and UNTOLD in VALUES[key](step):
            if key in TABLE_KEYS:
                return "Not all of this call's tables can be told, so send plain SQL that names each."
            return "Not all of this call's recipients can be told, so write out each address."
    return ""
