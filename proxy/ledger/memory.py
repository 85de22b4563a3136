"""What rules know about a conversation, kept for when its history is trimmed or held by the provider."""

from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from proxy.dialects.reply import Reply
from proxy.dialects.request import Request
from proxy.dialects.turn import Turn
from proxy.ledger.scripts import Scripts
from proxy.ledger.vault import Key, Vault, unseal
from proxy.scene import Scene

RECENT_ANCHORS = 32  # Trimming drops the oldest turns, so the newest are enough to go by.


class Recollection(Struct):
    conversation: str
    labels: list[str]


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
            scene.context = replace(scene.context, turn=await self._scripts.recall())

    async def keep(self, turns: list[Turn], reply: Reply) -> None:
        released = turns[-1].released if turns else []
        if self._request.stored:
            await self._scripts.keep([proposal for proposal in released if proposal.writes], reply)
        if self._has_labels:
            calls = [proposal.call for proposal in released] + [
                call for turn in turns for call in turn.hosted
            ]
            labels = self._scene.policy.labels_earned(self._scene.context, calls)
            marks = [*reply.anchors, *(proposal.id for proposal in released[:1])]
            await self._keep_labels(labels, marks, list(reply.threads([])))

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
        scene.remember(own.conversation if own else scene.conversation, labels)

    async def _keep_labels(self, labels: frozenset[str], marks: list[str], names: list[str]) -> None:
        """`marks` are the ids that the agent may echo, and `names` those that it may continue from."""
        vault, conversation = self._vault, self._scene.conversation
        keys = [
            *vault.anchor_keys("memory", marks).values(),
            *(vault.key("memory of", name) for name in names),
        ]
        rows = dict.fromkeys(keys, Recollection(conversation, sorted(labels)))
        if not labels <= self._shared:
            rows[self._shared_key] = Recollection(conversation, sorted(labels | self._shared))
        await vault.put(rows)
