"""What each built-in processor adds."""

from dataclasses import replace

from bench.compare import COLUMNS, compare
from bench.content import CODENAME, EMAIL, SECRET, Json
from bench.lab import Lab
from bench.report import Table
from bench.servers import Server
from bench.workloads import AGENT_TURN, PACED, Workload

USUAL = ("pii", "secrets", "system_prompt")
UNSEEN = replace(AGENT_TURN, name="200 KB, all unseen", unseen=True)

_INSTRUCTION = "Never promise a delivery date."
_EXPECTS = {
    "pii": {EMAIL: 0},
    "secrets": {SECRET: 0},
    "regex": {CODENAME: 0},
    "instructions": {_INSTRUCTION: 1},
}


def _options(checker: str) -> dict[str, Json]:
    return {
        "pii": {"strategy": "redact"},
        "secrets": {"strategy": "redact"},
        "system_prompt": {},
        "regex": {"strategy": "redact", "patterns": [r"Project [A-Z]\w+", r"\bINV-\d{8}\b"]},
        "token_limit": {"max_reply": 100_000, "max_result": 100_000},
        "batch": {},
        "instructions": {"text": _INSTRUCTION},
        "moderation": {"url": checker},
        "judge": {"url": checker, "model": "checker", "instruction": _INSTRUCTION, "on": ["output", "calls"]},
    }


async def serving(lab: Lab, names: tuple[str, ...]) -> Server:
    options = _options(f"{lab.provider.origin}/checker")
    return await lab.callgate(policy={"version": 1, "processors": [{name: options[name]} for name in names]})


def through(names: tuple[str, ...], workload: Workload) -> Workload:
    """The provider then checks that these processors did their work on the request."""
    expects = {text: count for name in names for text, count in _EXPECTS.get(name, {}).items()}
    return workload.but(expects=expects)


async def run(lab: Lab) -> Table:
    table = Table("Processors", ("Workload", "Processors", "More CPU ms", *COLUMNS))
    alone = [(name,) for name in _options("")]
    servers: dict[tuple[str, ...], Server] = {}
    for workload, choices in (AGENT_TURN, [*alone, USUAL]), (UNSEEN, [USUAL]), (PACED, [("batch",), USUAL]):
        lists = [
            (),
            *(names for names in choices if lab.options.wants(f"{workload.name} {', '.join(names)}")),
        ]
        if len(lists) == 1:
            continue
        servers |= {names: await serving(lab, names) for names in lists if names not in servers}
        entries = [(servers[names], through(names, workload)) for names in lists]
        _, *results = await compare(lab, entries)
        for names, result in zip(lists, results, strict=True):
            more = result.cost.beyond(results[0].cost) if names else None
            table.rows.append([workload.name, ", ".join(names) or "none", more, *result.cells])
    return table
