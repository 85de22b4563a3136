"""The policy file as its author writes it. docs/policy.md teaches each key."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from policy.actions import ActionMatch, ToolShape
from policy.schema.durations import instant, seconds_in
from policy.schema.text_formats import TextFormat
from policy.types import Json, Mode, Verdict

Names = tuple[str, ...]
Approver = Literal["user", "staff"]
Wait = Annotated[float, Meta(ge=0, le=120)]  # Seconds. Agents give up on a response that is held for longer.

DEFAULT_DENY = "default.deny"  # The rule id of `default: deny`.
_ID = re.compile(r"\w[\w.:/-]{0,99}")
MAX_WINDOW = 31 * 86400
MAX_BUDGET = 10**15


class Section(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    pass


class ExampleResult(Section, kw_only=True, frozen=True):
    """An earlier call, and what it returned."""

    tool: str
    args: Json = {}
    result: Any = None


class Example(Section, kw_only=True, frozen=True):
    """A call for `policy test` to judge. Plain text in its place is a shell command."""

    tool: str = ""
    args: Json = {}
    command: str = ""
    hosted: bool = False
    workspace: str = "/home/dev/project"
    agent: str = ""
    team: str = ""
    subject: str = ""
    groups: Names = ()
    after: Names = ()
    user_said: str = ""
    results: Names = ()
    schema: Json | None = None
    earlier: tuple[ExampleResult, ...] = ()
    claims: Json = {}
    time: str = "2026-01-05T12:00Z"  # A Monday. An example gives the same verdict whenever it is run.

    def __post_init__(self) -> None:
        instant(self.time)
        if bool(self.tool) == bool(self.command):
            raise ValueError('an example needs either "tool" or "command"')


class Examples(Section, kw_only=True, frozen=True):
    """Calls, listed under the verdict that each must get."""

    deny: tuple[str | Example, ...] = ()
    ask: tuple[str | Example, ...] = ()
    allow: tuple[str | Example, ...] = ()


class Selector(ActionMatch, kw_only=True, frozen=True):
    """The keys that pick steps. All that are given must hold."""

    tool: Names = ()
    when: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_globs(self.tool)
        for key, patterns in self.conditions().items():
            if any(", " in pattern for pattern in patterns):
                raise ValueError(f'"{key}" holds a comma; write several as a list, in [ and ]')

    @property
    def selects(self) -> bool:
        return bool(self.tool or self.when or self.has_action_keys)


class EarlierResult(Section, kw_only=True, frozen=True):
    """What the latest call of `tool` with the `same` arguments must have returned."""

    tool: Names
    same: Names | dict[str, str]  # As a map: from this call's argument to the earlier call's.
    when: str = "result == true"

    def __post_init__(self) -> None:
        _check_globs(self.tool)
        if not (self.tool and self.when.strip()):
            raise ValueError(f'"{"when" if self.tool else "tool"}" is empty; give it a value')

    @property
    def pairs(self) -> dict[str, str]:
        return self.same if isinstance(self.same, dict) else {name: name for name in self.same}


class Rule(Selector, kw_only=True, frozen=True):
    """Allows, denies or asks about the steps that it matches."""

    id: str
    effect: Verdict
    message: str = ""
    overrides: Names = ()
    mode: Mode = Mode.ENFORCE
    approver: Approver = "user"
    wait: Wait = 0
    hosted: bool = False
    arguments: Json | None = None
    invalid_arguments: bool = False
    label: Names = ()
    after: Names = ()
    user_named: bool | None = None
    after_result: EarlierResult | None = None
    unless_result: EarlierResult | None = None
    provenance: Literal["destination", "instructed", "link", "stranger", "dictated"] | None = None
    examples: Examples = Examples()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_id(self.id)
        if fault := self._fault():
            raise ValueError(f'rule "{self.id}": {fault}')

    @property
    def uses_flow(self) -> bool:
        return bool(self.label or self.after or self.user_named is not None)

    @property
    def result(self) -> EarlierResult | None:
        return self.after_result or self.unless_result

    def _fault(self) -> str:
        allows = self.effect is Verdict.ALLOW
        if self.unless_result if allows else self.after_result:
            return 'an allow rule takes "after_result", and a deny or an ask takes "unless_result"'
        if allows and self.reads_tables and not (self.sql or self.tables or self.writes_tables):
            return 'it would allow any change made beside the read; add "sql: select" or "writes_tables"'
        if not (self.selects or self.hosted or self.invalid_arguments or self.uses_flow or self.provenance):
            return 'it says nothing to match; to match every call, write tool: "*"'
        if self.overrides and self.effect is not Verdict.ALLOW:
            return 'only an allow rule takes "overrides"'
        if self.provenance and (self.effect is Verdict.ALLOW or self.hosted):
            return 'only a deny or ask rule for the agent\'s own tools takes "provenance"'
        if self.mode is Mode.OBSERVE and self.effect is Verdict.ALLOW:
            return "an allow rule stops nothing, so there is nothing to observe"
        if (self.wait or self.approver == "staff") and self.effect is not Verdict.ASK:
            return 'only an ask rule takes "approver" and "wait"'
        if self.hosted and (self.effect is Verdict.ASK or self.has_action_keys):
            return 'the provider runs a hosted tool unseen, so allow or deny it by "tool" and "when" alone'
        return ""


class Limit(Selector, kw_only=True, frozen=True):
    """A cap on the matching calls within a window: on their number, on identical ones, or on a sum.

    With another `count` it is a budget: a cap on requests to a model, or on their tokens.
    """

    id: str
    max: Annotated[float, Meta(ge=0)]
    window: str = ""
    per: Literal["conversation", "subject", "agent", "team"]
    count: Literal["calls", "requests", "open_requests", "tokens"] = "calls"
    sum: str = ""
    identical: bool = False
    effect: Literal["deny", "ask"] = "deny"
    message: str = ""
    mode: Mode = Mode.ENFORCE
    approver: Approver = "user"
    wait: Wait = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_id(self.id)
        if self.is_budget and (fault := self._budget_fault()):
            raise ValueError(f'limit "{self.id}" counts {self.count}, so {fault}')
        if self.count == "open_requests":
            return
        if not self.window:
            raise ValueError(f'limit "{self.id}" needs a "window", such as 30s, 10m, 24h or 7d')
        if not 0 < self.seconds <= MAX_WINDOW:
            raise ValueError(
                f'"window" takes a time such as 30s, 10m, 24h or 7d, up to 31d, not "{self.window}"'
            )

    @property
    def seconds(self) -> float:
        return seconds_in(self.window) or 0

    @property
    def is_budget(self) -> bool:
        return self.count != "calls"

    def _budget_fault(self) -> str:
        if self.selects or self.sum or self.identical:
            return "it takes no key that picks or adds up calls; to choose its callers, put it in a profile"
        if self.effect == "ask" or self.wait or self.approver == "staff":
            return 'it can only refuse; remove "effect", "approver" and "wait"'
        if self.per == "conversation":
            return '"per" is agent, team or subject: a caller can always start another conversation'
        if not (self.max <= MAX_BUDGET and self.max == int(self.max)):
            return f'"max" is a whole number up to {MAX_BUDGET:,}'
        return 'it takes no "window"' if self.count == "open_requests" and self.window else ""


class Labelling(Selector, kw_only=True, frozen=True):
    """Gives labels to the steps that it matches, or takes earlier ones away."""

    add: Names = ()
    remove: Names = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.selects and (self.add or self.remove)):
            raise ValueError('an entry of "labels" needs something to match, and "add" or "remove"')


class CallerProfile(Section, kw_only=True, frozen=True):
    """Settings for the callers that `agent`, `team`, `group` and `subject` pick."""

    agent: Names = ()
    team: Names = ()
    group: Names = ()
    subject: Names = ()
    mode: Mode | None = None
    workspace: str | None = None
    approver: Approver = "user"
    wait: Wait = 0
    allow_tools: Names | None = None
    block_tools: Names = ()
    packs: Names = ()
    text_formats: Names = ()
    notes: bool | None = None
    limits: tuple[Limit, ...] = ()

    def __post_init__(self) -> None:
        _check_globs((*self.agent, *self.team, *(self.allow_tools or ()), *self.block_tools))
        if not (self.agent or self.team or self.group or self.subject):
            raise ValueError(
                'a profile needs "agent", "team", "group" or "subject"; for all, write agent: "*"'
            )
        if self.workspace is not None and not re.match(r"(/|[A-Za-z]:[/\\])[^/\\]", self.workspace):
            raise ValueError('"workspace" takes the absolute path of a folder below the root')

    @property
    def lists_tools(self) -> bool:
        return bool(self.block_tools) or self.allow_tools is not None


class PolicyFile(Section, kw_only=True, frozen=True):
    """A callgate policy."""

    version: Literal[1] = 1
    packs: Names | None = None
    disable: Names = ()
    default: Literal["allow", "deny"] = "allow"
    rules: tuple[Rule, ...] = ()
    observe: Names = ()
    liftable: Names = ()
    trusted: Names = ()
    tools: dict[str, ToolShape] = {}
    text_formats: dict[str, TextFormat] = {}
    labels: tuple[Labelling, ...] = ()
    limits: tuple[Limit, ...] = ()
    profiles: tuple[CallerProfile, ...] = ()
    processors: tuple[Any, ...] = ()


class PackFile(Section, kw_only=True, frozen=True):
    description: str
    include: Names = ()
    rules: tuple[Rule, ...] = ()


def _check_globs(globs: Names) -> None:
    """`Read, Write`, `Read|Write` and `mcp__.*` would each match nothing, and so stop nothing."""
    for glob in globs:
        if not glob or re.search(r"(?<!\[)[,|]|^\^|\$$|(^|_)\.\*", glob):
            raise ValueError(f'"{glob}" is not a glob; write a list such as [Read, Write, "mcp__*"]')


def _check_id(name: str) -> None:
    if not _ID.fullmatch(name):
        raise ValueError(f'"{name}" cannot be an id: use up to 100 letters, digits, dots and dashes')
