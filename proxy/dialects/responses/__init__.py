"""OpenAI Responses, whose history the provider may hold.

`reply` reads the events. `blocks` is one output item while it streams, and `items` knows each type of item.
"""

from proxy.dialects.created_ids import scan_stored_reply
from proxy.dialects.dialect import Dialect, Endpoint, RouteKind
from proxy.dialects.openai_shared import OPENAI, error_body
from proxy.dialects.referenced_ids import referenced_in
from proxy.dialects.responses.reply import ResponsesReply
from proxy.dialects.responses.request import ResponsesRequest

_ID = r"[^/:]+"

DIALECT = Dialect(
    name="responses",
    vendor=OPENAI,
    endpoints=(
        Endpoint("POST", r"(.*/(v1|codex)/)?responses", RouteKind.JUDGED),
        Endpoint("POST", r"responses/input_tokens", RouteKind.HISTORY),
        Endpoint("POST", r"responses/compact", RouteKind.COMPACTION),
        Endpoint("GET|DELETE", rf"responses/{_ID}", RouteKind.STORED),
        Endpoint("GET", rf"responses/{_ID}/input_items", RouteKind.STORED),
        Endpoint("POST", rf"responses/{_ID}/cancel", RouteKind.STORED),
        Endpoint("GET|POST|DELETE", rf"conversations/{_ID}/items(/{_ID})?", RouteKind.STORED),
        Endpoint("POST", rf"conversations(/{_ID})?", RouteKind.CONVERSATION),
        Endpoint("GET|DELETE", rf"conversations(/{_ID})?", RouteKind.PASSED),
        Endpoint("POST", r"(.*/)?alpha/search", RouteKind.PASSED),  # Codex's web search takes messages.
    ),
    request=ResponsesRequest,
    reply=ResponsesReply,
    error_body=error_body,
    referenced_ids=referenced_in,
    created_ids=scan_stored_reply,
)
