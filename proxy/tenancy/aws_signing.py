"""Signs a round for AWS. A signature covers the host and the body, so the agent's own cannot always go on.

`AgentSigner` signs as the agent did, and never as someone else. `LentSigner` signs as the proxy.
"""

import logging
import re
from base64 import b32decode
from datetime import datetime
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import hdrs
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from proxy.common.errors import ProxyError
from proxy.common.sigv4 import REGION, Signature
from proxy.tenancy.aws_credentials import AwsCredentials

if TYPE_CHECKING:
    from botocore.credentials import ReadOnlyCredentials

MAX_SKEW_SECONDS = 15 * 60  # Between a signature's date and its arrival.
SIGNATURE_HEADERS = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token", "X-Amz-Content-Sha256")
_AWS_HOST = re.compile(
    rf"(?:^|\.)(bedrock-mantle|aws-external-anthropic|bedrock)(?:-runtime)?(?:-fips)?\.({REGION})"
    r"(?:\.vpce)?\.(?:amazonaws\.com|api\.aws)$"
)
_COVERED = re.compile(r"(?i)host$|content-type$|x-amz-|x-amzn-bedrock-")
_SESSION_KEY = re.compile(r"ASIA([Q-Z2-7][A-Z2-7]{15})")

logger = logging.getLogger("callgate")


class SignedRequest(NamedTuple):
    """As the agent sent it."""

    method: str
    target: str
    headers: MultiMapping[str]
    body: bytes
    signature: Signature
    arrived: float


class OwnIdentities:
    """The AWS identities that this process has too, and so can sign as."""

    def __init__(self, *, is_private: bool) -> None:
        self._is_private = is_private
        self._credentials = AwsCredentials()
        self._sessions: set[str] = set()  # The key ids of an agent's sessions, for which ours stands in.
        self._has_warned = False

    async def like(self, key_id: str, *, is_own_agent: bool) -> "ReadOnlyCredentials":
        """`is_own_agent` if the caller is known to be the one that `callgate run` started."""
        credentials = self._credentials
        if not (is_own_agent and key_id in self._sessions) and (same := await credentials.with_id(key_id)):
            return same
        ours = await credentials.current() if is_own_agent else None
        if ours and credentials.starts_sessions and _is_same_account(key_id, ours.access_key or ""):
            self._sessions.add(key_id)
            return ours
        if not self._is_private:
            why = (
                "Have it send a Bedrock API key, or an agent key for which `provider_keys` lends credentials"
            )
        else:
            why = "Export that key or its AWS_PROFILE before `callgate run`, or use a Bedrock API key"
            why += f" (its search for credentials ended so: {credentials.problem})" * bool(
                credentials.problem
            )
        message = (
            "to answer a denied call, callgate has to sign a request as the agent does, but it lacks the "
            f"agent's AWS key (ending {key_id[-4:]}) and will not act as another identity. {why}"
        )
        raise ProxyError(403, "aws_identity", message)

    def warn_of_session(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                'requests were signed with a new session of the AWS profile "%s". It is in the same account '
                "as the agent's session, whose role callgate cannot see",
                self._credentials.name,
            )


class AgentSigner:
    secret = ""

    def __init__(self, identities: OwnIdentities, sent: SignedRequest, *, is_own_agent: bool) -> None:
        self._identities, self._sent, self._is_own_agent = identities, sent, is_own_agent
        self._sent_hash = ""  # Of the agent's body, once its signature has been verified.

    async def credentials(self) -> "ReadOnlyCredentials":
        return await self._identities.like(self._sent.signature.key_id, is_own_agent=self._is_own_agent)

    async def sign(self, method: str, url: URL, headers: CIMultiDict[str], body: bytes) -> CIMultiDict[str]:
        sent = self._sent
        is_same_body = body == sent.body
        if is_same_body and self._still_covers(url, headers):
            return headers
        credentials = await self.credentials()
        if credentials.access_key != sent.signature.key_id:
            self._identities.warn_of_session()
        elif not self._sent_hash:
            self._sent_hash = self._verify(credentials)
        body_hash = (is_same_body and self._sent_hash) or sha256(body).hexdigest()
        scope = _scope_of(url) or (sent.signature.service, sent.signature.region)
        return _signed(credentials, scope, method, url, headers, body_hash)

    def _still_covers(self, url: URL, headers: CIMultiDict[str]) -> bool:
        sent = self._sent
        if url.raw_path_qs != sent.target or url.host_port_subcomponent != sent.headers.get(hdrs.HOST):
            return False
        names = set(sent.signature.header_names.split(";")) - {"host", "content-length"}
        return all(headers.getall(name, ()) == sent.headers.getall(name, ()) for name in names)

    def _verify(self, credentials: "ReadOnlyCredentials") -> str:
        """A key's id is no secret. Only the signature shows that the caller has what we would sign with."""
        from proxy.tenancy.aws_sigv4 import Signing

        sent, signature = self._sent, self._sent.signature
        date = sent.headers.get("X-Amz-Date", "")
        if abs(_seconds(date) - sent.arrived) > MAX_SKEW_SECONDS:
            message = f"the request's X-Amz-Date is not within {MAX_SKEW_SECONDS // 60} minutes of now"
            raise ProxyError(403, "aws_signature", message)
        body_hash = sha256(sent.body).hexdigest()
        names = dict.fromkeys(signature.header_names.split(";"))
        headers = [(name, value) for name in names for value in sent.headers.getall(name, ())]
        line = sent.method, URL(f"http://host{sent.target}", encoded=True)
        signing = Signing(credentials, (signature.service, signature.region), line, headers, body_hash)
        if not ("host" in names and signing.gives(signature.digest, date)):
            raise ProxyError(403, "aws_signature", "the request's AWS signature is wrong, so it was not sent")
        return body_hash


class LentSigner:
    secret = ""  # AWS quotes a session's token in some errors.

    def __init__(self, credentials: AwsCredentials, region: str) -> None:
        """`region` is the one that the agent signed for, if it did."""
        self._credentials, self._region = credentials, region

    async def credentials(self) -> "ReadOnlyCredentials":
        if current := await self._credentials.current():
            return current
        logger.error("the AWS credentials in provider_keys cannot be had: %s", self._credentials.problem)
        raise ProxyError(503, "aws_credentials", "this proxy has no AWS credentials now. See its output")

    async def sign(self, method: str, url: URL, headers: CIMultiDict[str], body: bytes) -> CIMultiDict[str]:
        credentials = await self.credentials()
        scope = _scope_of(url) or ("bedrock", self._credentials.region or self._region)
        if not scope[1]:
            message = "the upstream's host names no AWS region. Set AWS_DEFAULT_REGION for the proxy"
            raise ProxyError(500, "aws_region", message, retry=False)
        self.secret = credentials.token or credentials.access_key or ""
        return _signed(credentials, scope, method, url, headers, sha256(body).hexdigest())


def _scope_of(url: URL) -> tuple[str, str] | None:
    """The service and region, if the host is AWS's own."""
    return (found[1], found[2]) if (found := _AWS_HOST.search(url.raw_host or "")) else None


def _signed(
    credentials: "ReadOnlyCredentials",
    scope: tuple[str, str],
    method: str,
    url: URL,
    headers: CIMultiDict[str],
    body_hash: str,
) -> CIMultiDict[str]:
    from proxy.tenancy.aws_sigv4 import Signing

    headers = headers.copy()
    for name in SIGNATURE_HEADERS:
        headers.popall(name, None)
    headers[hdrs.HOST] = url.host_port_subcomponent or ""
    covered = [(name, headers.pop(name)) for name in list(headers) if _COVERED.match(name)]
    headers.extend(Signing(credentials, scope, (method, url), covered, body_hash).signed())
    return headers


def _seconds(date: str) -> float:
    try:
        return datetime.fromisoformat(date).timestamp()
    except (ValueError, OverflowError):
        return 0


def _is_same_account(*key_ids: str) -> bool:
    """A session's key id holds the number of its account, in the 40 bits after the first."""
    keys = [_SESSION_KEY.fullmatch(key_id) for key_id in key_ids]
    accounts = {key and int.from_bytes(b32decode(key[1])[:6]) >> 7 for key in keys}
    return len(accounts) == 1 and None not in accounts
