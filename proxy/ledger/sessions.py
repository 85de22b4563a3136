"""What /v1/evaluate remembers of a session, since its calls come with no history."""

import asyncio
import os
import re
from collections.abc import Sequence
from posixpath import basename

from msgspec import Struct
from msgspec.structs import replace

from policy.actions.json_values import Unjudgeable
from policy.types import Call, Json, Part, Postponed
from proxy.common.jsontext import dumps
from proxy.dialects.turn import Proposal
from proxy.judging.context import Scene
from proxy.ledger.encrypted import Key, Vault, unseal
from proxy.ledger.written_files import Write, Writes, newest

MAX_SCRIPTS = 64  # That one call may run. It is judged again for each.

_PER_TOOL = re.compile(r"((?:mastra|vercel-ai)-[0-9]+)-[0-9]+")


def shared_by_tools(session: str) -> str:
    """Prismor's adapters number a session for each tool that they wrap. The process is all that is shared."""
    found = _PER_TOOL.fullmatch(session)
    return found[1] if found else session


class NotRecalled(Postponed):
    """The call runs a script whose writes have yet to be read from the ledger. Few calls run any."""

    def __init__(self, name: str) -> None:
        self.name = name


class _WritesByName(Struct, eq=False):
    """As much of a history as a session has."""

    known: dict[str, list[Call]] = {}

    def parts(self) -> Sequence[Part]:
        return ()

    def calls_mentioning(self, word: str) -> Sequence[Call]:
        if word in self.known:
            return self.known[word]
        if len(self.known) >= MAX_SCRIPTS:
            raise Unjudgeable(f"it runs more than {MAX_SCRIPTS} scripts")
        raise NotRecalled(word)

    def schema(self, tool: str) -> Json | None:
        return None


class Session:
    """Many chats may share a session, so its labels only tighten. Those of a `completed` call can lift."""

    def __init__(self, vault: Vault, scene: Scene) -> None:
        self._vault, self.scene = vault, scene
        self._writes = _WritesByName()
        if scene.session:
            scene.context = replace(scene.context, history=self._writes)

    async def recall_labels(self, claimed: str, completed: Sequence[str]) -> None:
        """`claimed` is the session as the guard named it, and `completed` holds decision ids."""
        scene, vault = self.scene, self._vault
        if not scene.policy.needs_conversation:
            return
        watched = {
            vault.key("session", session, label): label
            for session in {scene.session, claimed}
            for label in scene.policy.watched_labels
        }
        results = list(map(self._result_key, completed))
        found = await vault.get([*watched, *results])
        labels = frozenset(label for key, label in watched.items() if key in found)
        proven = [label for key in results if key in found for label in unseal(key, found[key], list[str])]
        scene.remember(scene.conversation, labels, frozenset(proven))

    async def recall_writes(self, name: str) -> None:
        [writes] = await self._lists([self._writes_key(name)])
        keys = [bytes.fromhex(write.key) for write in writes]
        found = await self._vault.get(keys)
        self._writes.known[name] = [unseal(key, found[key], Call) for key in keys if key in found]

    async def keep(self, proposal: Proposal, decision_id: str) -> None:
        """Files an allowed call. Each label and file has its own entry, so parallel calls overwrite none."""
        scene, call = self.scene, proposal.call
        rows: dict[Key, object] = {}
        if awaited := scene.policy.labels_awaited(scene.context, call):
            rows[self._result_key(decision_id)] = sorted(awaited)
        if scene.session and scene.policy.needs_labels:
            earned = scene.policy.labels_earned(scene.context, [call]) - scene.context.labels
            rows |= {self._vault.key("session", scene.session, label): True for label in earned}
        if scene.session and proposal.writes:
            rows |= await self._rows_for_write(call)
        if rows:
            await self._vault.put(rows)

    async def _rows_for_write(self, call: Call) -> dict[Key, object]:
        context = replace(self.scene.context, history=None)
        steps = await asyncio.to_thread(self.scene.policy.steps, call, context)
        names = list({self._writes_key(basename(path)) for step in steps for path in step.writes})
        key = os.urandom(64)
        write = Write(key.hex(), len(dumps(call.arguments)))
        lists = (Writes(newest([*earlier, write])) for earlier in await self._lists(names))
        return {key: call, **dict(zip(names, lists, strict=True))}

    async def _lists(self, keys: list[Key]) -> list[list[Write]]:
        found = await self._vault.get(keys)
        return [unseal(key, found[key], Writes).writes if key in found else [] for key in keys]

    def _writes_key(self, name: str) -> Key:
        return self._vault.key("session writes", self.scene.session, name)

    def _result_key(self, decision_id: str) -> Key:
        return self._vault.key("session result", decision_id)
