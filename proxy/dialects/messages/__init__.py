"""Anthropic Messages. `reply` reads the events, and `blocks` adds up one content block.

`bedrock` and `vertex` are the same API in those clouds' envelopes. Foundry and Mantle need none.
"""

from proxy.dialects.created_ids import scan_reply
from proxy.dialects.dialect import Dialect, Endpoint, RouteKind, Vendor
from proxy.dialects.messages.errors import error_body
from proxy.dialects.messages.reply import MessagesReply
from proxy.dialects.messages.request import MessagesRequest
from proxy.dialects.referenced_ids import referenced_in

ANTHROPIC = Vendor(
    name="anthropic",
    base_url="https://api.anthropic.com",
    key_header="x-api-key",
    key_pattern="sk-ant-",
    claim_pattern=rb'"iss" *: *"https://([\w-]+\.)*(anthropic|claude)\.com/?"',
    version_path="/v1",
    client_header="anthropic-version",
)
DIALECT = Dialect(
    name="anthropic",
    vendor=ANTHROPIC,
    endpoints=(
        Endpoint("POST", r"(.*/v1/)?messages", RouteKind.JUDGED),
        Endpoint("POST", r"(.*/v1/)?messages/count_tokens", RouteKind.HISTORY),
        Endpoint("POST", r"oauth/token", RouteKind.LOGIN),
        Endpoint(".*", r"messages(/.*)?", RouteKind.UNJUDGED),
    ),
    request=MessagesRequest,
    reply=MessagesReply,
    error_body=error_body,
    referenced_ids=referenced_in,
    created_ids=scan_reply,
)
