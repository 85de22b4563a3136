"""Lists files, models and the like for one team, without the others' entries."""

from aiohttp import web

from policy.types import Json
from proxy.common.errors import ProxyError
from proxy.common.jsontext import dumps, member, objects, string
from proxy.server.stored_responses import fetch_object
from proxy.tenancy.target import TenantTarget

MAX_PAGES = 200  # Provider pages that are read to fill one page for the agent.
_CURSORS = ("after", "after_id", "before", "before_id", "page")


async def own_entries(target: TenantTarget) -> web.Response:
    """A page may come out short, but never empty while more follow: the SDKs would stop there."""
    for _ in range(MAX_PAGES):
        page, response = await fetch_object(target, "GET", b"")
        if page and "data" not in page and target.route.name != "models":  # Such as Gemini's files.
            raise ProxyError(403, "shared_route", "this provider's list cannot be kept to one team's entries")
        entries = objects(page.get("data"))
        ids = [string(entry.get("id")) for entry in entries]
        hidden = await target.tenant.hidden(target.route, ids)
        shown = [entry for entry in entries if string(entry.get("id")) not in hidden or _is_public(entry)]
        if shown or not (entries and (page.get("has_more") or page.get("next_page"))):
            ends = {"first_id": shown and shown[0].get("id"), "last_id": shown and shown[-1].get("id")}
            page |= {name: value or None for name, value in ends.items() if name in page}
            response.body = dumps({**page, "data": shown})
            return response
        cursor = _next_cursor(target, page, ids)
        target.url = target.url.without_query_params(*_CURSORS).update_query(cursor)
    message = f"{MAX_PAGES} pages of this list hold nothing of this team's. Ask with a larger `limit`"
    raise ProxyError(400, "list_too_long", message)


def _is_public(entry: Json) -> bool:
    """Whether `entry` is one of Anthropic's own skills, which every team may see."""
    return "anthropic" in (entry.get("source"), member(entry.get("source"), "type"))


def _next_cursor(target: TenantTarget, page: Json, ids: list[str]) -> dict[str, str]:
    if token := string(page.get("next_page")):
        return {"page": token}
    suffix = "_id" if target.route.vendor.name == "anthropic" else ""
    query = target.url.query
    if f"before{suffix}" in query and f"after{suffix}" not in query:
        return {f"before{suffix}": ids[0]}
    return {f"after{suffix}": ids[-1]}
