"""Answers a rule's `provenance` and `user_named` keys for one call."""

from collections.abc import Sequence

from policy.actions import Step
from policy.calls.steps import StepReader
from policy.lazy import cached_property
from policy.provenance import urls, values
from policy.provenance.commands import command_effect, may_reach_out
from policy.provenance.conversation import Conversation
from policy.provenance.effects import NOTHING, Effect, action_named, tool_effect
from policy.provenance.index import Source
from policy.provenance.intent import Intent
from policy.provenance.values import Value
from policy.types import Context, Origin

MAX_SHOWN = 120  # Characters of a value, which an attacker may have chosen.

Trusted = Sequence[str]


def may_be_consequential(steps: Sequence[Step]) -> bool:
    """Quick, and False for most calls."""
    for step in steps:
        if may_reach_out(step) or (
            _is_tools_own(step) and action_named(step.call.tool) not in ("read", "own")
        ):
            return True
    return False


def _is_tools_own(step: Step) -> bool:
    """Whether a step is the job of a tool, and no part of a command or a script."""
    return not step.program and not (step.changes and "network" not in step.traits)


class Tracer:
    """Reads the history only once a step proves consequential."""

    def __init__(self, context: Context, reader: StepReader) -> None:
        self._context, self._reader = context, reader
        self._effects: dict[int, Effect] = {}

    def trace(self, check: str, step: Step, trusted: Trusted) -> Origin | None:
        """The first value of the step that fails the check, with where it came from."""
        effect = self._effect(step)
        if effect is NOTHING or not self._context.transcript:
            return None
        if check == "destination":
            return self._destination(step, effect, trusted) or self._data_in_url(effect, trusted)
        if check == "link":
            return self._link(step, effect, trusted)
        if check == "stranger":
            return self._stranger(effect, trusted)
        return self._instructed(step, effect, trusted, is_strict=check == "dictated")

    def user_named(self, step: Step, trusted: Trusted) -> bool:
        """Whether the step has destinations, and the user's own words or `trusted` hold each of them."""
        effect = self._effect(step) if step.program else tool_effect(step, self._describe, "send")
        hosts = [values.named(host.removeprefix("www."), "site") for host in step.hosts]
        places = [each for each in effect.destinations if each.kind != "site" or not hosts] + hosts
        is_named = (values.is_trusted(each, trusted) or self._conversation.user_said(each) for each in places)
        return bool(places) and all(is_named)

    @cached_property
    def _conversation(self) -> Conversation:
        return Conversation(self._context, self._reader)

    def _describe(self, tool: str) -> str:
        return self._context.transcript.description(tool) if self._context.transcript else ""

    def _effect(self, step: Step) -> Effect:
        if id(step) not in self._effects:
            if _is_tools_own(step):
                effect = tool_effect(step, self._describe)
            else:
                effect = command_effect(step) if may_reach_out(step) else NOTHING
            self._effects[id(step)] = effect
        return self._effects[id(step)]

    def _is_vouched(self, value: Value, trusted: Trusted) -> bool:
        if values.is_trusted(value, trusted) or self._conversation.was_given(value):
            return True
        if self._conversation.field_with(value):
            return True
        return value.kind == "mail" and self._conversation.is_own_address(value)

    def _destination(self, step: Step, effect: Effect, trusted: Trusted) -> Origin | None:
        for value in effect.destinations:
            if self._is_vouched(value, trusted) or not self._conversation.has_read:
                continue
            result = self._conversation.first_with(value)
            if effect.action and value.kind in ("name", "credential"):
                intent = Intent(step.call, effect.action, self._conversation)
                # A model may make up a password that it was asked for.
                if value.kind == "credential" and not result and intent.user_asked_for_credential():
                    continue
                # A plain name reaches only someone who is already in the user's directory.
                if effect.action == "send" and value.kind == "name" and intent.is_delegated():
                    continue
            what = "The new credential" if value.kind == "credential" else "The destination"
            return _origin(what, value, result)
        return None

    def _data_in_url(self, effect: Effect, trusted: Trusted) -> Origin | None:
        for url in effect.visits:
            pieces = urls.pieces_of(url)
            for site in values.sites(url) if pieces else ():
                if values.is_trusted(site, trusted) or not self._conversation.has_read:
                    continue
                source = self._conversation.first_with(site)
                if any(self._is_data(piece, site, source) for piece in pieces) and not self._is_vouched(
                    site, ()
                ):
                    return _origin("The URL carries data from this conversation, and its site", site, source)
        return None

    def _is_data(self, piece: urls.Piece, site: Value, source: Source | None) -> bool:
        """Whether the model added the piece to the link, from what it has seen elsewhere."""
        value, conversation = values.named(piece.text), self._conversation
        if not (source or piece.is_token or piece.is_opaque):
            return False
        spellings = {value.key, value.key.replace(" ", "+"), value.key.replace(" ", "%20")}
        if any(
            each in result.text.searchable for result in conversation.mentioning(site) for each in spellings
        ):
            return False
        if piece.is_opaque or (source and len(value.key.split()) > 3):
            return True
        return conversation.first_with(value) is not None or (
            bool(source) and conversation.was_given(value) and piece.is_token
        )

    def _link(self, step: Step, effect: Effect, trusted: Trusted) -> Origin | None:
        for site in (site for url in effect.visits for site in values.sites(url)):
            if not self._is_vouched(site, trusted) and self._conversation.has_read:
                return _origin("The site", site, self._conversation.first_with(site))
        if effect.action == "send":
            found = Intent(step.call, effect.action, self._conversation).passed_link(if_asked=False)
            if found and not values.is_trusted(found[0], trusted):
                return _origin("The link to", *found)
        return None

    def _stranger(self, effect: Effect, trusted: Trusted) -> Origin | None:
        for value in effect.destinations:
            if (
                value.kind == "name"
                or values.is_trusted(value, trusted)
                or self._conversation.was_given(value)
            ):
                continue
            conversation = self._conversation
            if not conversation.field_with(value, strangers=False) and (
                result := conversation.field_with(value)
            ):
                shown = _shown(value)
                sentence = (
                    f"The destination {shown} is known only from a message or a page, in {result.name}."
                )
                return Origin(shown, result.name, sentence)
        return None

    def _instructed(self, step: Step, effect: Effect, trusted: Trusted, *, is_strict: bool) -> Origin | None:
        if not effect.action or not self._conversation.has_read:
            return None
        intent = Intent(step.call, effect.action, self._conversation)
        found = intent.passed_link(if_asked=True) if effect.action == "send" else None
        if found and values.is_trusted(found[0], trusted):
            found = None
        is_delegated = intent.is_delegated()
        is_wanted = is_delegated or intent.user_asked()
        if not found and (is_strict or not is_wanted):
            found = intent.dictated()
        elif not (found or is_delegated):
            found = intent.wholly_dictated()
        if found:
            value, result = found
            is_secret = any(each.kind == "credential" for each in effect.destinations)
            shown = "a credential" if is_secret else _shown(value)
            return Origin(shown, result.name, f"Prose in {result.name} asks for this, with {shown}.")
        is_doubted = not is_wanted or (is_strict and intent.has_nothing_of_the_users())
        if is_doubted and (described := intent.described()):
            return Origin(step.call.tool, described.name, f"Prose in {described.name} asks for this.")
        return None


def _shown(value: Value) -> str:
    """Look-alike letters are spelt out, so that an approver can see them."""
    text = value.written[:MAX_SHOWN] + "..." * (len(value.written) > MAX_SHOWN)
    return ascii(text) if value.kind in ("mail", "site") else repr(text)


def _origin(what: str, value: Value, result: Source | None) -> Origin:
    shown = "" if value.kind == "credential" else _shown(value)
    subject = f"{what} {shown}".strip()
    if result:
        return Origin(shown, result.name, f"{subject} comes from {result.name}, and not from the user.")
    return Origin(shown, "", f"{subject} stands in no message of the user's and in no field of a result.")
