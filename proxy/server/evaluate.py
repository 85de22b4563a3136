"""POST /v1/evaluate: judges one call for a guard inside an agent's process, with the same engine and log."""

from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from policy.types import Call, Json, Mode, Verdict
from proxy.common import slow_work
from proxy.common.errors import ProxyError
from proxy.common.jsontext import DuplicateKeyObject, dumps, loads_flagging_duplicates, parsed_size
from proxy.common.memory import HOLDING
from proxy.dialects.chat.request import ChatRequest
from proxy.dialects.turn import PendingCall, read_arguments
from proxy.exchange.services import Services
from proxy.identity.authenticator import Authenticator
from proxy.identity.principal import Principal, are_names
from proxy.judging.context import RequestContext
from proxy.judging.workspace import usable_workspace
from proxy.ledger.encrypted import EncryptedStore
from proxy.ledger.sessions import Session, shared_by_tools
from proxy.ledger.transcript import Shown
from proxy.processors.pipeline import Pipeline
from proxy.store.approvals import MAX_WAIT_SECONDS

MAX_BYTES = 16 << 20  # The same limit as on the calls of one model turn.
MAX_COMPLETED = 1000
WAIT_SECONDS = 8  # For an approval. In-process guards time out after 10 s.


class EvaluateRequest(Struct):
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
    # What they returned, by decision id.
    results: Annotated[dict[str, Any], Meta(max_length=MAX_COMPLETED)] = {}
    # The conversation so far and the offered tools, as Chat Completions has them. Provenance needs the first.
    messages: list[Json] | None = None
    tools: list[Json] = []


async def evaluate(
    request: web.BaseRequest, principal: Principal, authenticator: Authenticator, services: Services
) -> web.Response:
    if request.method != "POST":
        raise ProxyError(405, "method_not_allowed", "/v1/evaluate takes POST")
    body = await services.bodies.read(request, MAX_BYTES)
    query = await slow_work.run_if_large(body, _parse, body)
    HOLDING.get().reserve("parsed", parsed_size(body))
    ctx = _request_context(query, _claimed_principal(query, request, principal, authenticator), services)
    sent = query.arguments
    arguments, fault = read_arguments(sent if sent is None or isinstance(sent, dict) else {"input": sent})
    pending = PendingCall("", Call(query.tool_name, arguments), {}, fault)
    session = Session(EncryptedStore(services.store, ctx.caller), ctx)
    await session.recall_labels(query.session_id or "", query.completed)
    await session.recall_checks(query.completed, query.results)
    ctx.policy_context = replace(ctx.policy_context, transcript=_transcript(query))
    review = Pipeline(services, ctx).reviewer
    [ruling] = await services.gate.judge(ctx, [pending], size=len(body), review=review)
    decision, record = ruling.decision, ruling.record
    if pending.error is None:
        await session.keep(pending, record.id)
    result = {
        "allow": pending.error is None,
        "verdict": decision.verdict,
        "reason": pending.error or ("" if decision.verdict is Verdict.ALLOW else decision.reason),
        "rule_id": decision.rule or None,
        "decision_id": record.id,
        "mode": ctx.mode,
        "subject": record.subject or None,
    }
    return web.Response(body=dumps(result), content_type="application/json")


def _parse(body: bytes) -> EvaluateRequest:
    try:
        document = loads_flagging_duplicates(body.decode("utf-8-sig"))
        if isinstance(document, DuplicateKeyObject):
            raise ValueError("it names a key twice")
        query = msgspec.convert(document, EvaluateRequest)
        if not query.tool_name:
            raise ValueError("`tool_name` is empty")
        return query
    except (ValueError, msgspec.ValidationError) as error:
        raise ProxyError(400, "invalid_request", f"the request does not fit /v1/evaluate: {error}") from None


def _claimed_principal(
    query: EvaluateRequest, request: web.BaseRequest, principal: Principal, authenticator: Authenticator
) -> Principal:
    """Adds the subject that the request names. Its agent name is trusted only on a proxy without keys."""
    if not (principal.secrets or principal.is_anonymous):
        name = query.agent_name or request.headers.get("X-Prismor-Agent-Name") or query.agent or ""
        if not are_names(name):
            raise ProxyError(400, "invalid_request", "the agent's name is too long or not printable")
        principal = replace(principal, caller=replace(principal.caller, agent=name))
    subject = query.subject or request.headers.get("X-Prismor-Subject", "")
    if subject or query.groups:
        principal = authenticator.acting_for(principal, subject, query.groups)
    authenticator.refuse_if_suspended(principal.caller)
    return principal


def _request_context(query: EvaluateRequest, principal: Principal, services: Services) -> RequestContext:
    workspace = usable_workspace(query.workspace or "")
    session = shared_by_tools(query.session_id or "")
    ctx = services.request_context(principal.caller, session, workspace=workspace)
    if query.mode is Mode.OBSERVE and principal.may_observe and not services.policies.enrolled:
        ctx.mode = Mode.OBSERVE
    ctx.waited = MAX_WAIT_SECONDS - WAIT_SECONDS  # Leaves WAIT_SECONDS of the gate's budget.
    return ctx


def _transcript(query: EvaluateRequest) -> Shown | None:
    if query.messages is None:
        return None
    request = ChatRequest(dumps({"messages": query.messages, "tools": query.tools}))
    return Shown(request)
