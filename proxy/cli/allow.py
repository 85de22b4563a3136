"""`callgate allow`: answers a call that was stopped with `ask`."""

import math
import shlex
import sys

import click

from policy import ConfigError
from policy.types import Mode
from proxy.active_policy.always import allow_from_now_on
from proxy.active_policy.editor import Conflict, Editor
from proxy.cli._policy import policy_option, settings_of
from proxy.cli._records import as_block, as_line
from proxy.cli._store import local_login, printable, store_option, with_store
from proxy.policy_loader import loaded
from proxy.settings import Settings
from proxy.store import CannotAnswer, Record, Store
from proxy.store.approvals import APPROVAL_SECONDS, ApprovalRequest, RefusedBefore
from proxy.store.fleet import Cursor

SHOWN = ("time", "agent", "team", "subject", "workspace", "tool", "arguments", "rule", "reason")
LAST = "last"
OFFERED = 20


@click.command()
@click.argument("decision_id", required=False, metavar="[ID]")
@click.option("--always", is_flag=True, help="Add an exception for exactly this call to the policy.")
@click.option("--refuse", is_flag=True, help="Refuse the call, or take an unused approval back.")
@click.option("--despite", default="", metavar="LOGIN", help="Approve it although LOGIN has refused it.")
@click.option(
    "-m", "--message", default="", metavar="TEXT", help="Your reason. With --refuse, the model reads it."
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation on a terminal.")
@policy_option
@store_option
def command(
    decision_id: str | None,
    always: bool,
    refuse: bool,
    despite: str,
    message: str,
    yes: bool,
    policy_path: str | None,
    store_url: str | None,
) -> None:
    """Approve a call that was stopped with `ask`, once.

    ID is the decision's id, the start of it, or `last` for the latest call that waits. Without one, you pick
    from the calls that wait.
    """
    if always and refuse:
        raise click.UsageError("Give --always or --refuse, not both.")
    if decision_id is None:
        decision_id = _pick(store_url, needs_one=always or refuse)
        if decision_id is None:
            return
    wanted = decision_id.strip().lower()
    try:
        ask = with_store(store_url, lambda store: _answerable(store, wanted))
        click.echo(f"{as_block(ask, SHOWN)}\n")
        if not ask.exact:
            click.echo("The arguments are not shown in full: the log masked or cut them.")
        if always:
            settings = settings_of(policy_path, store_url)
            scope = with_store(store_url, lambda store: _scope(store, settings, ask))
            click.echo(printable(f"An exception covers exactly this call, for {scope}."))
        if not (yes or refuse) and sys.stdin.isatty():
            click.confirm(f"Allow this call {'from now on' if always else 'once'}?", abort=True)
        if always:
            where = with_store(store_url, lambda store: _add_exception(store, settings, ask, message))
            click.echo(f"Added an exception for exactly this call to the policy in {where}.")
        else:
            with_store(
                store_url,
                lambda store: store.approvals.answer(
                    ask.id, not refuse, local_login(), message, despite=despite, via="command"
                ),
            )
            minutes = APPROVAL_SECONDS // 60
            click.echo("Refused." if refuse else f"Approved for one use within {minutes} minutes.")
    except RefusedBefore as refusal:
        advice = f"To approve it all the same, add --despite {refusal.login}"
        raise click.ClickException(f"{printable(str(refusal))}\n{printable(advice)}") from None
    except (CannotAnswer, ConfigError, Conflict) as error:
        raise click.ClickException(printable(str(error))) from None


def _pick(store_url: str | None, *, needs_one: bool) -> str | None:
    """Lists the calls that wait, with the most urgent nearest to the prompt. Asks only on a terminal."""
    waiting = with_store(store_url, lambda store: store.approvals.waiting())
    if not waiting:
        click.echo("No call waits for an answer.")
        return None
    if not sys.stdin.isatty():
        click.echo("\n".join(map(_as_offer, reversed(waiting))))
        if needs_one:
            raise click.UsageError(f"Give one of these ids, the start of it, or `{LAST}`.")
        return None
    if len(waiting) > OFFERED:
        click.echo("Older calls wait too. `callgate allow | less` lists them, each with its id.")
    offered = dict(enumerate(waiting[:OFFERED], 1))
    click.echo("\n".join(f"{number:2}  {_as_offer(each)}" for number, each in reversed(offered.items())))
    if len(offered) == 1:
        click.echo()
        return offered[1].ask.id
    return offered[click.prompt("Which call?", default=1, type=click.IntRange(1, len(offered)))].ask.id


def _as_offer(request: ApprovalRequest) -> str:
    held = f"  (held now, {math.ceil(request.seconds_held)} s left)" if request.seconds_held else ""
    return as_line(request.ask) + click.style(held, bold=True)


async def _resolved(store: Store, wanted: str) -> str:
    if wanted == LAST:
        if not (latest := await store.approvals.pending(limit=1)):
            raise CannotAnswer("no call waits for an answer")
        return latest[0].id
    if not wanted:
        raise CannotAnswer("the id is empty. `callgate allow` lists the calls that wait")
    if await store.search.get(wanted) or not (matches := await store.approvals.starting_with(wanted)):
        return wanted
    if len(matches) > 1:
        raise CannotAnswer(f"several ids start with {wanted}: {', '.join(matches)}. Give more of it")
    return matches[0]


async def _answerable(store: Store, wanted: str) -> Record:
    ask = await store.approvals.asked(await _resolved(store, wanted))
    console = await Cursor(store.db, ask.agent).console()
    if console and ask.mode == Mode.ENFORCE and not await store.approvals.state(ask.id):
        raise CannotAnswer(f"decision {ask.id} cannot be answered here; staff answer it at {console}")
    return ask


async def _scope(store: Store, settings: Settings, ask: Record) -> str:
    return Editor(await loaded(settings, store), store).exception_scope(ask)


async def _add_exception(store: Store, settings: Settings, ask: Record, message: str) -> str:
    """Changes the policy where the proxy reads it, and says where that is."""
    policies = await loaded(settings, store)
    context, is_enrolled = ask.as_context(), policies.enrolled or await Cursor(store.db, ask.agent).console()
    policy = policies.of_caller(context)[0]
    if not (settings.policy or is_enrolled or policy.revision == ask.revision):
        if judged_by := (ask.detail or {}).get("policy_file"):
            raise CannotAnswer(f"another file judged this call; add --policy {shlex.quote(str(judged_by))}")
        if judged_by is None and policy.judge(ask.as_call(), context).rule != ask.rule:  # An older record.
            raise CannotAnswer(
                f'the policy here does not stop this call by "{ask.rule}"; name the proxy\'s with --policy'
            )
    _, where = await allow_from_now_on(policies, store, ask, local_login(), message)
    return where
