"""Turns an approval into an exception, for `callgate allow --always` and the reply `approve CODE always`."""

import asyncio

from policy.authoring.amend import allow_always
from proxy.active_policy.editor import Editor
from proxy.active_policy.manager import PolicyManager
from proxy.store import CannotAnswer, Record, Store
from proxy.store.approvals import action_on
from proxy.store.fleet import Cursor


async def allow_from_now_on(
    policies: PolicyManager, store: Store, ask: Record, login: str, words: str = ""
) -> tuple[str, str]:
    """Returns whom the exception covers, and where it is. Raises CannotAnswer, ConfigError or Conflict."""
    if not ask.exact:
        raise CannotAnswer("an exception needs the exact arguments; approve it once, or write a rule by hand")
    editor = Editor(policies, store)
    source = await editor.read()
    is_enrolled = policies.enrolled or await Cursor(store.db, ask.agent).console()
    if is_enrolled and ask.rule not in {rule.id for rule in policies.own.layers[0].file.rules}:
        raise CannotAnswer(f'only the organisation can make an exception to "{ask.rule}"; approve it once')
    if source.editable:
        await editor.add_exception(ask, login, words)
    else:
        await asyncio.to_thread(allow_always, policies.home.path, ask.as_call(), ask.as_context(), [ask.rule])
        await store.log.commit([action_on(ask, "policy.exception", login, words)])
        await store.approvals.close_by_exception(ask, login, words)
    await policies.refresh()
    return editor.exception_scope(ask), source.where
