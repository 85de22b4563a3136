"""`callgate run`."""

import logging
import os
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from click.core import ParameterSource

from policy.types import Mode, Verdict
from proxy.app import serving
from proxy.cli._options import with_settings
from proxy.cli._records import as_line
from proxy.cli._store import printable
from proxy.common import eventloop
from proxy.launch import plan_for
from proxy.launch.plan import Plan
from proxy.launch.process import run_to_end
from proxy.server.handler import Server
from proxy.settings import Settings
from proxy.settings.key_sources import key_sources
from proxy.store import Filter, Record, Store, StoreUnavailable, new_id

LINES_SHOWN = 20  # Of each kind, in the summary.


class Warnings(logging.Handler):
    """Keeps the proxy's warnings for the summary, since the terminal is the agent's."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage() + (f": {record.exc_info[1]!r}" if record.exc_info else "")
        if message in self.seen or len(self.seen) < LINES_SHOWN:
            self.seen[message] += 1


@click.command(
    short_help="Run an agent behind a private proxy.", context_settings={"allow_interspersed_args": False}
)
@click.argument("agent", nargs=-1, required=True, metavar="-- COMMAND...")
@with_settings
def command(settings: Settings, agent: tuple[str, ...]) -> None:
    """Run an agent behind a private proxy, and then show what was stopped.

    The agent's present base URL becomes the upstream, and the current folder the workspace.
    """
    context = click.get_current_context()
    try:
        here = os.getcwd()
    except FileNotFoundError:
        raise click.ClickException("the current folder has been deleted") from None
    typed = context.get_parameter_source("port") is ParameterSource.COMMANDLINE
    with tempfile.TemporaryDirectory(prefix="callgate-run-") as scratch:
        try:
            held = {source.env for source in key_sources(settings).values()}  # The proxy's alone.
            environ = {name: value for name, value in os.environ.items() if name not in held}
            plan = plan_for(agent, environ, settings.upstream, Path(scratch))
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
    warnings, run_id = Warnings(), new_id()
    logging.basicConfig(handlers=[warnings])
    logging.captureWarnings(True)
    async with serving(settings, run_id=run_id) as server:
        for note in plan.notes:
            _say(printable(note))
        status = await run_to_end(*plan.finish(server.origin))
        try:
            records = await _records(server.services.store, run_id)
            for line in _summary(records, settings, run_id) if records else ():
                click.echo(line, err=True)
        except StoreUnavailable as error:
            records = []
            _say(f"there is no list of this run's calls: {error}")
        for line in _coverage(server, has_calls=bool(records)):
            _say(printable(line))
    for message, count in warnings.seen.items():
        _say(printable(message) + (f" ({count} times)" if count > 1 else ""))
    return status


async def _records(store: Store, run_id: str) -> list[Record]:
    await store.log.flush()
    wanted = Filter(run=run_id, kind=("call", "hosted", "unjudged"))
    return [record async for records in store.search.stream(wanted, 0, False) for record in records]


def _summary(records: list[Record], settings: Settings, run_id: str) -> Iterator[str]:
    store = " --store ..." if "://" in (settings.store or "") else ""  # A URL may hold a password.
    store = store or (f" --store {shlex.quote(settings.store)}" if settings.store else "")
    allowed = sum(record.kind == "call" and record.verdict == Verdict.ALLOW for record in records)
    enforced = [record for record in records if record.mode != Mode.OBSERVE]
    stopping = (Verdict.DENY, Verdict.ASK)
    groups = {
        "denied": [record for record in enforced if record.verdict == Verdict.DENY],
        "stopped for approval": [record for record in enforced if record.verdict == Verdict.ASK],
        "only observed, but would be stopped": [
            record for record in records if record.mode == Mode.OBSERVE and record.verdict in stopping
        ],
        "not judged, such as calls written as text": [
            record for record in records if record.kind == "unjudged" and record.verdict not in stopping
        ],
    }
    yield f"callgate: {_calls(allowed)} allowed{'.' if any(groups.values()) else ', none stopped.'}"
    for title, group in groups.items():
        if group:
            yield f"callgate: {_calls(len(group))} {title}:"
            yield from (f"  {as_line(record)}" for record in group[-LINES_SHOWN:])
        if len(group) > LINES_SHOWN:
            yield f"  These are the last {LINES_SHOWN}. For all: callgate log --run {run_id}{store}"
    if asked := groups["stopped for approval"]:
        yield f"callgate: approve one with `callgate allow {asked[-1].id}{store}`, then try again."


def _coverage(server: Server, *, has_calls: bool) -> Iterator[str]:
    """What the proxy did not judge, so that a quiet summary is not taken for a guarded run."""
    exchanges, refusals = server.exchanges, server.refusals
    if not exchanges.judged:
        came = server.requests_passed or refusals.counts
        what = "no model's reply" if came else "no request"
        mend = "make it take its base URL from OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
        yield f"nothing was judged: {what} came through the proxy. If the agent did reach a model, {mend}."
    elif not (has_calls or exchanges.judged_with_tools):
        yield (
            f"nothing was judged: the agent offered no tools in {_count(exchanges.judged, 'model request')}. "
            "If it runs what the model writes as text, that was not guarded."
        )
    elif not has_calls:
        yield f"the model made no tool call in {_count(exchanges.judged, 'request')}."
    for code, count in refusals.counts.items():
        yield f"{_count(count, 'request')} refused ({code}): {refusals.reasons[code]}"


def _calls(count: int) -> str:
    return _count(count, "call")


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _say(message: str) -> None:
    click.echo(f"callgate: {message}", err=True)
