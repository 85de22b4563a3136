"""`callgate run`."""

import asyncio
import gc
import logging
import os
import shlex
import tempfile
from collections import Counter
from pathlib import Path

import click
import msgspec
from click.core import ParameterSource

from proxy.cli._options import with_settings
from proxy.cli._store import local_login, printable
from proxy.common import eventloop
from proxy.launch import codex, plan_for
from proxy.launch.environment import for_agent
from proxy.launch.plan import Plan
from proxy.launch.process import run_to_end
from proxy.settings import Settings
from proxy.store import StoreUnavailable, new_id

WARNINGS_SHOWN = 20


class Warnings(logging.Handler):
    """Keeps the proxy's warnings for the summary, since the terminal is the agent's."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage() + (f": {record.exc_info[1]!r}" if record.exc_info else "")
        if message in self.seen or len(self.seen) < WARNINGS_SHOWN:
            self.seen[message] += 1


@click.command(
    short_help="Run an agent behind a private proxy.", context_settings={"allow_interspersed_args": False}
)
@click.argument("agent", nargs=-1, required=True, metavar="-- COMMAND...")
@with_settings
def command(settings: Settings, agent: tuple[str, ...]) -> None:
    """Run an agent behind a private proxy, and then show what was stopped.

    Its requests go where they went before, and the current folder is the workspace.
    """
    context = click.get_current_context()
    try:
        here = os.getcwd()
    except FileNotFoundError:
        raise click.ClickException("the current folder has been deleted") from None
    typed = context.get_parameter_source("port") is ParameterSource.COMMANDLINE
    with tempfile.TemporaryDirectory(prefix="callgate-run-") as scratch:
        try:
            plan = plan_for(agent, os.environ, settings, Path(scratch))
            if plan.agent == "codex":
                codex.stay_off_daemon(plan)  # It asks Codex, which `doctor` must not start.
            os.environ.update(plan.environ)  # The agent's outbound proxy and CA bundle are now ours.
            # An address in the config or the environment is that of `serve`, which may be running too.
            private = msgspec.structs.replace(
                settings,
                host="127.0.0.1",
                port=settings.port if typed else 0,
                workers=1,
                tls=None,
                workspace=settings.workspace or here,
                upstreams=(*settings.upstreams, *plan.upstreams),
                model_hosts=(*settings.model_hosts, *plan.model_hosts),
                log=msgspec.structs.replace(settings.log, stdout=False),
            )
            status = eventloop.run(_run(private, plan))
        except OSError as error:
            if error.filename not in agent:
                raise
            is_quoted = len(agent) == 1 and " " in agent[0]
            hint = ". Give the command without quotes around it" if is_quoted else ""
            _say(f"cannot run {printable(shlex.quote(error.filename))}: {error.strerror}{hint}")
            status = 127 if isinstance(error, FileNotFoundError) else 126
    context.exit(status)


async def _run(settings: Settings, plan: Plan) -> int:
    gc.disable()  # Starting makes many objects and little garbage, and the user is waiting.
    from proxy.app import serving
    from proxy.cli._summary import coverage, records_of, verdicts
    from proxy.exchange.services import Operator
    from proxy.server.listener import allow_many_sockets

    warnings, run_id = Warnings(), new_id()
    logging.basicConfig(handlers=[warnings])
    logging.captureWarnings(True)
    async with serving(settings, run_id=run_id, as_http_proxy=True) as server:
        gc.enable()
        server.services.operator = Operator(local_login(), lambda line: click.echo(line, err=True))
        server.services.program = plan.agent
        for risk, mend in plan.warnings:
            _say(printable(f"{risk}. {mend}"))
        # Only once the agent has started, or it would inherit the limit.
        asyncio.get_running_loop().call_soon(allow_many_sockets)
        status = await run_to_end(*for_agent(plan, server.origin, server.proxy_url, server.ca_pem))
        try:
            records = await records_of(store := server.services.store, run_id)
            for line in await verdicts(records, store, settings, run_id) if records else ():
                click.echo(line, err=True)
        except StoreUnavailable as error:
            records = []
            _say(f"there is no list of this run's calls: {error}")
        for line in coverage(server, has_calls=bool(records)):
            _say(printable(line))
    for message, count in warnings.seen.items():
        _say(printable(message) + (f" ({count} times)" if count > 1 else ""))
    return status


def _say(message: str) -> None:
    click.echo(f"callgate: {message}", err=True)
