"""`callgate allow`: answers a call that was stopped with `ask`."""

import sys

import click

from policy import Call, ConfigError
from policy.authoring.amend import allow_always
from policy.types import Mode
from proxy.active_policy.editor import Conflict, Editor
from proxy.cli._policy import policy_option, settings_of
from proxy.cli._records import as_block, as_line
from proxy.cli._store import local_login, printable, store_option, with_store
from proxy.policy_loader import loaded
from proxy.settings import Settings
from proxy.store import CannotAnswer, Record, Store
from proxy.store.approvals import APPROVAL_SECONDS, RefusedBefore, action_on
from proxy.store.fleet import Cursor

SHOWN = ("time", "agent", "team", "subject", "workspace", "tool", "arguments", "rule", "reason")


@click.command()
@click.argument("decision_id", required=False)
@click.option("--always", is_flag=True, help="Add an exception for exactly this call to the policy.")
@click.option("--refuse", is_flag=True, help="Refuse the call, or take an unused approval back.")
@click.option("--despite", default="", metavar="LOGIN", help="Approve it although LOGIN has refused it.")
@click.option(
    "-m", "--message", default="", metavar="TEXT", help="Your reason. A held call's model reads it."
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
    """Approve a call that was stopped with `ask`, once. Without an id, list those that wait."""
    if always and refuse:
        raise click.UsageError("Give --always or --refuse, not both.")
    if decision_id is None:
        if always or refuse:
            raise click.UsageError("Give the decision's id. `callgate allow` lists those that wait.")
        pending = with_store(store_url, lambda store: store.approvals.pending())
        click.echo("\n".join(map(as_line, reversed(pending))) or "No call waits for an answer.")
        return
    try:
        ask = with_store(store_url, lambda store: _answerable(store, decision_id.strip().lower()))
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
                    ask.id, not refuse, local_login(), message, despite=despite
                ),
            )
            minutes = APPROVAL_SECONDS // 60
            click.echo("Refused." if refuse else f"Approved for one use within {minutes} minutes.")
    except RefusedBefore as refusal:
        advice = f"To approve it all the same, add --despite {refusal.login}"
        raise click.ClickException(f"{printable(str(refusal))}\n{printable(advice)}") from None
    except (CannotAnswer, ConfigError, Conflict) as error:
        raise click.ClickException(printable(str(error))) from None


async def _answerable(store: Store, decision_id: str) -> Record:
    ask = await store.approvals.asked(decision_id)
    console = await Cursor(store.db, ask.agent).console()
    if console and ask.mode == Mode.ENFORCE and not await store.approvals.state(ask.id):
        raise CannotAnswer(f"decision {ask.id} cannot be answered here; staff answer it at {console}")
    return ask


async def _scope(store: Store, settings: Settings, ask: Record) -> str:
    return Editor(await loaded(settings, store), store).exception_scope(ask)


async def _add_exception(store: Store, settings: Settings, ask: Record, message: str) -> str:
    """Changes the policy where the proxy reads it, and says where that is."""
    if not ask.exact:
        raise CannotAnswer("an exception needs the exact arguments; approve it once, or write a rule by hand")
    policies = await loaded(settings, store)
    context = ask.as_context()
    editor = Editor(policies, store)
    source = await editor.read()
    if policies.enrolled or await Cursor(store.db, ask.agent).console():
        if ask.rule not in {rule.id for rule in policies.own.layers[0].file.rules}:
            raise CannotAnswer(
                f'only the organisation can make an exception to "{ask.rule}"; approve it once'
            )
    elif not settings.policy and policies.of_caller(context)[0].revision != ask.revision:
        raise CannotAnswer(
            f"the policy now in {source.where} is not the one that judged this call; name the proxy's "
            "policy file with --policy, or if the policy has changed, let the agent ask again"
        )
    if source.editable:
        await editor.add_exception(ask, local_login(), message)
    else:
        allow_always(policies.home.path, Call(ask.tool, ask.arguments or {}), context, [ask.rule])
        await store.log.commit([action_on(ask, "policy.exception", local_login(), message)])
        await store.approvals.close(ask.id)
    return source.where
