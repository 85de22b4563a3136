"""A condition's verdict depends on what it means, not on how it is spelt."""

from random import Random

import cel
import pytest

from policy import Call
from policy.calls.steps import bare_step
from policy.conditions.expression import Condition
from tests.policy.judging import asking, context

LITERALS = ["0", "42", "-1", "2.5", "'all'", "'42'", "'a)b // c'", "true", "false"]
VALUES = [
    0,
    "0",
    42,
    "42",
    42.0,
    " 42 ",
    -1,
    "2.5",
    "all",
    "a)b // c",
    "",
    True,
    "false",
    None,
    [42],
    {"k": 0},
]
FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def meaning(random, depth=2):
    """A condition as a tree."""
    if depth and random.random() < 0.6:
        return random.choice(["and", "or", "not"]), meaning(random, depth - 1), meaning(random, depth - 1)
    path = random.choice(["a", "a", "b", "c.d"])
    return random.choice(
        [
            ("equal", path, random.choice(LITERALS)),
            ("among", path, random.sample(LITERALS, 2)),
            ("among", path, ["'all'", "'42'"]),
            ("order", path, (random.choice(list(FLIPPED)), random.choice(LITERALS[:4]))),
            ("starts", path, random.choice(["a", "4"])),
            ("holds", "items", random.choice(LITERALS)),
            ("has", path, None),
        ]
    )


class Speller:
    def __init__(self, random):
        self.random = random

    def pick(self, *spellings):
        text = self.random.choice(spellings)
        return self.random.choice([f"({text})", f"(( {text} ))", f"(\n\t{text} // && it's (\n)"])

    def value(self, text):
        wrapped = self.pick(text, text, f"true ? {text} : {text}", f"[{text}][0]", f"{{'k': {text}}}.k")
        return self.random.choice([text, wrapped])

    def path(self, path):
        fields = (
            self.random.choice([f".{name}", f" . {name}", f"['{name}']", f'[r"{name}"]']) for name in path
        )
        return self.random.choice(["args", "(args)"]) + "".join(fields)

    def spell(self, tree):
        kind, first, second = tree
        if kind not in ("and", "or", "not"):
            return self.atom(kind, first.split("."), second)
        p, q = self.spell(first), self.spell(second)
        if kind == "not":
            return self.pick(f"!{p}", f"!!!{p}", f"{p} == false", f"{p} ? false : true")
        same, other, macro = ("&&", "||", "all") if kind == "and" else ("||", "&&", "exists")
        return self.pick(
            f"{p} {same} {q}",
            f"{q}{same}{p}",
            f"!(!{p} {other} !{q})",
            f"[1, 2].{macro}(i, i == 1 ? {p} : {q})",
        )

    def atom(self, kind, path, detail):
        x = self.value(self.path(path))
        if kind == "equal":
            v = self.value(detail)
            loops = f"[{x}].exists(e, e == {v})", f"[{v}].all(e, {x} == e)", f"[{v}].exists_one(e, e == {x})"
            return self.pick(
                f"{x} == {v}", f"{v}=={x}", f"!({x} != {v})", f"{x} in [{v}]", f"{v} in [{x}]", *loops
            )
        if kind == "among":
            v, w = map(self.value, detail)
            lists = f"{x} in [{v}, {w}]", f"{x} in [{w}, {v},]", f"{x} in [{v}] + [{w}]"
            return self.pick(*lists, f"{x} == {v} || {w} == {x}", f"[{v}, {w}].exists(e, e == {x})")
        if kind == "order":
            sign, v = detail[0], self.value(detail[1])
            sums = f"{x} + 0 {sign} {v}", f"{x} - {v} {sign} 0", f"-{x} {FLIPPED[sign]} -({v})"
            return self.pick(
                f"{x} {sign} {v}", f"{v} {FLIPPED[sign]} {x}", f"!({x} {OPPOSITE[sign]} {v})", *sums
            )
        if kind == "starts":
            return self.pick(
                f"{x}.startsWith('{detail}')", f"{x}.matches('^{detail}')", f"matches({x}, '^{detail}')"
            )
        if kind == "holds":
            v = self.value(detail)
            return self.pick(f"{v} in {x}", f"{x}.exists(e, e == {v})", f"!{x}.all(args, {v} != args)")
        holder = self.path(path[:-1])
        return self.pick(f"has({holder}.{path[-1]})", f"'{path[-1]}' in {holder}")


def arguments(random):
    given = {"a": random.choice(VALUES), "b": random.choice(VALUES), "items": random.sample(VALUES, 2)}
    given = {name: value for name, value in given.items() if random.random() < 0.9}
    return given | {"c": {"d": random.choice(VALUES)}}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_equivalent_spellings_give_one_verdict(seed):
    random, seen, looked_up = Random(seed), set(), 0
    for _ in range(60):
        tree = meaning(random)
        sources = [Speller(random).spell(tree) for _ in range(5)]
        policies = [asking(source) for source in sources]
        looked_up += any(each.layers[0].rules[0].precondition for each in policies)
        for _ in range(12):
            made = Call("t", arguments(random))
            verdicts = {
                source: each.judge(made, context()).verdict
                for source, each in zip(sources, policies, strict=True)
            }
            assert len(set(verdicts.values())) == 1, (made, verdicts)
            seen.update(verdicts.values())
    assert seen == {"allow", "ask", "deny"} and looked_up


@pytest.mark.parametrize("condition", ["args.env == 'prod'", "!(args.env != 'prod')"])
def test_a_look_up_agrees_with_evaluation_on_an_argument_that_cannot_be_read(condition):
    rules = asking(f"args.n > 5 && {condition}")
    verdicts = [
        rules.judge(Call("t", {"env": env, "n": float("nan")}), context()).verdict for env in ("dev", "prod")
    ]
    assert verdicts == ["allow", "deny"]


def arithmetic(random, depth):
    if not depth:
        return random.choice(
            ["1", "7", "-3", "0x10", "size('a\\'b')", 'size(r"\\")', 'size("""a"b""")', "int(2.5e0)"]
        )
    left, right = arithmetic(random, depth - 1), arithmetic(random, depth - 1)
    divisor = random.choice(["2", "-3"])
    return random.choice(
        [
            *(f"{left} {sign} {right}" for sign in "+-*"),
            *(f"{left} {sign} {divisor}" for sign in "/%"),
            f"-({left})",
            f"({left} < {right} || 1 > 2 && true ? {left} : false ? 0 : {right})",
            f"[{left}, {right}].map(n, n > 0, n * 2).filter(n, n in [2, 14]).size()",
        ]
    )


def test_plain_cel_means_what_it_means_to_the_library():
    random, step = Random(0), bare_step(Call("t", {}))
    for _ in range(300):
        source = arithmetic(random, 3)
        assert Condition(f"{source} == {cel.evaluate(source)}").holds(step, context()), source
