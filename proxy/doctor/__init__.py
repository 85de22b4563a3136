"""`callgate doctor`: tries each part of the set-up as it would be used, and says how to mend it."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from proxy.common.errors import StartupError
from proxy.doctor import agents, command, enrolment, local, network
from proxy.doctor.findings import Finding
from proxy.settings import Settings
from proxy.store import Store
from proxy.transport.upstream import Upstreams


async def examine(settings: Settings, agent: Sequence[str] = ()) -> AsyncIterator[Finding]:
    """One failure does not hide the next: checks go on with an empty store if the real one is no use.

    With `agent`, the set-up is that of `callgate run` for this command. Without, it is that of this shell.
    """
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="callgate-doctor-")))
        for finding in local.check_config(settings):
            yield finding
        real_store, of_store = await local.check_store(settings)
        store = real_store or await Store.connect(str(scratch / "empty.db"), create=True)
        stack.push_async_callback(store.close)
        yield of_store
        for finding in await local.check_policy(settings, store, store_failed=of_store.status == "failed"):
            yield finding
        of_command, base_urls = command.check(agent, settings, scratch) if agent else ([], [])
        for finding in of_command:
            yield finding
        try:
            client = Upstreams(settings)
        except StartupError as error:
            yield network.UPSTREAM.failed(error, "Name a readable PEM file, or remove the setting.")
            return
        stack.push_async_callback(client.session.close)
        of_shell: list[Finding] = []
        if not agent:
            of_shell, base_urls = await agents.check(settings, client, scratch)
        if base_urls or settings.upstream_urls or not agent:
            for finding in await network.check_upstreams(settings, client, base_urls):
                yield finding
        for finding in await enrolment.check(settings, store):
            yield finding
        for finding in of_shell:
            yield finding
