"""OpenAI Chat Completions, and the many servers that imitate it.

`reply` reads the chunks. `choice` adds up one choice's message, and `calls` its call fragments.
"""

from proxy.dialects.chat.reply import ChatReply
from proxy.dialects.chat.request import ChatRequest
from proxy.dialects.created_ids import scan_reply
from proxy.dialects.dialect import Dialect, Endpoint, RouteKind
from proxy.dialects.openai_shared import OPENAI, error_body
from proxy.dialects.referenced_ids import referenced_in

DIALECT = Dialect(
    name="chat",
    vendor=OPENAI,
    endpoints=(Endpoint("POST", r"(.*/)?chat/completions", RouteKind.JUDGED),),
    request=ChatRequest,
    reply=ChatReply,
    error_body=error_body,
    referenced_ids=referenced_in,
    created_ids=scan_reply,
)
