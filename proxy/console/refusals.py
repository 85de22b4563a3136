"""Logs failed sign-ins, and the console's other 401s and 403s."""

from aiohttp import web

from proxy.store import Record
from proxy.store.refusal_log import RefusalLog

REFUSALS = web.AppKey("refusals", RefusalLog)
LOGIN = web.RequestKey("login", str)  # Who is signed in, or the existing login that a sign-in names.

_CODES = {401: "console_unauthorized", 403: "console_forbidden"}


def note_refusal(request: web.Request, status: int, message: str, code: str = "") -> None:
    if status in _CODES:
        reason = f"{request.method} {request.path[:200]}: {message}"
        record = Record(
            kind="refusal", rule=code or _CODES[status], reason=reason, login=request.get(LOGIN, "")
        )
        request.app[REFUSALS].note(record, request.remote)
