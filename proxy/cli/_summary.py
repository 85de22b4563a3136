"""What `callgate run` says when the agent has ended."""

import shlex
from collections import Counter
from collections.abc import Iterator

from policy.types import Verdict
from proxy.cli._records import as_line
from proxy.server.handler import Server
from proxy.settings import Settings
from proxy.store import Filter, Outcome, Record, Store

LINES_SHOWN = 20  # Of each kind.
HOSTS_SHOWN = 8  # In one line.


async def records_of(store: Store, run_id: str) -> list[Record]:
    await store.log.flush()
    wanted = Filter(run=run_id, kind=("call", "hosted", "unjudged"))
    return [record async for records in store.search.stream(wanted, 0, False) for record in records]


async def verdicts(records: list[Record], store: Store, settings: Settings, run_id: str) -> list[str]:
    option = " --store ..." if "://" in (settings.store or "") else ""  # A URL may hold a password.
    option = option or (f" --store {shlex.quote(settings.store)}" if settings.store else "")
    calls = [record for record in records if record.kind != "unjudged" or record.verdict != Verdict.ALLOW]
    # An ask that was answered later stands beside the retry that used the approval.
    approved = [record for record in calls if record.outcome == Outcome.APPROVED]
    stopped = [record for record in approved if record.verdict == Verdict.ASK and record.told]
    allowed = sum(record.kind == "call" and record.outcome == Outcome.RELEASED for record in calls)
    allowed += len(approved) - len(stopped)
    withheld = [record for record in calls if record.outcome == Outcome.WITHHELD]
    waiting = [record for record in calls if record.outcome == Outcome.WAITING]
    groups = {
        "denied": [record for record in withheld if record.verdict == Verdict.DENY],
        "let through, but never sent to the agent": [
            record for record in withheld if record.verdict != Verdict.DENY
        ],
        "refused": [record for record in calls if record.outcome == Outcome.REFUSED],
        "stopped, and later approved": stopped,
        "stopped for approval": waiting + [record for record in calls if record.outcome == Outcome.EXPIRED],
        "only observed, but would be stopped": [
            record for record in calls if record.outcome == Outcome.OBSERVED
        ],
        "not judged, such as calls written as text": [
            record for record in records if record.kind == "unjudged" and record.verdict == Verdict.ALLOW
        ],
    }
    lines = [f"callgate: {_calls(allowed)} allowed{'.' if any(groups.values()) else ', none stopped.'}"]
    for title, group in groups.items():
        if group:
            lines.append(f"callgate: {_calls(len(group))} {title}:")
            lines += (f"  {as_line(record)}" for record in group[-LINES_SHOWN:])
        if len(group) > LINES_SHOWN:
            lines.append(f"  These are the last {LINES_SHOWN}. For all: callgate log --run {run_id}{option}")
    for ask in reversed(waiting[-LINES_SHOWN:]):
        if await store.approvals.state(ask.id) == "pending":
            return [*lines, f"callgate: approve one with `callgate allow {ask.id}{option}`, then try again."]
    return lines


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
