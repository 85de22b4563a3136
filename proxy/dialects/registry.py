"""Every API that callgate speaks. The first is assumed for a route that vendors share."""

from proxy.dialects import chat, converse, gemini, messages, ollama, responses
from proxy.dialects.messages import bedrock, vertex

DIALECTS = (
    chat.DIALECT,
    responses.DIALECT,
    messages.DIALECT,
    converse.DIALECT,
    bedrock.DIALECT,
    vertex.DIALECT,
    *gemini.DIALECTS,
    ollama.DIALECT,
)
VENDORS = {dialect.vendor.name: dialect.vendor for dialect in DIALECTS}
