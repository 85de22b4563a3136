"""`callgate check`: judges calls without running them."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import click
import msgspec

from policy import Call, Context, Decision, Policy, Subject, Verdict
from policy.actions.json_values import parse_object
from policy.authoring.examples import SHELL, Sketch
from policy.calls.checks import result_text
from policy.engine import UNJUDGEABLE
from policy.explanation import Explanation
from policy.schema.durations import instant
from policy.types import Check
from proxy.cli._policy import above_option, load_policy, policy_option, policy_served
from proxy.cli._store import COLOURS, BadInput, check_text, printable, store_option
from proxy.settings.paths import policy_file, state_dir

T = TypeVar("T")

EXIT_CODES = {Verdict.ALLOW: 0, Verdict.DENY: 1, Verdict.ASK: 3}
MAX_SHOWN = 40  # Actions that no rule matched are left out beyond this many.


class QuotingCommand(click.Command):
    """Explains `callgate check rm -rf build`, which click takes for a misspelt option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        hint = "A command goes in quotes: callgate check 'git push -f'"
        try:
            extra = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None
        if extra:
            raise click.UsageError(hint, ctx)
        return extra


@click.command(cls=QuotingCommand, context_settings={"allow_extra_args": True})
@click.argument("shell_command", metavar="[COMMAND]", required=False)
@click.option("--tool", metavar="NAME", help="Judge a call of this tool instead of a shell command.")
@click.option("--args", "arguments", metavar="JSON", help="The tool's arguments.  [default: {}]")
@click.option("--hosted", is_flag=True, help="The provider runs the tool.")
@click.option("--batch", type=click.File("rb"), help='Lines of {"tool", "arguments"}; - is standard input.')
@policy_option
@above_option
@store_option
@click.option(
    "--workspace",
    metavar="DIR",
    envvar="CALLGATE_WORKSPACE",
    callback=check_text,
    show_envvar=True,
    help="Where the agent works.",
)
@click.option("--agent", default="", metavar="NAME")
@click.option("--team", default="", metavar="NAME")
@click.option("--subject", default="", metavar="ID", help="The end user for whom the agent acts.")
@click.option("--group", "groups", multiple=True, metavar="NAME", help="A group of the subject.")
@click.option("--after", multiple=True, metavar="LABEL", help="A label that the conversation has earned.")
@click.option(
    "--earlier", nargs=3, multiple=True, metavar="TOOL JSON RESULT", help="An earlier call, and its result."
)
@click.option("--claims", default="", metavar="JSON", help="The claims of the caller's verified token.")
@click.option("--time", metavar="TIME", help="Such as 2026-03-02T09:30+01:00.  [default: now]")
@click.option("--user-said", default="", metavar="TEXT", help="The user's own words in the conversation.")
@click.option(
    "--result", "results", multiple=True, metavar="TEXT", help="A result that the conversation has read."
)
@click.option("--json", "as_json", is_flag=True, help="Print the explanation as JSON.")
def command(
    shell_command: str | None,
    tool: str | None,
    arguments: str | None,
    hosted: bool,
    batch: IO[bytes] | None,
    policy_path: str | None,
    above: Path | None,
    store_url: str | None,
    as_json: bool,
    **caller: Any,
) -> None:
    """Judge a shell command or a tool call, and say why. Nothing is run.

    Exits with 0 for allow, 1 for deny, 3 for ask and 2 for bad input. --batch writes one
    {"verdict", "rule", "reason"} line for each call, and exits with 0 unless a line was unreadable.
    """
    if [shell_command, tool, batch].count(None) != 2 or (tool is None and (arguments is not None or hosted)):
        raise click.UsageError("Give one of: 'COMMAND' in quotes, --tool NAME [--args JSON], --batch FILE.")
    context = _context(policy_file(policy_path), **caller)
    if above:
        policy = load_policy(policy_path, above)
    else:
        policy, context = policy_served(policy_path, store_url, context)
    if batch:
        sys.exit(_judge_lines(policy, context, batch))
    if tool is None:
        call = Call(SHELL, {"command": shell_command})
    else:
        call = Call(tool, _read("--args", parse_object, arguments or ""), hosted)
    explanation = policy.explain(call, context)
    click.echo(json.dumps(msgspec.to_builtins(explanation)) if as_json else _render(explanation))
    sys.exit(EXIT_CODES[explanation.decision.verdict])


def _context(
    policy_path: Path | None,
    workspace: str | None,
    agent: str,
    team: str,
    subject: str,
    groups: tuple[str, ...],
    after: tuple[str, ...],
    earlier: tuple[tuple[str, str, str], ...],
    claims: str,
    time: str | None,
    user_said: str,
    results: tuple[str, ...],
) -> Context:
    return Context(
        workspace=os.path.abspath(os.path.expanduser(workspace)) if workspace else None,
        agent=agent,
        team=team,
        subject=Subject(subject, groups),
        own_paths=tuple(str(path.absolute()) for path in (state_dir(), policy_path) if path),
        labels=frozenset(after),
        proven_labels=frozenset(after),
        checks=tuple(
            Check(Call(tool, _read("--earlier", parse_object, arguments)), result_text(result))
            for tool, arguments, result in earlier
        ),
        claims=_read("--claims", parse_object, claims),
        time=None if time is None else _read("--time", instant, time),
        transcript=Sketch(user_said, results) if user_said or results else None,
    )


def _read(option: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise BadInput(printable(f"{option}: {error}")) from None


def _judge_lines(policy: Policy, context: Context, lines: IO[bytes]) -> int:
    """An unreadable line is denied in its place, so that the answers stay in step with the calls."""
    status = 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            decision = policy.judge(_read_call(line.decode("utf-8-sig")), context)
        except ValueError as error:
            decision = Decision(Verdict.DENY, UNJUDGEABLE, f"line {number}: {error}")
            click.echo(printable(f"Error: {decision.reason}"), err=True)
            status = BadInput.exit_code
        answer = {"verdict": decision.verdict, "rule": decision.rule, "reason": decision.reason}
        print(json.dumps(answer), flush=True)
    return status


def _read_call(line: str) -> Call:
    row = parse_object(line)
    tool, arguments = row.get("tool"), row.get("arguments")
    if isinstance(arguments, str):  # As the OpenAI APIs carry them.
        arguments = parse_object(arguments)
    if not isinstance(tool, str) or not isinstance(arguments, dict):
        raise ValueError('expected {"tool": NAME, "arguments": {...}}')
    return Call(tool, arguments, row.get("hosted") is True)


def _render(explanation: Explanation) -> str:
    decision = explanation.decision
    verdict = click.style(decision.verdict, fg=COLOURS[decision.verdict], bold=True)
    lines = [f"{verdict}  {printable(decision.rule)}".rstrip(), *map(printable, decision.reason.splitlines())]
    if decision.observed:
        lines.append(f"Observed, not enforced: {', '.join(decision.observed)}")
    if decision.origin and decision.origin.sentence not in decision.reason:
        lines.append(printable(decision.origin.sentence))
    lines += [
        f"Counts {charge.amount:.12g} towards the limit {charge.key.rpartition(':')[0]} of {charge.cap:.12g}."
        for charge in decision.charges
    ]
    actions = [action for at, action in enumerate(explanation.actions) if at < MAX_SHOWN or action.matches]
    lines += ["", "Actions:"] if actions else []
    for action in actions:
        named = action.description.startswith(action.tool)
        prefix = "" if named else f"{action.tool}: "
        lines.append(printable(f"  {prefix}{action.description}"))
        for match in action.matches:
            outcome = f"lifted by {match.lifted_by}" if match.lifted_by else match.outcome
            lines.append(
                printable(f"    {match.effect:5}  {match.rule}  ({outcome})  {match.source}".rstrip())
            )
    if hidden := len(explanation.actions) - len(actions):
        lines.append(f"  and {hidden} more that no rule matched")
    return "\n".join(lines)
