"""One thing that a call would do."""

import shlex
from collections.abc import Sequence

from msgspec import Struct

from policy.actions import sql
from policy.actions.budget import ITEMS_PER_UNIT, Budget
from policy.actions.paths import PathResolver
from policy.types import Call

TRAITS = {
    "recursive": "works on whole folders",
    "dry-run": "only shows help, or what it would do",
    "searches": "prints the matching lines of all files in a folder",
    "network": "uses the network",
    "edits": "changes part of a file",
    "local": "is known to work on local files only",
    "inert": "does nothing by itself, like `cd` or `true`",
    "wrapper": "only starts the next step, like `sudo` or `env`",
    "guessed": "may be no command at all, like `lint` in `yarn lint --fix`",
    "deletes-unseen-list": "deletes whole folders whose names are in a file that the call did not write",
    "just-written": "deletes only files that this same call wrote",
    "wildcard": "deletes whatever a pattern such as `*.jpg` matches",
    "moves": "moves or renames what it deletes",
    "answered": "is fed the answer to its own confirmation prompt",
    "empties": "leaves a file with nothing in it",
    "whole-tree": "is a git command aimed at folders rather than named files",
    "scratch-database": "works on a database in memory, in a temp folder or made for tests",
    "http-delete": "asks a web API to delete something",
    "deletes-resource": "is a tool or command that deletes or resets a whole resource, or all records",
    "changes-all": "is a tool that updates records with no filter",
    "lifts-protection": "is a tool or command that says it removes or changes a protection, as of a branch",
    "mirrors": "deletes from remote storage whatever its source lacks",
    "picks-settings": "searches only for settings whose names say that they hold no secret",
    "scratch-repository": "is a git command on a repository in a temp folder",
    "sends-secret": "puts a well-known secret variable in a request to someone other than its issuer",
    "runs-download": "runs code that was just downloaded",
    "runs-decoded": "runs code that was just decoded",
    "runs-hidden": "runs a whole script that is only known at run time",
    "hidden-call": "is a script's tool call whose name or command is only known at run time",
    "computed-arguments": "is a script's tool call with arguments that are only known at run time",
    "repeated": "is a script's tool call in a loop or callback, so it may be made any number of times",
    "remote-shell": "connects a shell to a socket",
    "fork-bomb": "is a function that pipes into itself",
    "unreadable": "is past a limit on size or depth",
}
_INCIDENTAL = frozenset({"inert", "wrapper", "guessed"})
_LOCAL = frozenset({"local", "inert", "wrapper"})
_DESCRIBED = ("reads", "shows", "sends", "writes", "deletes", "hosts", "sql", "traits")
_MAX_DESCRIBED = 200  # Characters per part; an argument can be a whole file.


class Step(Struct):
    """A simple command, a redirection, a library call in a script, or the one job of a tool."""

    call: Call  # For a call made by a script, that inner call.
    resolver: PathResolver
    program: str = ""
    words: Sequence[str] = ()  # The command as it would run.
    operands: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # In every spelling, and also as `--name=value`.
    doubtful: tuple[int, ...] = ()  # Operands that follow an unknown option, and so may be its value.
    reads: tuple[str, ...] = ()
    shows: tuple[str, ...] = ()  # Files whose content reaches the conversation.
    sends: tuple[str, ...] = ()  # Files whose content goes to the network.
    uses: tuple[str, ...] = ()  # Files named without their content being taken, as by `ls` or `ssh -i`.
    writes: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    sql: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    contents: dict[str, str] = {}  # The text written to each path, where it is known.
    may_not_write: bool = False  # Another branch leaves other text in a file of `writes`.
    queries: tuple[str, ...] = ()  # The SQL text.
    code: str = ""  # The text of a script.
    stdin: str = ""
    found: dict[str, tuple[str, ...]] | None = None  # Tables and recipients, once a rule has asked for them.

    @property
    def changes(self) -> tuple[str, ...]:
        return self.writes + self.deletes

    @property
    def paths(self) -> tuple[str, ...]:
        return self.reads + self.uses + self.writes + self.deletes

    @property
    def is_incidental(self) -> bool:
        """Whether an allow-list can pass over this step: what matters is in the steps around it."""
        return not _INCIDENTAL.isdisjoint(self.traits)

    def removes_whole(self, path: str) -> bool:
        """Whether all that lies below `path` goes with it."""
        return bool(self.deletes) and (
            "recursive" in self.traits or ("moves" in self.traits and path not in self.writes)
        )

    def add_trait(self, trait: str) -> None:
        if trait not in self.traits:
            self.traits += (trait,)

    def drop_trait(self, trait: str) -> None:
        self.traits = tuple(each for each in self.traits if each != trait)

    def add_sql(self, text: str, budget: Budget) -> None:
        budget.spend(len(self.queries) // ITEMS_PER_UNIT)
        self.queries += (text,)
        self.sql = tuple(dict.fromkeys(self.sql + sql.operations(text, budget)))

    def note(self, fact: str, values: tuple[str, ...]) -> None:
        self.found = {**(self.found or {}), fact: values}

    def describe(self) -> str:
        command = " ".join(shlex.quote(word) if " " in word else word for word in self.words)
        facts = [f"{name} {', '.join(values)}" for name in _DESCRIBED if (values := getattr(self, name))]
        facts += [f"{name} {', '.join(values)}" for name, values in (self.found or {}).items() if values]
        head, *rest = (_shorten(part) for part in (command or self.program or self.call.tool, *facts))
        return f"{head} ({'; '.join(rest)})" if rest else head


def is_local(steps: Sequence[Step]) -> bool:
    """Whether the steps are all known to touch nothing but local files."""
    return all("network" not in step.traits and not _LOCAL.isdisjoint(step.traits) for step in steps)


def _shorten(text: str) -> str:
    short = text if len(text) <= _MAX_DESCRIBED else text[:_MAX_DESCRIBED] + "..."
    return short if short.isprintable() else repr(short)[1:-1]
