"""One request with all that is known about it: who asks, where, and under which policy."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace
from multidict import istr

from policy import Policy
from policy.types import Context, Mode
from proxy.common.caller import Caller
from proxy.common.jsontext import dumps
from proxy.dialects.request import Request
from proxy.judging.text_history import TextHistory
from proxy.store import Record, new_id
from proxy.store.counters import Receipt

# Claude Code's subagents share its session and add the second of these.
_SESSION_HEADERS = (
    istr("X-Claude-Code-Session-Id"),
    istr("X-Claude-Code-Agent-Id"),
    istr("Thread-Id"),
    istr("Session-Id"),
    istr("Session_Id"),
    istr("X-Session-Id"),
)


# With which Claude Code, Codex and opencode mark a conversation whose user is another agent.
_SUBAGENT_HEADERS = (
    istr("X-Claude-Code-Agent-Id"),
    istr("X-OpenAI-Subagent"),
    istr("X-Codex-Parent-Thread-Id"),
    istr("X-Parent-Session-Id"),
)


def is_subagent(headers: Mapping[str, str]) -> bool:
    return any(map(headers.get, _SUBAGENT_HEADERS))


def session_in(headers: Mapping[str, str]) -> str:
    return " ".join(filter(None, map(headers.get, _SESSION_HEADERS)))


class RequestContext:
    def __init__(
        self,
        caller: Caller,
        policy: Policy,
        mode: Mode,
        context: Context,
        request: Request | None,
        session: str,
        run: str,
    ) -> None:
        self.caller = caller
        self.policy = policy
        self.mode = mode
        self.policy_context = context
        self.request = request  # None for a call that comes without a conversation.
        # Set if a text format applies. It also tells which user messages are tool output.
        self.text_history = context.history if isinstance(context.history, TextHistory) else None
        self.session = session
        self.run = run
        self.program = ""
        self._response_id = ""  # The id of this request's first log record, which groups them all.
        self.round = 1  # Which of the model's turns in the response is being judged.
        self._depth = 0
        if request and not (session or request.thread):
            self._depth = len(request.preamble) + len(request.raw_calls)
        self.waited = 0.0  # Seconds that calls were held for approvals.
        self.receipts: list[Receipt] = []  # Counts toward limits, refunded if the calls are not released.
        self.unsent: list[tuple[Record, str]] = []  # Logged as let through, each with its approval's request.
        self.left_waiting: list[str] = []  # The asks that were still held when the response broke off.
        self.shows_notes = False  # The person at the agent is told of stopped calls, and may approve there.
        self.notes: list[str] = []  # What to tell that person about their last message.
        self.passed_up: list[Record] = []  # Asks that a subagent could not put to a person.
        self.is_subagent = False
        # What tells this conversation from the caller's others: its session, else its first user message.
        identifier = session or (request and (request.user, request.first_message))
        material = dumps((caller.credential, caller.agent, caller.subject.id, identifier))
        digest = blake2b(material, digest_size=32, person=b"callgate talk").hexdigest()
        self.conversation = digest[:16]  # Goes into the log.
        self.ledger_secret = digest[16:]  # Keys the ledger, and so is never stored.

    def remember(self, conversation: str, labels: frozenset[str], proven: frozenset[str]) -> None:
        """Adopts the conversation id and labels that the ledger kept from earlier requests."""
        self.conversation = conversation
        self.policy_context = replace(
            self.policy_context, conversation=conversation, labels=labels, proven_labels=proven
        )

    def record(self, **fields: Any) -> Record:
        """A new log record with this request's details filled in. The caller logs it."""
        caller, request = self.caller, self.request
        record_id = new_id()
        self._response_id = self._response_id or record_id
        return Record(
            id=record_id,
            agent=caller.agent,
            team=caller.team,
            subject=caller.subject.id,
            groups=caller.subject.groups,
            caller=caller.fingerprint,
            run=self.run,
            program=self.program,
            conversation=self.conversation,
            response=self._response_id,
            depth=self._depth,
            round=self.round,
            workspace=self.policy_context.workspace or "",
            api=request.api if request else "evaluate",
            model=request.model if request else "",
            mode=self.mode,
            revision=self.policy.revision,
            **fields,
        )
