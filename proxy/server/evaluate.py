"""POST /v1/evaluate: judges one call for a guard inside an agent's process, with the same engine and log."""

from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from policy.types import Call, Mode, Verdict
from proxy.common.errors import ProxyError
from proxy.common.jsontext import DuplicateKeyObject, dumps, loads_flagging_duplicates
from proxy.dialects.turn import PendingCall, read_arguments
from proxy.exchange.services import Services
from proxy.identity.authenticator import Authenticator
from proxy.identity.principal import Principal, are_names
from proxy.judging.context import RequestContext
from proxy.judging.gate import MAX_WAIT_SECONDS, Ruling
from proxy.judging.workspace import usable_workspace
from proxy.ledger.encrypted import EncryptedStore
from proxy.ledger.sessions import NotRecalled, Session, shared_by_tools
from proxy.processors.pipeline import Pipeline

MAX_BYTES = 16 << 20  # As for a model's calls.
MAX_COMPLETED = 1000
WAIT_SECONDS = 8  # For an approval. Guards give up after 10.


class Question(Struct):
    tool_name: str
    arguments: Any = None
    agent: str | None = None  # The framework.
    agent_name: str | None = None
    subject: str | None = None
    groups: tuple[str, ...] = ()
    mode: Mode | None = None
    session_id: str | None = None
    workspace: str | None = None
    # The decision ids of this conversation's earlier calls that have run and given their results.
    completed: Annotated[tuple[str, ...], Meta(max_length=MAX_COMPLETED)] = ()


async def evaluate(
    request: web.BaseRequest, principal: Principal, authenticator: Authenticator, services: Services
) -> web.Response:
    if request.method != "POST":
        raise ProxyError(405, "method_not_allowed", "/v1/evaluate takes POST")
    body = await services.bodies.read(request, MAX_BYTES)
    question = _read(body)
    ctx = _request_context(question, _as_claimed(question, request, principal, authenticator), services)
    sent = question.arguments
    arguments, fault = read_arguments(sent if sent is None or isinstance(sent, dict) else {"input": sent})
    pending = PendingCall("", Call(question.tool_name, arguments), {}, fault)
    session = Session(EncryptedStore(services.store, ctx.caller), ctx)
    await session.recall_labels(question.session_id or "", question.completed)
    ruling = await _judge(session, pending, len(body), services)
    decision, record = ruling.decision, ruling.record
    if pending.error is None:
        await session.keep(pending, record.id)
    answer = {
        "allow": pending.error is None,
        "verdict": decision.verdict,
        "reason": pending.error or ("" if decision.verdict is Verdict.ALLOW else decision.reason),
        "rule_id": decision.rule or None,
        "decision_id": record.id,
        "mode": ctx.mode,
        "subject": record.subject or None,
    }
    return web.Response(body=dumps(answer), content_type="application/json")


def _read(body: bytes) -> Question:
    try:
        document = loads_flagging_duplicates(body.decode("utf-8-sig"))
        if isinstance(document, DuplicateKeyObject):
            raise ValueError("it names a key twice")
        question = msgspec.convert(document, Question)
        if not question.tool_name:
            raise ValueError("`tool_name` is empty")
        return question
    except (ValueError, msgspec.ValidationError) as error:
        raise ProxyError(400, "invalid_request", f"the request does not fit /v1/evaluate: {error}") from None


def _as_claimed(
    question: Question, request: web.BaseRequest, principal: Principal, authenticator: Authenticator
) -> Principal:
    """An agent's own word on its name counts only where there are no keys at all."""
    if not (principal.secrets or principal.is_anonymous):
        name = question.agent_name or request.headers.get("X-Prismor-Agent-Name") or question.agent or ""
        if not are_names(name):
            raise ProxyError(400, "invalid_request", "the agent's name is too long or not printable")
        principal = replace(principal, caller=replace(principal.caller, agent=name))
    subject = question.subject or request.headers.get("X-Prismor-Subject", "")
    principal = (
        authenticator.acting_for(principal, subject, question.groups)
        if subject or question.groups
        else principal
    )
    authenticator.refuse_if_suspended(principal.caller)
    return principal


def _request_context(question: Question, principal: Principal, services: Services) -> RequestContext:
    workspace = usable_workspace(question.workspace or "")
    ctx = services.request_context(
        principal.caller, shared_by_tools(question.session_id or ""), workspace=workspace
    )
    if question.mode is Mode.OBSERVE and principal.may_observe and not services.policies.enrolled:
        ctx.mode = Mode.OBSERVE
    ctx.waited = MAX_WAIT_SECONDS - WAIT_SECONDS
    return ctx


async def _judge(session: Session, pending: PendingCall, size: int, services: Services) -> Ruling:
    ctx = session.ctx
    review = Pipeline(services, ctx).reviewer
    while True:
        try:
            [ruling] = await services.gate.judge(ctx, [pending], size=size, review=review)
            return ruling
        except NotRecalled as script:
            await session.recall_writes(script.name)
