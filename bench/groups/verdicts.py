"""Verdicts without a model: `/v1/evaluate` and `check --batch`."""

import resource
from pathlib import Path
from random import Random
from statistics import median

import orjson

from bench import BenchError, content, measure
from bench.content import Json
from bench.lab import Lab
from bench.lanes import Lane
from bench.report import Table
from bench.servers import CALLGATE, Server, output_of
from bench.workloads import SMALL, conversation

BATCH_CALLS = 4000
DENIED_ONE_IN = 50


def _is_denied(number: int) -> bool:
    return number % DENIED_ONE_IN == 0


def _arguments(number: int) -> Json:
    command = content.command(Random(number))
    return {"command": f"{command}; {content.DENIED_COMMAND}" if _is_denied(number) else command}


class Evaluation(Lane):
    def __init__(self, lab: Lab, server: Server) -> None:
        super().__init__(lab.client, server, "/v1/evaluate", {})

    def request(self, number: int) -> bytes:
        call = {"tool_name": "bash", "arguments": _arguments(number)}
        return orjson.dumps(
            call | {"mode": "enforce", "session_id": "bench", "workspace": "/home/dev/freight"}
        )

    def verify(self, number: int, answer: bytes) -> None:
        if orjson.loads(answer)["allow"] is not (allowed := not _is_denied(number)):
            raise ValueError(f"expected allow to be {allowed}")


async def run(lab: Lab) -> Table:
    table = Table("Verdicts alone", ("Interface", "CPU µs a call", "× relay", "Median ms", "p99 ms"))
    if lab.options.wants(name := "POST /v1/evaluate"):
        lanes = [Evaluation(lab, await lab.callgate()), await conversation(lab, lab.relay, SMALL)]
        cost, relay = await measure.costs(lanes, lab.options.effort)
        [latency] = await measure.latencies(lanes[:1], lab.options.effort)
        table.rows.append([name, 1e3 * cost.ms, cost.times(relay), latency.median, latency.p99])
    if lab.options.wants(name := "check --batch"):
        table.rows.append([name, _batch_microseconds(lab), None, None, None])
    return table


def _batch_microseconds(lab: Lab) -> float:
    """Start-up is taken out, as the time of a short batch."""
    home, calls = lab.home(), lab.options.scaled(BATCH_CALLS)
    rounds = range(max(1, round(3 * lab.options.effort)))
    return (
        1e6
        * median(_batch(home, DENIED_ONE_IN + calls) - _batch(home, DENIED_ONE_IN) for _ in rounds)
        / calls
    )


def _batch(home: Path, calls: int) -> float:
    lines = (orjson.dumps({"tool": "bash", "arguments": _arguments(number)}) for number in range(calls))
    (home / "calls").write_bytes(b"\n".join(lines))
    before = _children_cpu()
    answers = output_of([CALLGATE, "check", "--batch", "calls"], home)
    seconds = _children_cpu() - before
    verdicts = [orjson.loads(line)["verdict"] for line in answers.splitlines()]
    if verdicts != ["deny" if _is_denied(number) else "allow" for number in range(calls)]:
        raise BenchError("check --batch gave a wrong verdict")
    return seconds


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
