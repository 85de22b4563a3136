"""What all requests of one process share."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from policy import Policy
from policy.types import Context, Mode
from proxy.active_policy.manager import PolicyManager
from proxy.common.caller import Caller
from proxy.dialects.request import Request
from proxy.judging.context import RequestContext
from proxy.judging.gate import Gate
from proxy.judging.text_history import TextHistory
from proxy.judging.workspace import stated_workspace
from proxy.reporting.metrics import Metrics
from proxy.settings import Settings
from proxy.settings.paths import own_paths
from proxy.store import Store
from proxy.transport.request_body import Bodies
from proxy.transport.upstream import Upstreams


class Operator(Struct, frozen=True):
    """The person who started `callgate run`, and so is the one at the agent."""

    login: str
    say: Callable[[str], None]  # Writes a line to their terminal.


class Services:
    def __init__(
        self,
        settings: Settings,
        policies: PolicyManager,
        store: Store,
        upstreams: Upstreams,
        metrics: Metrics,
        run_id: str,
    ) -> None:
        self.settings, self.policies, self.store, self.upstreams = settings, policies, store, upstreams
        self.metrics, self.bodies = metrics, Bodies(settings)
        self.gate = Gate(store, policies, str(Path(settings.policy).absolute()) if settings.policy else "")
        self.gate.listeners.append(metrics.on_record)
        self.run_id = run_id
        self.program = ""  # The command that `callgate run` started.
        self.operator: Operator | None = None
        self._workspace = settings.workspace and str(Path(settings.workspace).expanduser().absolute())
        self._own_paths = own_paths(settings)
        policies.team_listeners.append(self._protect_team_files)
        self._tasks: set[asyncio.Task[None]] = set()

    def _protect_team_files(self) -> None:
        self._own_paths = own_paths(self.settings)

    def request_context(
        self, caller: Caller, session: str, request: Request | None = None, workspace: str | None = None
    ) -> RequestContext:
        """Raises ProxyError if the console that this proxy is enrolled with has suspended it."""
        caller = self.policies.admit(caller)
        workspace = self._workspace or (stated_workspace(request.preamble) if request else workspace)
        context = Context(
            workspace,
            caller.agent,
            caller.team,
            caller.subject,
            request,
            self._own_paths,
            claims=caller.claims,
        )
        policy, mode = self.policies.of_caller(context)
        if request and (history := _text_history(request, policy, context)):
            context = replace(context, history=history)
        ctx = RequestContext(caller, policy, mode, context, request, session, self.run_id)
        ctx.program = self.program
        if request and mode is Mode.ENFORCE:
            notes = policy.profile(context).notes
            ctx.shows_notes = bool(self.operator) if notes is None else notes
        return ctx

    def in_background(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Runs `work` until it ends or the proxy stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def stop_background(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def _text_history(request: Request, policy: Policy, context: Context) -> TextHistory | None:
    """Some agents put their instructions in the first user message. Later ones may hold anyone's text."""
    instructions = [text for role, text in request.preamble if role == "system"]
    instructions += [text for text in request.first_message or () if type(text) is str]
    named = policy.profile(context).text_formats
    reader = policy.text_formats.reader(
        instructions, request.preamble, named, offers_tools=request.offers_tools
    )
    return TextHistory(request, reader) if reader else None
