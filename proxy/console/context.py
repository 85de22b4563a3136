"""The console's shared state, the context of one request, and the responses: pages and form outcomes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Struct

from proxy.active_policy.editor import Editor
from proxy.active_policy.manager import PolicyManager
from proxy.common.jsontext import to_json
from proxy.console.oidc import OidcSignIn
from proxy.console.periods import ZONE_HEADER, zone_named
from proxy.console.rendering import render
from proxy.fleet.api import FleetApi
from proxy.settings import Settings
from proxy.store import Store
from proxy.store.keys import Keys
from proxy.store.logins import EVERY_TEAM, Login, Logins, Role
from proxy.store.usage import Usage

MAX_REPLAYS = 2  # Each keeps a core busy.


@dataclass
class ConsoleState:
    """What all requests share."""

    settings: Settings
    instance: str  # Random for each start. Sessions from sign-in links are bound to it.
    store: Store
    logins: Logins
    keys: Keys
    usage: Usage
    policies: PolicyManager
    editor: Editor
    fleet_api: FleetApi
    oidc: OidcSignIn | None
    proxy_origin: str  # Where the proxy listens. Empty if the console runs alone.
    replays: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_REPLAYS))


CONSOLE = web.AppKey("site", ConsoleState)


class Refusal(Exception):
    """The message is shown to the user."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Outcome(Struct, omit_defaults=True):
    """The answer to a form, which console.js carries out. A long job sends several, one to a line."""

    html: str | None = None  # Goes into the form's result.
    error: str | None = None  # Likewise, as text.
    notice: str | None = None
    go: str | None = None  # The page to show next. Empty is the present one.
    refresh: bool = False  # Brings the page's live parts up to date.
    key: str | None = None  # The session's key from now on. Empty is none.
    oidc: dict[str, str] | None = None  # The identity provider's page to leave for, and the verifier to keep.

    def line(self) -> bytes:
        return to_json(msgspec.to_builtins(self)) + b"\n"

    def response(self, status: int = 200) -> web.Response:
        return web.Response(status=status, body=self.line(), content_type="application/json")


def origin_of(request: web.Request) -> str:
    return (request.app[CONSOLE].settings.console.url or f"{request.scheme}://{request.host}").rstrip("/")


def html_response(template: str, status: int = 200, **values: Any) -> web.Response:
    return web.Response(status=status, text=render(template, **values), content_type="text/html")


@dataclass
class ConsoleRequest:
    request: web.Request
    console: ConsoleState
    login: Login
    fields: Mapping[str, str]  # The form's, or the query's.
    seq: int  # The end of the log before anything was read, so that a live page misses nothing.

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def number(self, name: str) -> int | None:
        text = self.text(name)
        if text and not (text.isascii() and text.isdigit() and len(text) < 16):
            raise Refusal(400, f'"{name}" must be a whole number')
        return int(text) if text else None

    def require(self, role: Role, team: str = EVERY_TEAM) -> None:
        if not self.login.may(role, team):
            place = "every team" if team in ("", EVERY_TEAM) else f"the team {team}"
            raise Refusal(403, f"this takes the {role.name} role in {place}; you are {self.login.describe()}")

    @property
    def zone(self) -> tzinfo:
        return zone_named(self.request.headers.get(ZONE_HEADER, ""))

    @property
    def alarms(self) -> list[str]:
        """What is wrong with the policies, as far as this login may know."""
        policies, teams = self.console.policies, self.login.teams()
        faults = [policies.fault_of(team) for team in teams or () if team]
        problems = policies.problems if teams is None else [str(fault) for fault in faults if fault]
        if policies.teams_fault and teams is None:
            problems.append(str(policies.teams_fault))
        refused = filter(policies.is_refused, policies.team_files if teams is None else teams)
        return [
            *(f"A broken text is not in force: {problem}" for problem in problems),
            *(f"The team {team} is refused by each proxy that has started since." for team in refused),
        ]

    async def waiting(self) -> int:
        return await self.console.store.approvals.count_pending(self.login.teams())

    async def page(self, template: str, status: int = 200, **values: Any) -> web.Response:
        return html_response(template, status, ctx=self, waiting=await self.waiting(), **values)

    def fragment(self, template: str, **values: Any) -> Outcome:
        return Outcome(html=render(template, ctx=self, **values))


Handler = Callable[[ConsoleRequest], Awaitable[web.StreamResponse | Outcome]]


class Routes(list[tuple[str, str, Handler]]):
    """Handlers for those who are signed in. Only POST changes anything."""

    def __call__(self, method: str, path: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.append((method, path, handler))
            return handler

        return add
