"""Messages on Vertex AI. The path has the model, and all else is the same."""

import re

from proxy.dialects.created_ids import scan_reply
from proxy.dialects.dialect import Dialect, Endpoint, RouteKind
from proxy.dialects.google_cloud import VERTEX
from proxy.dialects.messages.errors import error_body
from proxy.dialects.messages.reply import MessagesReply
from proxy.dialects.messages.request import MessagesRequest
from proxy.dialects.referenced_ids import referenced_in

_MODELS = r"(.*/)?projects/[^/]+/locations/[^/]+/publishers/anthropic/models/"
_MODEL = r"publishers/anthropic/models/(?!count-tokens:)([^/]+):\w+$"


class VertexRequest(MessagesRequest):
    def read_outline(self) -> None:
        super().read_outline()
        if found := re.search(_MODEL, self.path):
            self.model = found[1]


DIALECT = Dialect(
    name="vertex",
    vendor=VERTEX,
    endpoints=(
        Endpoint("POST", _MODELS + "count-tokens:rawPredict", RouteKind.HISTORY),
        Endpoint("POST", _MODELS + "[^/]+:(rawPredict|streamRawPredict)", RouteKind.JUDGED),
    ),
    request=VertexRequest,
    reply=MessagesReply,
    error_body=error_body,
    model_pattern=_MODEL,
    referenced_ids=referenced_in,
    created_ids=scan_reply,
)
