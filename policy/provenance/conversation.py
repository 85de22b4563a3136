"""Looks a value up in a conversation: who said it first, and whether that vouches for it."""

import re
from collections.abc import Iterator
from posixpath import basename

from policy.actions import Step
from policy.calls.steps import StepReader
from policy.pacing import checkpoint
from policy.provenance.effects import action_named
from policy.provenance.index import Source, index_of
from policy.provenance.values import MAIL, Value, named
from policy.provenance.words import lexicon
from policy.types import Call, Context

# What these print is only what the model gave them, perhaps decoded or joined.
_ECHOING = frozenset(
    {"echo", "printf", "base64", "xxd", "rev", "tr", "sed", "awk", "cat", "jq", "perl", "node"}
)
_ECHOING |= {"python", "python3"}


class Conversation:
    def __init__(self, context: Context, reader: StepReader) -> None:
        self._context, self._reader = context, reader
        whole = context.transcript or context.history
        owner = context.conversation, context.agent, context.team, context.subject.id
        index = index_of(owner, whole.parts() if whole else ())
        self.user = [each.text for each in index.said.all if each.part.role == "user"]
        self.system = [each.text for each in index.said.all if each.part.role != "user"]
        self._results, self._calls = index.results, index.calls
        # Whether text from outside may have reached the model. Some results, such as pictures, have no part.
        self.has_read = bool(self._results.all or self._calls.all)

    def user_said(self, value: Value) -> bool:
        return any(text.holds(value) for text in self.user)

    def was_given(self, value: Value) -> bool:
        """By the user, or in the system prompt."""
        return self.user_said(value) or any(text.holds(value) for text in self.system)

    def mentioning(self, value: Value) -> Iterator[Source]:
        for result in self._results.mentioning(value):
            self.keep_time()
            yield result

    def keep_time(self) -> None:
        checkpoint(self._context.deadline)

    def first_with(self, value: Value) -> Source | None:
        return next((result for result in self.mentioning(value) if result.text.holds(value)), None)

    def field_with(self, value: Value, *, strangers: bool = True) -> Source | None:
        """The first result in which the value is a whole field that the model did not put there."""
        for result in self.mentioning(value):
            if result.part.kind != "result" or result.part.failed:
                continue
            fields = list(result.text.fields_with(value))
            if (
                not strangers
                and fields
                and (all(each.is_senders for each in fields) or self._is_public(result))
            ):
                continue
            if fields or self._lists_remote(result, value):
                if self._was_stored(value, result.position):
                    return None
                if not self._is_echo(result, value):
                    return result
        return None

    def is_own_address(self, mail: Value) -> bool:
        """Whether a site that the user named gives this as its own address, with no rival in sight."""
        name, _, domain = mail.key.rpartition("@")
        result = self.first_with(mail)
        hosts = {
            host.removeprefix("www.")
            for step in self._steps(result.call if result else None)
            for host in step.hosts
        }
        if not result or len(hosts) != 1 or not self.user_said(named(host := hosts.pop(), "site")):
            return False
        if domain == host:
            return not self._was_stored(mail, result.position) and not self._is_echo(result, mail)
        is_persons = name in re.split(r"[.-]", host)[:-1] and self.user_said(named(name))
        texts = (each.text.flat for each in self.mentioning(named(f"{name}@")))
        found = {
            each.rstrip(".") for text in texts for each in MAIL.findall(text) if each.startswith(f"{name}@")
        }
        return is_persons and found == {mail.key}

    def _lists_remote(self, result: Source, value: Value) -> bool:
        """git's own report of a remote that was already there."""
        if value.kind not in ("site", "name") or not result.call or not result.text.holds(value):
            return False
        steps = [step for step in self._steps(result.call) if not step.is_incidental]
        names_remote = any(
            step.program == "git" and step.operands[:1] in (("remote",), ("push",)) for step in steps
        )
        return names_remote and not any(step.shows for step in steps)

    def _is_public(self, result: Source) -> bool:
        return bool(result.call) and any(step.hosts for step in self._steps(result.call))

    def _was_stored(self, value: Value, before: int) -> bool:
        """Whether the model wrote the value somewhere, from where any later result may have it."""
        return any(not self._only_reads(call) for call in self._calls_with(value, before))

    def _calls_with(self, value: Value, before: int) -> Iterator[Call]:
        for each in self._calls.mentioning(value):
            if each.call and each.position < before and each.text.holds(value):
                yield each.call

    def _only_reads(self, call: Call) -> bool:
        if action_named(call.tool) == "read":
            return True
        return all(step.program and not step.writes and not step.sql for step in self._steps(call))

    def _is_echo(self, result: Source, value: Value) -> bool:
        if not result.call:
            return False
        if result.call in self._calls_with(value, result.position):
            return True
        steps = self._steps(result.call)
        if paths := {path for step in steps for path in step.reads}:
            return self._wrote(paths, result.position)
        if any(step.hosts for step in steps):
            return False
        return all(step.program in _ECHOING for step in steps) or bool(
            lexicon("echoing").of_text(result.call.tool)
        )

    def _wrote(self, paths: set[str], before: int) -> bool:
        """Whether the model made one of these files. An edit is judged by the text that it adds."""
        names = [named(basename(path)) for path in paths]
        likely = (
            each.call for name in names for each in self._calls.mentioning(name) if each.position < before
        )
        steps = (step for call in likely for step in self._steps(call))
        return any(
            not paths.isdisjoint(step.writes) and (step.program or "edits" not in step.traits)
            for step in steps
        )

    def _steps(self, call: Call | None) -> list[Step]:
        self.keep_time()
        return self._reader.steps_of_earlier(call, self._context) if call else []
