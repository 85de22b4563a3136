"""What passes between a proxy and its console."""

from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

from policy.types import Mode
from proxy.store.approvals import ApprovalResult
from proxy.store.controls import Controls

BUNDLE_PATH, REPORTS_PATH, ANSWERS_PATH = "/fleet/v1/bundle", "/fleet/v1/reports", "/fleet/v1/answers"
HOLD_SECONDS = 20  # A poll waits this long for a change. Load balancers end silent requests after 30 or 60.
MAX_BUNDLE_BYTES = 32 << 20  # Three policy texts at their limit.
MAX_REPORT_BYTES = 8 << 20  # The log keeps at most about 2 MiB of one record.
MAX_REPORT_RECORDS = 500
MAX_NAME = 256
MAX_PROBLEM = 1000
# Not "admin", which `audit verify` trusts.
REPORTED_KINDS = ("call", "hosted", "unjudged", "processor", "spend", "outcome")

Name = Annotated[str, Meta(max_length=MAX_NAME)]
Count = Annotated[int, Meta(ge=0, le=2**62)]


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:32]


class Bundle(
    Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag="bundle 1"
):
    """Policy and controls for one proxy. An unknown field may be a restriction, so it is an error."""

    serial: Count  # Only ever grows.
    policy: str | None = None  # None leaves the one in force.
    mode: Mode = Mode.ENFORCE
    # The rest comes only from a console.
    audience: str = ""  # The digest of the agent key that asked.
    nonce: str = ""  # Echoes `Poll.nonce`.
    tag: str = ""  # Changes with the content.
    agent: str = ""
    team: str = ""
    team_policy: str | None = None
    team_read_under: str | None = None  # An earlier `policy`, if the team's text does not fit this one.
    controls: Controls = Controls()
    suspension: str = ""  # Why every request is refused.
    suspended_subjects: frozenset[str] = frozenset()  # Digests.
    key_fault: str = ""  # "revoked" or "expired". Such a key gets no policy.


class Poll(Struct, kw_only=True, frozen=True):
    """Asks for a bundle whose tag differs from `tag`, and reports the proxy's status."""

    nonce: Name
    serial: Count = 0
    tag: Name = ""
    instance: Name = ""  # Empty for a check by `doctor`, which is no proxy.
    host: Name = ""
    version: Name = ""
    revision: Name = ""
    problem: Annotated[str, Meta(max_length=MAX_PROBLEM)] = ""
    backlog: Count = 0


class Question(Struct, frozen=True):
    """Asks the console to spend an approval of `call`, or else to return the refusal of `decision`."""

    nonce: Name
    call: Name
    decision: Name = ""


class Reply(Struct, frozen=True, tag="answer 1"):
    audience: str
    question: Question
    answer: ApprovalResult | None
    tag: str = ""  # With an approval: the `Bundle.tag` under which the call is judged again.
