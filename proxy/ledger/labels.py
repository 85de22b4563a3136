"""What rules know about a conversation, kept for when its history is trimmed or held by the provider.

An entry keyed by a random turn id or a stored response's id certainly belongs to this conversation. An entry
keyed by its session or first message may be shared with other chats, so its labels can only tighten.
"""

from msgspec import Struct
from msgspec.structs import replace

from policy.calls.history_cache import results
from policy.lazy import cached_property
from policy.types import Call
from proxy.dialects.reply import Reply
from proxy.dialects.request import Request
from proxy.dialects.turn import PendingCall, Turn
from proxy.judging.context import RequestContext
from proxy.ledger import checks
from proxy.ledger.checks import StoredChecks
from proxy.ledger.encrypted import EncryptedStore, Key, decrypt
from proxy.ledger.transcript import Transcript
from proxy.ledger.written_files import WrittenFiles

RECENT_TURN_IDS = 32  # Trimming drops the oldest turns, so the newest are enough to go by.


class StoredLabels(Struct):
    conversation: str
    labels: list[str]
    proven: list[str] = []
    awaited: dict[str, list[str]] = {}  # By call id: the labels that the call proves once it has a result.
    checks: StoredChecks = StoredChecks()


class LabelStore:
    def __init__(self, entries: EncryptedStore, ctx: RequestContext, request: Request) -> None:
        self._entries, self._ctx, self._request = entries, ctx, request
        self._needs_labels = ctx.policy.needs_conversation
        self._written_files = WrittenFiles(entries, request)
        self._transcript = Transcript(entries, ctx, request) if ctx.policy.traces else None
        self._shared: frozenset[str] = frozenset()

    async def recall(self) -> None:
        ctx, request = self._ctx, self._request
        if self._needs_labels:
            await self._recall_labels()
        if self._transcript:
            ctx.policy_context = replace(ctx.policy_context, transcript=self._transcript)
        if request.thread or request.has_references:
            calls, succeeded = await self._written_files.recall()
            ctx.policy_context = replace(ctx.policy_context, turn=calls, succeeded=succeeded)

    async def keep(self, turns: list[Turn], reply: Reply) -> None:
        released = turns[-1].released if turns else []
        if turns and not turns[-1].rejection:
            released += [pending for pending in turns[-1].text_calls if not pending.error]
        if self._transcript:
            await self._transcript.keep(released, reply)
        if self._request.stored:
            await self._written_files.keep([pending for pending in released if pending.writes], reply)
        if self._needs_labels:
            hosted = [call for turn in turns for call in turn.hosted]
            ids = [*reply.turn_ids, *reply.closing_ids[-1:], *(pending.id for pending in released[:1])]
            await self._keep_labels(self._labels_after(released, hosted), ids, list(reply.threads([])))

    def _labels_after(self, released: list[PendingCall], hosted: list[Call]) -> StoredLabels:
        policy, context = self._ctx.policy, self._ctx.policy_context
        labels = policy.labels_earned(context, [*(pending.call for pending in released), *hosted])
        # Only where the provider stores a call can its result come back without it.
        stored = released if self._request.stored else []
        awaited = {each.id: sorted(policy.labels_awaited(context, each.call)) for each in stored}
        return StoredLabels(
            self._ctx.conversation,
            sorted(labels),
            sorted(policy.labels_proven(context)),
            {call_id: proves for call_id, proves in awaited.items() if proves},
            checks.to_store(context.checks or (), released, policy.checked_tools),
        )

    @cached_property
    def _shared_key(self) -> Key:
        return self._entries.key("memory", self._ctx.ledger_secret)

    async def _recall_labels(self) -> None:
        entries, ctx, request = self._entries, self._ctx, self._request
        keys = [entries.key("memory of", request.thread)] if request.thread else []
        keys += reversed(entries.id_keys("memory", request.turn_ids[-RECENT_TURN_IDS:]).values())
        found = await entries.get([*keys, self._shared_key])
        own = next((decrypt(key, found[key], StoredLabels) for key in keys if key in found), None)
        if self._shared_key in found:
            self._shared = frozenset(decrypt(self._shared_key, found[self._shared_key], StoredLabels).labels)
        labels = frozenset(own.labels if own else ())
        # Without a session, chats with the same first message share that key, so it is only a fallback.
        if ctx.session or (request.echoed and not own):
            labels |= self._shared
        proven = self._proven(own) if own else frozenset()
        ctx.remember(own.conversation if own else ctx.conversation, labels, proven)
        if tools := ctx.policy.checked_tools:
            known = checks.recalled(own.checks if own else StoredChecks(), request, tools)
            ctx.policy_context = replace(ctx.policy_context, checks=known)

    def _proven(self, own: StoredLabels) -> frozenset[str]:
        answered = results(self._request.parts() if own.awaited else ())
        arrived = (own.awaited.get(call_id, ()) for call_id, call in answered if call is None)
        return frozenset(own.proven).union(*arrived)

    async def _keep_labels(self, own: StoredLabels, ids: list[str], thread_ids: list[str]) -> None:
        """The agent may echo `ids`, or continue from one of `thread_ids`."""
        entries = self._entries
        keys = list(entries.id_keys("memory", ids).values())
        keys += [entries.key("memory of", thread_id) for thread_id in thread_ids]
        rows = dict.fromkeys(keys, own)
        if not self._shared.issuperset(own.labels):
            rows[self._shared_key] = StoredLabels(own.conversation, sorted(self._shared.union(own.labels)))
        await entries.put(rows)
