"""Reads `approve CODE` from the person at the agent, and takes every note and code out of the request."""

import re
from collections import Counter

from msgspec import Struct

from policy import ConfigError
from policy.types import Part
from proxy.active_policy.always import allow_from_now_on
from proxy.active_policy.editor import Conflict
from proxy.common import slow_work
from proxy.common.jsontext import loads, to_json
from proxy.dialects.request import JsonPath
from proxy.exchange.notes import MAX_NOTES, digest, place_of
from proxy.exchange.services import Services
from proxy.judging import note_text
from proxy.judging.context import RequestContext
from proxy.ledger.encrypted import EncryptedStore, Key, decrypt
from proxy.store import CannotAnswer, Record

_WORDS = rf"approve((?:[ ,]+{note_text.MISTYPED}){{1,{MAX_NOTES}}})( +always)?"
_APPROVAL = re.compile(_WORDS, re.IGNORECASE | re.ASCII)
_WHOLE = re.compile(rf"(?:(?:me|user|human): *)?[`\"']?{_WORDS}[`\"']?[.!]?", re.IGNORECASE | re.ASCII)
# What agents add to the person's message, with all that it holds.
_ADDED = re.compile(
    r"<(system[-_]reminder|reminder|environment_(?:context|details)|current_datetime|ide_\w+|user_instructions"
    r"|turn_aborted|local-command-\w+|command-(?:name|message|args)"
    r"|user-prompt-submit-hook|hook_context)(?: [^<>]*)?>"
)
# What they put around it.
_AROUND = re.compile(r"</?(?:user_(?:input|message|query|request)|userRequest|task)(?: [^<>]*)?>")
_INTERRUPTED = re.compile(r"\[Request interrupted by user[ \w]*\]")

_NOT_APPROVED = "callgate: the user sent an approval code, but it was not valid. Nothing was approved."
_BAD_CODE = (
    "that code is mistyped, used up, too old, or not of this conversation. "
    "Have the agent try again for a new one, or run 'callgate allow' in another terminal"
)
_NOT_ALONE = (
    "a code counts only in a message of your own that says nothing but 'approve' and the code. "
    "You can also run 'callgate allow' in another terminal"
)


class _Approval(Struct):
    """A message of the user's that approves and says nothing else."""

    at: int  # In the history.
    part: Part
    codes: list[str]
    always: bool
    key: Key  # Of what the model is told in its place.


class Replies:
    def __init__(self, services: Services, ctx: RequestContext) -> None:
        assert ctx.request
        self._services, self._ctx, self._request = services, ctx, ctx.request
        self._entries = EncryptedStore(services.store, ctx.caller)
        self._latest = (
            self._request.echoed[-1][0] + 1 if self._request.echoed else 0
        )  # After the model's turn.

    async def read(self, *, starts_turn: bool) -> bytes | None:
        """The body that the model may get, or None if the agent's own will do."""
        ctx, request = self._ctx, self._request
        parts = [part for part in request.parts() if part.call or _may_hold(part.text)]
        await self._void_handled(parts)
        approvals = self._approvals(parts)
        stored = await self._entries.get(each.key for each in approvals)
        told = {key: decrypt(key, value, str) for key, value in stored.items()}
        # Without a turn before it, a message is one of the agent's own errands, such as making a title.
        if starts_turn and ctx.shows_notes and (request.echoed or request.thread):
            latest = [part for part in parts if self._position(part.place) >= self._latest]
            await self._pass_up(latest)
            if not (approvals and (last := approvals[-1]).at >= self._latest):
                if any(part.role == "user" and _APPROVAL.search(self._said([part])) for part in latest):
                    ctx.notes.append(note_text.not_approved(_NOT_ALONE))
            elif last.key not in told and (text := await self._take(last, parts)):
                told[last.key] = text
                await self._entries.put({last.key: text})
        for each in approvals:
            text = told.get(each.key, _NOT_APPROVED)
            request.rewrites[each.part.place] = _APPROVAL.sub(text.replace("\\", r"\\"), each.part.text)
        document = loads(to_json(request.outgoing()))
        scrubbed = await slow_work.run(len(request.body), note_text.scrubbed, document)
        return to_json(scrubbed) if approvals or scrubbed != document else None

    def _position(self, place: JsonPath) -> int:
        """In the history. System text has none, and a history that is one string has only the first."""
        if not place or place[0] != self._request.history_key:
            return -1
        return place[1] if len(place) > 1 and isinstance(place[1], int) else 0

    def _is_output(self, part: Part) -> bool:
        history = self._ctx.text_history
        return part.kind == "result" or bool(history and history.is_tool_output(part))

    async def _void_handled(self, parts: list[Part]) -> None:
        """A code that has been in a tool's output or a call was read by a program, and proves no person."""
        latest = self._request.echo_at(self._latest - 1).start if self._latest else 0
        texts = [
            to_json(part.call.arguments).decode() if part.call else part.text
            for part in parts
            if (part.call or self._is_output(part)) and self._position(part.place) >= latest
        ]
        codes = {code.lower() for text in texts for code in note_text.CODE.findall(text)}
        await self._services.store.approval_codes.void([digest(self._ctx, code) for code in codes])

    def _approvals(self, parts: list[Part]) -> list[_Approval]:
        ctx, request = self._ctx, self._request
        found: list[_Approval] = []
        seen: Counter[str] = Counter()
        candidates = (part for part in parts if part.role == "user" and _APPROVAL.search(part.text))
        for at, part in {self._position(part.place): part for part in candidates}.items():
            if at < 0 or request.side_at(at) != "user" or self._is_output(part):
                continue
            if whole := _WHOLE.fullmatch(self._said(list(request.parts_of(request.item(at), at)))):
                seen[words := whole[0].lower()] += 1
                key = self._entries.key("reply", place_of(ctx, request.thread), words, seen[words])
                codes = list(dict.fromkeys(whole[1].lower().replace(",", " ").split()))
                found.append(_Approval(at, part, codes, bool(whole[2]), key))
        return found

    def _said(self, parts: list[Part]) -> str:
        """One message's text, without what the agent has added."""
        history = self._ctx.text_history
        text = "\n".join(history.without_reminder(part.text) if history else part.text for part in parts)
        kept, at = [], 0
        while (added := _ADDED.search(text, at)) and (end := text.find(f"</{added[1]}>", added.end())) >= 0:
            kept.append(text[at : added.start()])
            at = end + len(f"</{added[1]}>")
        return _INTERRUPTED.sub("", _AROUND.sub("", "".join(kept) + text[at:])).strip()

    async def _pass_up(self, latest: list[Part]) -> None:
        """A subagent's ask is put to the person here. The text only names it: the log says what it is."""
        ctx, store = self._ctx, self._services.store
        named = dict.fromkeys(ask for part in latest for ask in note_text.asks_in(part.text))
        for decision in list(named)[:MAX_NOTES]:
            ask = await store.search.get(decision)
            if ask and self._is_callers(ask) and await store.approvals.state(ask.id) == "pending":
                ctx.passed_up.append(ask)

    def _is_callers(self, ask: Record) -> bool:
        ctx, caller = self._ctx, self._ctx.caller
        own = ctx.run, caller.fingerprint, caller.agent, caller.team, caller.subject.id
        return (ask.run, ask.caller, ask.agent, ask.team, ask.subject) == own

    async def _take(self, approval: _Approval, parts: list[Part]) -> str:
        """Approves each code's call. Returns what the model is told, or nothing if no code was good."""
        ctx, request = self._ctx, self._request
        if ctx.is_subagent:
            return ""
        echoes = [part.text for part in parts if part.role == "assistant"]
        approved: list[str] = []
        for code in approval.codes:
            is_shown_here = request.thread or request.has_references or any(code in echo for echo in echoes)
            decision = await self._services.store.approval_codes.use(
                digest(ctx, code) if is_shown_here else "", place_of(ctx, request.thread)
            )
            try:
                if not decision:
                    raise CannotAnswer(_BAD_CODE)
                await self._approve(decision, always=approval.always)
                approved.append(decision)
            except CannotAnswer as error:
                ctx.notes.append(note_text.not_approved(str(error)))
        # The call is not quoted, since the user's words vouch for each address and name in them.
        opening = f"callgate: the user approved the stopped call (decision {', '.join(approved)})."
        return f"{opening} Make exactly the same call again, then carry on." if approved else ""

    async def _approve(self, decision: str, *, always: bool) -> None:
        services, ctx, operator = self._services, self._ctx, self._services.operator
        login = operator.login if operator else f"chat:{ctx.caller.subject.id or ctx.caller.agent or 'user'}"
        ask = await services.store.approvals.answer(decision, True, login, via="reply")
        if not always:
            return
        try:
            if not operator:
                raise CannotAnswer("a shared proxy's policy is changed in its console")
            scope, where = await allow_from_now_on(services.policies, services.store, ask, login)
        except (CannotAnswer, ConfigError, Conflict) as error:
            ctx.notes.append(note_text.allowed(f"only once: {error}"))
        else:
            ctx.notes.append(note_text.allowed(f"from now on, for {scope}. The exception is in {where}"))


def _may_hold(text: str) -> bool:
    return note_text.MARK in text or note_text.may_have_code(text)
