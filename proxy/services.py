"""What all requests of one process share."""

import asyncio
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any

from policy.types import Context
from proxy.caller import Caller
from proxy.dialects.request import Request
from proxy.gate import Gate
from proxy.paths import state_dir
from proxy.policies import Policies
from proxy.scene import Scene, session_in
from proxy.settings import Settings
from proxy.store import Store
from proxy.upstream import Upstreams
from proxy.workspace import stated_workspace


class Services:
    def __init__(
        self, settings: Settings, policies: Policies, store: Store, upstreams: Upstreams, run_id: str
    ) -> None:
        self.settings, self.policies, self.store, self.upstreams = settings, policies, store, upstreams
        self.gate = Gate(store)
        self._run_id = run_id
        self._workspace = settings.workspace and str(Path(settings.workspace).expanduser().absolute())
        store_file = settings.store.removeprefix("sqlite://") if settings.store else None
        own = (state_dir(), settings.policy, settings.config, store_file)
        self._own_paths = tuple(str(Path(path).absolute()) for path in own if path and "://" not in str(path))
        self._tasks: set[asyncio.Task[None]] = set()

    def scene(self, caller: Caller, headers: Mapping[str, str], request: Request | None = None) -> Scene:
        policy = self.policies.current
        workspace = self._workspace or (stated_workspace(request.preamble) if request else None)
        context = Context(workspace, caller.agent, caller.team, caller.subject, request, self._own_paths)
        mode = policy.profile(context).mode or self.settings.mode
        return Scene(caller, policy, mode, context, request, session_in(headers), self._run_id)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` until it ends or the proxy stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def stop_background(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
