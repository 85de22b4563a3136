"""CPU per verdict with 10 and with 1,000 rules of each kind, beside the default packs.

python bench/rule_count.py
"""

import time

from policy import Call, Context, Policy, parse

KINDS = {
    "command": "command: git task{n}",
    "tool and when": "tool: tool_{n}, when: args.amount > {n}",
    "tool glob": "tool: 'server{n}_*'",
    "writes": "writes: 'folder{n}/**'",
    "hosts": "hosts: host{n}.example.com",
    "when, equality": "when: agent == 'agent{n}'",
    "when, pattern": "tool: bash, when: \"args.command.matches('job{n}[a-z]+')\"",
    "when, other": "tool: bash, when: size(args.command) == 900{n}",
}
COMMANDS = [
    "ls -la",
    "git status --short && git diff --stat",
    "grep -rn 'def main' src | head -20",
    "python -m pytest tests -x > /tmp/out.txt",
    "curl -s https://example.org/api | jq .name",
]
CALLS = [Call("bash", {"command": command}) for command in COMMANDS]
CONTEXT = Context(workspace="/home/dev/project", agent="bench")


def with_rules(keys: str, count: int) -> Policy:
    rules = (f"- {{id: r{n}, effect: deny, {keys.format(n=n)}}}\n" for n in range(count))
    return parse("rules:\n" + "".join(rules), "bench")


def microseconds(policy: Policy) -> float:
    """The best of several rounds, since the machine may be busy."""
    rounds = []
    for _ in range(40):
        start = time.process_time()
        for call in CALLS:
            policy.judge(call, CONTEXT)
        rounds.append((time.process_time() - start) / len(CALLS) * 1e6)
    return min(rounds)


def main() -> None:
    print(f"{'rules':16}{'10':>8}{'1,000':>8}{'ratio':>8}")
    for kind, keys in KINDS.items():
        few, many = (microseconds(with_rules(keys, count)) for count in (10, 1000))
        print(f"{kind:16}{few:8.0f}{many:8.0f}{many / few:8.2f}")


if __name__ == "__main__":
    main()
