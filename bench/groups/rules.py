"""A verdict in this process, with 10 and with 1,000 rules of one kind beside the default packs."""

import time
from random import Random

from bench import BenchError, content
from bench.lab import Lab
from bench.measure import Cost
from bench.report import Table
from policy import Call, Context, Policy, Verdict, parse

KINDS = {
    "command": "command: git task{n}",
    "tool and when": "tool: tool_{n}, when: args.amount > {n}",
    "tool glob": "tool: 'server{n}_*'",
    "writes": "writes: 'folder{n}/**'",
    "hosts": "hosts: host{n}.example.com",
    "when, an equality": "when: agent == 'agent{n}'",
    "when, a pattern": "tool: bash, when: \"args.command.matches('job{n}[a-z]+')\"",
    "when, with no look-up": "tool: bash, when: size(args.command) == 900{n}",
}
CONTEXT = Context(workspace="/home/dev/freight", agent="bench")
ROUNDS = 9
CALLS = 24  # In a round.


async def run(lab: Lab) -> Table:
    table = Table("Number of rules", ("Rules match by", "µs with 10", "µs with 1,000", "Growth"))
    for kind, keys in KINDS.items():
        if lab.options.wants(kind):
            policies, random = (_with_rules(keys, 10), _with_rules(keys, 1000)), Random(0)
            few, many = Cost([]), Cost([])
            for _ in range(max(1, round(ROUNDS * lab.options.effort))):
                for policy, cost in zip(policies, (few, many), strict=True):
                    cost.rounds.append(_milliseconds(policy, random))
            table.rows.append([kind, 1e3 * few.ms, 1e3 * many.ms, many.times(few)])
    return table


def _with_rules(keys: str, count: int) -> Policy:
    rules = (f"- {{id: r{n}, effect: deny, {keys.format(n=n)}}}\n" for n in range(count))
    return parse("rules:\n" + "".join(rules), "bench")


def _milliseconds(policy: Policy, random: Random) -> float:
    calls = [Call("bash", {"command": content.command(random)}) for _ in range(CALLS)]
    start = time.process_time()
    verdicts = {policy.judge(call, CONTEXT).verdict for call in calls}
    seconds = time.process_time() - start
    if verdicts != {Verdict.ALLOW}:
        raise BenchError("an everyday command was not allowed")
    return 1e3 * seconds / CALLS
