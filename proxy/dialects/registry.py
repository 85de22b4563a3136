"""Every API that callgate speaks. The first is assumed for a route that vendors share."""

from proxy.dialects import chat, converse, messages, responses
from proxy.dialects.messages import bedrock, vertex

DIALECTS = (
    chat.DIALECT,
    responses.DIALECT,
    messages.DIALECT,
    converse.DIALECT,
    bedrock.DIALECT,
    vertex.DIALECT,
)
VENDORS = {dialect.vendor.name: dialect.vendor for dialect in DIALECTS}
