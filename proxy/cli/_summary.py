"""What `callgate run` says when the agent has ended."""

import shlex
from collections import Counter
from collections.abc import Iterator

from policy.types import Mode, Verdict
from proxy.cli._records import as_line
from proxy.server.handler import Server
from proxy.settings import Settings
from proxy.store import Filter, Record, Store

LINES_SHOWN = 20  # Of each kind.
HOSTS_SHOWN = 8  # In one line.


async def records_of(store: Store, run_id: str) -> list[Record]:
    await store.log.flush()
    wanted = Filter(run=run_id, kind=("call", "hosted", "unjudged"))
    return [record async for records in store.search.stream(wanted, 0, False) for record in records]


def verdicts(records: list[Record], settings: Settings, run_id: str) -> Iterator[str]:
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
        "not judged": [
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


def coverage(server: Server, *, has_calls: bool) -> Iterator[str]:
    """What the proxy saw and what it did not, so that a quiet summary is not taken for a guarded run."""
    exchanges, refusals, traffic = server.exchanges, server.refusals, server.traffic
    for host, count in traffic.requests.most_common(LINES_SHOWN):
        yield f"{host}: {_count(count, 'model request')} read, with {_calls(traffic.calls[host])}."
    if not exchanges.judged:
        yield f"nothing was judged: {_why_nothing(server)}"
    elif not (has_calls or exchanges.judged_with_tools):
        yield (
            f"nothing was judged: the agent offered no tools in {_count(exchanges.judged, 'model request')}. "
            "If it runs what the model writes as text, that was not guarded: name its format in a profile."
        )
    elif not has_calls:
        yield f"the model made no tool call in {_count(exchanges.judged, 'request')}."
    for code, count in refusals.counts.items():
        yield f"{_count(count, 'request')} refused ({code}): {refusals.reasons[code]}"
    for host, count in traffic.ca_rejections.most_common(LINES_SHOWN):
        yield (
            f"a client rejected this run's certificate for {host} ({_count(count, 'time')}). "
            "Make it trust the file that SSL_CERT_FILE names inside the run, "
            "or export its base URL as OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
        )
    likely = traffic.likely_model_hosts
    for host in likely[:LINES_SHOWN]:
        yield (
            f"NOT GUARDED: {host} looks like a model API, and was tunnelled unread. "
            f"To guard it, add --model-host {shlex.quote(host)}, or list it under model_hosts."
        )
    others = Counter({host: n for host, n in traffic.tunnelled.items() if host not in likely[:LINES_SHOWN]})
    if others:
        mend = "" if exchanges.judged else " If one serves the model, add --model-host HOST."
        yield f"tunnelled unread: {_hosts(others)}.{mend}"


def _why_nothing(server: Server) -> str:
    traffic = server.traffic
    if traffic.ca_rejections or traffic.likely_model_hosts or server.refusals.counts:
        return "no model's reply was read."  # The lines that follow say why.
    came = server.requests_passed or traffic.tunnelled
    what = "no model's reply was read" if came else "no request came through the proxy"
    return (
        f"{what}. If the agent did reach a model, it was not guarded: make it use HTTPS_PROXY, "
        "or export the base URL that it reads as OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
    )


def _hosts(counts: Counter[str]) -> str:
    more = f" and {len(counts) - HOSTS_SHOWN} more" if len(counts) > HOSTS_SHOWN else ""
    return ", ".join(host for host, _ in counts.most_common(HOSTS_SHOWN)) + more


def _calls(count: int) -> str:
    return _count(count, "call")


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
