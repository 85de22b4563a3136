"""What rules know about a conversation, kept for when its history is trimmed or held by the provider.

An entry under a random id or a stored response's id is surely this conversation's. One under its session or
its opening words may be another chat's, so what that holds can only tighten.
"""

from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from policy.calls.history_cache import results
from policy.types import Call
from proxy.dialects.reply import Reply
from proxy.dialects.request import Request
from proxy.dialects.turn import Proposal, Turn
from proxy.judging.context import Scene
from proxy.ledger.encrypted import Key, Vault, unseal
from proxy.ledger.written_files import Scripts

RECENT_ANCHORS = 32  # Trimming drops the oldest turns, so the newest are enough to go by.


class Recollection(Struct):
    conversation: str
    labels: list[str]
    proven: list[str] = []
    awaited: dict[str, list[str]] = {}  # By call id: what the response's calls prove once they have results.


class Memory:
    def __init__(self, vault: Vault, scene: Scene, request: Request) -> None:
        self._vault, self._scene, self._request = vault, scene, request
        self._has_labels = scene.policy.needs_conversation
        self._scripts = Scripts(vault, request)
        self._shared: frozenset[str] = frozenset()

    async def recall(self) -> None:
        scene, request = self._scene, self._request
        if self._has_labels:
            await self._recall_labels()
        if request.thread or request.has_references:
            calls, succeeded = await self._scripts.recall()
            scene.context = replace(scene.context, turn=calls, succeeded=succeeded)

    async def keep(self, turns: list[Turn], reply: Reply) -> None:
        released = turns[-1].released if turns else []
        if self._request.stored:
            await self._scripts.keep([proposal for proposal in released if proposal.writes], reply)
        if self._has_labels:
            hosted = [call for turn in turns for call in turn.hosted]
            marks = [*reply.anchors, *reply.closing_anchors[-1:], *(proposal.id for proposal in released[:1])]
            await self._keep_labels(self._recollection(released, hosted), marks, list(reply.threads([])))

    def _recollection(self, released: list[Proposal], hosted: list[Call]) -> Recollection:
        policy, context = self._scene.policy, self._scene.context
        labels = policy.labels_earned(context, [*(proposal.call for proposal in released), *hosted])
        # Only where the provider stores a call can its result come back without it.
        stored = released if self._request.stored else []
        awaited = {each.id: sorted(policy.labels_awaited(context, each.call)) for each in stored}
        return Recollection(
            self._scene.conversation,
            sorted(labels),
            sorted(policy.labels_proven(context)),
            {call_id: proves for call_id, proves in awaited.items() if proves},
        )

    @cached_property
    def _shared_key(self) -> Key:
        return self._vault.key("memory", self._scene.opening)

    async def _recall_labels(self) -> None:
        vault, scene, request = self._vault, self._scene, self._request
        keys = [vault.key("memory of", request.thread)] if request.thread else []
        keys += reversed(vault.anchor_keys("memory", request.anchors[-RECENT_ANCHORS:]).values())
        found = await vault.get([*keys, self._shared_key])
        own = next((unseal(key, found[key], Recollection) for key in keys if key in found), None)
        if self._shared_key in found:
            self._shared = frozenset(unseal(self._shared_key, found[self._shared_key], Recollection).labels)
        labels = frozenset(own.labels if own else ())
        # Chats that merely open with the same words share a key, so it counts only when nothing better does.
        if scene.session or (request.marks and not own):
            labels |= self._shared
        proven = self._proven(own) if own else frozenset()
        scene.remember(own.conversation if own else scene.conversation, labels, proven)

    def _proven(self, own: Recollection) -> frozenset[str]:
        answered = results(self._request.parts() if own.awaited else ())
        arrived = (own.awaited.get(call_id, ()) for call_id, call in answered if call is None)
        return frozenset(own.proven).union(*arrived)

    async def _keep_labels(self, own: Recollection, marks: list[str], names: list[str]) -> None:
        """`marks` are the ids that the agent may echo, and `names` those that it may continue from."""
        vault = self._vault
        keys = [
            *vault.anchor_keys("memory", marks).values(),
            *(vault.key("memory of", name) for name in names),
        ]
        rows = dict.fromkeys(keys, own)
        if not self._shared.issuperset(own.labels):
            rows[self._shared_key] = Recollection(own.conversation, sorted(self._shared.union(own.labels)))
        await vault.put(rows)
