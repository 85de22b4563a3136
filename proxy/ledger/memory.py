"""What rules know about a conversation, kept for when its history is trimmed or held by the provider."""

from msgspec import Struct

from proxy.dialects.request import Request
from proxy.ledger.vault import Vault, unseal
from proxy.scene import Scene

RECENT_ANCHORS = 32  # Trimming drops the oldest turns, so the newest are enough to go by.


class Recollection(Struct):
    conversation: str
    labels: list[str]


class Memory:
    def __init__(self, vault: Vault, scene: Scene, request: Request) -> None:
        self._vault, self._scene, self._request = vault, scene, request
        self._shared_key = vault.key("memory", scene.opening)
        self._shared: frozenset[str] = frozenset()

    async def recall(self) -> None:
        vault, scene, request = self._vault, self._scene, self._request
        keys = [vault.key("memory of", request.thread)] if request.thread else []
        keys += reversed(vault.anchor_keys("memory", request.anchors[-RECENT_ANCHORS:]).values())
        found = await vault.get([*keys, self._shared_key])
        own = next((unseal(key, found[key], Recollection) for key in keys if key in found), None)
        if self._shared_key in found:
            self._shared = frozenset(unseal(self._shared_key, found[self._shared_key], Recollection).labels)
        labels = frozenset(own.labels if own else ())
        # Chats that merely open with the same words share a key, so it counts only when nothing better does.
        if scene.session or (request.has_turns and not own):
            labels |= self._shared
        scene.remember(own.conversation if own else scene.conversation, labels)

    async def keep(self, labels: frozenset[str], marks: list[str], names: list[str]) -> None:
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
