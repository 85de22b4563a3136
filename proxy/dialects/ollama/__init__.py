"""Ollama's own chat API. Its OpenAI-compatible routes belong to the other dialects."""

from proxy.dialects.dialect import Dialect, Endpoint, RouteKind, Vendor
from proxy.dialects.ollama.reply import OllamaReply, error_body
from proxy.dialects.ollama.request import OllamaRequest
from proxy.dialects.referenced_ids import referenced_in

OLLAMA = Vendor(
    name="ollama",
    base_url="https://ollama.com",
    key_header="Authorization",
    key_pattern=r"[0-9a-f]{32}\.[\w-]{24}$",
    claim_pattern=rb"(?!)",  # It issues no tokens.
)
DIALECT = Dialect(
    name="ollama",
    vendor=OLLAMA,
    endpoints=(
        Endpoint("POST", r"(.*/)?api/chat", RouteKind.JUDGED),
        Endpoint("GET|HEAD", r"api/(tags|version|ps)", RouteKind.PASSED),
        Endpoint("POST", r"api/(show|embed|embeddings|pull)", RouteKind.PASSED),
        Endpoint(".*", r"api/generate", RouteKind.UNJUDGED),
    ),
    request=OllamaRequest,
    reply=OllamaReply,
    error_body=error_body,
    referenced_ids=referenced_in,
    created_ids=lambda referenced: None,
)
