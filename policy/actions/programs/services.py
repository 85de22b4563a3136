"""Clients of hosted services. No table holds them all, but most say `volume delete x` or `destroy x -f`."""

import re
from itertools import pairwise

from policy.actions import losses, unknowns, verbs
from policy.actions.programs import roles
from policy.actions.programs.invocation import Invocation

_is_subcommand = re.compile(r"[a-z][a-z_:-]{1,60}+").fullmatch
_deletes = re.compile(r"--(?:delete(?:-removed|-destination)?|remove)").fullmatch
_NOT_ASKING = (
    "-f",
    "--force",
    "-y",
    "--yes",
    "--purge",
    "--all",
    "--confirm",
    "--auto-approve",
    "--no-prompt",
)
_MAX_SUBCOMMANDS = 4  # Leading operands that may say what a program does.


def service(invocation: Invocation) -> str:
    text = roles.apply(invocation)
    note_loss(invocation)
    return unknowns.OUTPUT + (unknowns.origins(text) if invocation.spec.reveals else "")


def note_loss(invocation: Invocation) -> None:
    step = invocation.step
    if not {"sync", "mirror"}.isdisjoint(step.operands[:_MAX_SUBCOMMANDS]) and any(
        map(_deletes, step.options)
    ):
        step.add_trait("mirrors")
    operands = enumerate(step.operands[:_MAX_SUBCOMMANDS])
    leading = [word for position, word in operands if position not in step.doubtful and _is_subcommand(word)]
    words = verbs.words_in(" ".join(leading))
    if not losses.has_harmful_verb(words):
        return
    kinds = verbs.kinds_of(*words)
    is_unasked = invocation.has(*_NOT_ASKING)
    is_all = "all" in kinds or invocation.has("--all")
    words = [word for word in words if "all" not in verbs.kinds_of(word)]
    # Any word after the verb may be a name, so the verb is read with each of its neighbours.
    pairs = [pair for pair in pairwise(words) if losses.has_harmful_verb(pair)]
    nouns = [losses.noun_kinds(word) for pair in pairs[:1] for word in pair]
    if "talk" in kinds or any("disposable" in noun for noun in nouns):
        return
    is_bulk = is_all and any("record" in noun for noun in nouns)
    if is_unasked and "destroy" in kinds:
        step.add_trait(losses.DELETES)
    elif trait := next(filter(None, (losses.loss_in(pair, is_bulk=is_bulk) for pair in pairs)), ""):
        step.add_trait(trait)


HANDLERS = {"service": service}
