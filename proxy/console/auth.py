"""Who gets into the console. The guarded agent can reach it, and so can any page that the user opens.

A session has two halves. One is an HttpOnly cookie, which no script can read. That is not enough alone: a
browser sends a host's cookies to all of its ports, so a server that the agent starts on loopback gets them
when the user looks at it. The other half is a key in localStorage, which is private to one port, and which
console.js sends in a header. No other site can set that header, so it also stops cross-site requests.
A browser's own request for a page lacks the key, and gets an empty frame that fetches the page.
"""

import secrets
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import parse_qsl, urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler as RequestHandler

from policy import ConfigError
from policy.schema.yamlfile import MAX_BYTES
from proxy.active_policy.editor import Conflict
from proxy.console.context import CONSOLE, ConsoleRequest, Handler, Outcome, Refusal, html_response, origin_of
from proxy.console.refusals import LOGIN, note_refusal
from proxy.console.rendering import sentence
from proxy.settings import Settings
from proxy.store import CannotAnswer, StoreUnavailable
from proxy.store.keys import KeysError
from proxy.store.logins import LOCAL, LOCAL_SESSION_SECONDS, SESSION_SECONDS, Login, LoginError
from proxy.transport.origin_check import host_is_expected

KEY_HEADER = "X-Callgate-Key"
FLEET = "/fleet/"  # For enrolled proxies. These routes take agent keys, and know nothing of sessions.
MAX_FORM_BYTES = 3 * MAX_BYTES + 2**20  # The largest policy, percent-encoded, and a call to try.
MAX_SIGN_IN_BYTES = 16 << 10  # Some providers' authorization codes have several thousand characters.
MAX_FIELDS = 32

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_STATUS_OF: dict[type[Exception], int] = {
    ConfigError: 400,
    KeysError: 400,
    LoginError: 401,
    CannotAnswer: 409,
    Conflict: 409,
    StoreUnavailable: 503,
}
_EXPECTED: tuple[type[Exception], ...] = (Refusal, *_STATUS_OF)


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"


@web.middleware
async def guard(request: web.Request, handler: RequestHandler) -> web.StreamResponse:
    if request.path.startswith(FLEET) and not request.match_info.http_exception:
        response = await handler(request)
        note_refusal(
            request, response.status, "the agent key is unknown, revoked or expired", "fleet_key_refused"
        )
        return response
    if problem := _cross_site_problem(request, request.app[CONSOLE].settings):
        note_refusal(request, 403, problem, "console_cross_site")
        return web.Response(status=403, text=f"callgate: {problem}\n")
    try:
        return await handler(request)
    except _EXPECTED as error:
        status, message = _explained(error)
        note_refusal(request, status, message, "sign_in_failed" if isinstance(error, LoginError) else "")
        if request.method == "POST":
            return Outcome(error=message).response(status)
        return html_response("refusal", status, ctx=None, message=message, code=status)


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, sentence(str(error))
    status = next(status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
    return status, str(error) if isinstance(error, ConfigError) and error.file else sentence(str(error))


def _cross_site_problem(request: web.Request, settings: Settings) -> str:
    """Why the request cannot have come from the console's own page, if it cannot."""
    host, public = request.host.lower(), urlsplit((settings.console.url or "").lower()).netloc
    bound_to = settings.console.host or settings.host
    if not (host and host == public) and not host_is_expected(host, bound_to, settings.allowed_hosts):
        return "this Host is refused. The settings console.url and allowed_hosts admit one"
    has_key = KEY_HEADER in request.headers
    if request.method in ("GET", "HEAD") and not has_key:
        return ""  # It gets no more than the empty frame, so a link from chat may lead here.
    origin = request.headers.get("Origin", f"//{host}").lower().partition("//")[2]
    fetch_site = request.headers.get("Sec-Fetch-Site", "same-origin")
    if not (has_key and fetch_site == "same-origin" and origin and origin in (host, public)):
        return "requests from other sites are refused"
    return ""


def _cookie_name(request: web.Request) -> str:
    """Consoles on several ports of a host would overwrite each other's cookie."""
    port = request.host.rpartition(":")[2]
    return f"callgate-{port}" if port.isascii() and port.isdigit() else "callgate"


def _session(request: web.Request) -> str:
    return f"{request.cookies.get(_cookie_name(request), '')} {request.headers.get(KEY_HEADER, '')}"


async def _fields(request: web.Request, limit: int) -> Mapping[str, str]:
    if request.method != "POST":
        return request.query
    try:
        body = await request.clone(client_max_size=limit).read()
        fields = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"the form is larger than {limit:,} bytes") from None
    except ValueError:
        raise Refusal(400, "the form cannot be read") from None
    return dict(fields)


async def _login_of(request: web.Request) -> Login | None:
    console, session = request.app[CONSOLE], _session(request)
    login = await console.logins.of_session(session, console.instance)
    if console.oidc and (login is None or login.name == LOCAL):
        return await console.oidc.login_of(session)
    return login


def signed_in(handler: Handler) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    async def admit(request: web.Request) -> web.StreamResponse:
        console = request.app[CONSOLE]
        if KEY_HEADER not in request.headers:
            may_have_session = _cookie_name(request) in request.cookies or request.path == "/login"
            return html_response("frame", 200 if may_have_session else 401)
        login = await _login_of(request)
        if login is None and request.method == "POST":
            raise Refusal(401, "your session has ended. Sign in again, from another tab to keep this page")
        if login is None:
            if request.headers[KEY_HEADER]:  # Without a key, this is only a visit to the sign-in page.
                note_refusal(request, 401, "the session is unknown or has ended")
            by_name, origin = await console.logins.any_named(), origin_of(request)
            issuer = console.oidc and urlsplit(console.oidc.settings.issuer).hostname
            return html_response("sign_in", 401, ctx=None, by_name=by_name, origin=origin, issuer=issuer)
        request[LOGIN] = login.name
        fields = await _fields(request, MAX_FORM_BYTES)
        ctx = ConsoleRequest(request, console, login, fields, await console.store.search.last_seq())
        try:
            answer = await handler(ctx)
        except Refusal as refusal:
            if request.method == "POST":
                raise
            status, message = _explained(refusal)
            note_refusal(request, status, message)
            return await ctx.page("refusal", status, message=message, code=status)
        return answer.response() if isinstance(answer, Outcome) else answer

    return admit


async def begin_oidc(request: web.Request) -> web.Response:
    if not (oidc := request.app[CONSOLE].oidc):
        raise Refusal(404, "this console has no identity provider")
    url, verifier = await oidc.begin(origin_of(request))
    return Outcome(oidc={"url": url, "verifier": verifier}).response()


async def _begin_session(request: web.Request, form: Mapping[str, str], session: str) -> float:
    """By the identity provider's answer, a link or a password. Returns the session's length in seconds."""
    console, address = request.app[CONSOLE], request.remote or ""
    if console.oidc and "state" in form:
        await console.oidc.finish(form, origin_of(request), session, address)
        return console.oidc.sessions.seconds
    name = LOCAL if "link" in form else form.get("name", "").strip().lower()
    if console.oidc and name == LOCAL:
        raise LoginError("Links do not work here. Sign in with the identity provider.")
    secret = form.get("link", form.get("password", "")).strip().rpartition("#")[2]
    if await console.logins.exists(name):  # Any other name may be a password, typed in the wrong field.
        request[LOGIN] = name
    await console.logins.sign_in(name, secret, session, console.instance, address)
    return LOCAL_SESSION_SECONDS if name == LOCAL else SESSION_SECONDS


async def sign_in(request: web.Request) -> web.Response:
    form = await _fields(request, MAX_SIGN_IN_BYTES)
    cookie, key = secrets.token_hex(24), secrets.token_hex(24)
    seconds = await _begin_session(request, form, f"{cookie} {key}")
    response = Outcome(key=key, go="").response()
    response.set_cookie(
        _cookie_name(request),
        cookie,
        max_age=int(seconds),
        httponly=True,
        samesite="Strict",
        secure=request.secure or request.headers.get("Origin", "").startswith("https:"),
    )
    return response


async def sign_out(ctx: ConsoleRequest) -> web.Response:
    if ctx.console.oidc:
        await ctx.console.oidc.sessions.end(_session(ctx.request))
    await ctx.console.logins.sign_out(ctx.login.name, _session(ctx.request), ctx.console.instance)
    response = Outcome(key="", go="/").response()
    response.del_cookie(_cookie_name(ctx.request))
    return response
