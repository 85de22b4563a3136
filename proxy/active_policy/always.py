"""Turns an approval into an exception, for `callgate allow --always` and the reply `approve CODE always`."""

from proxy.active_policy.editor import Editor
from proxy.active_policy.manager import PolicyManager
from proxy.store import CannotAnswer, Record, Store
from proxy.store.fleet import Cursor


async def allow_from_now_on(
    policies: PolicyManager, store: Store, ask: Record, login: str, words: str = ""
) -> tuple[str, str]:
    """Returns whom the exception covers, and where it is. Raises CannotAnswer, ConfigError or Conflict."""
    if not ask.exact:
        raise CannotAnswer("an exception needs the exact arguments; approve it once, or write a rule by hand")
    is_enrolled = policies.enrolled or await Cursor(store.db, ask.agent).console()
    if is_enrolled and ask.rule not in {rule.id for rule in policies.own.layers[0].file.rules}:
        raise CannotAnswer(f'only the organisation can make an exception to "{ask.rule}"; approve it once')
    editor = Editor(policies, store, local=True)
    await editor.add_exception(ask, login, words)
    return editor.exception_scope(ask), (await editor.read()).where
