"""Gemini's own API, as Google serves it in three places: the Gemini API, Vertex AI and Code Assist.

`reply` reads the chunks, and `candidate` adds up one candidate's parts.
"""

from proxy.dialects.dialect import Dialect, Endpoint, RouteKind, Vendor
from proxy.dialects.gemini.errors import error_body
from proxy.dialects.gemini.reply import GeminiReply
from proxy.dialects.gemini.request import MODEL, GeminiRequest
from proxy.dialects.gemini.stored_ids import referenced_in, scan_reply
from proxy.dialects.google_cloud import VERTEX

GEMINI = Vendor(
    name="gemini",
    base_url="https://generativelanguage.googleapis.com",
    key_header="x-goog-api-key",
    key_pattern=VERTEX.key_pattern,
    claim_pattern=VERTEX.claim_pattern,
    version_path="/v1",
    client_header="x-goog-api-key",
)
CODE_ASSIST = Vendor(
    name="code_assist",
    base_url="https://cloudcode-pa.googleapis.com",
    key_header="Authorization",
    key_pattern=r"ya29\.",
    claim_pattern=VERTEX.claim_pattern,
)
_GENERATE = ":(generateContent|streamGenerateContent)"
_NO_TURN = r":(embedContent|batchEmbedContents|computeTokens)"
_MEDIA = r"models/(imagen|veo|[\w-]*embedding)[^/:]*:(predict|predictLongRunning|fetchPredictOperation)"
_BETA = r"v1(alpha|beta)/"
_PROJECT = r"(.*/)?projects/[^/]+/locations/[^/]+/"
_ON_VERTEX = rf"((.*/)?publishers/[^/]+/models|{_PROJECT}(endpoints|models))/[^/]+"
_ON_GEMINI = r"(.*/)?(models|tunedModels)/[^/]+"
_CODE_ASSIST_SIDE = (
    "loadCodeAssist|onboardUser|retrieveUserQuota|listExperiments|fetchAdminControls|recordCodeAssistMetrics"
    "|[gs]etCodeAssistGlobalUserSetting"
)


def _dialect(name: str, vendor: Vendor, model: str, *side_routes: Endpoint) -> Dialect:
    return Dialect(
        name=name,
        vendor=vendor,
        endpoints=(
            Endpoint("POST", model + _GENERATE, RouteKind.JUDGED),
            Endpoint("POST", f"{model}:countTokens", RouteKind.HISTORY),
            Endpoint("POST", model + _NO_TURN, RouteKind.PASSED),
            *side_routes,
        ),
        request=GeminiRequest,
        reply=GeminiReply,
        error_body=error_body,
        model_pattern=MODEL,
        referenced_ids=referenced_in,
        created_ids=scan_reply,
    )


DIALECTS = (
    _dialect(
        "vertex_gemini",
        VERTEX,
        _ON_VERTEX,
        Endpoint("POST", f"{_PROJECT}cachedContents", RouteKind.HISTORY),
        Endpoint("GET|PATCH|DELETE", f"{_PROJECT}cachedContents(/[^/]+)?", RouteKind.PASSED),
        Endpoint("POST", f"(.*/)?publishers/google/{_MEDIA}", RouteKind.PASSED),
    ),
    _dialect(
        "gemini",
        GEMINI,
        _ON_GEMINI,
        Endpoint("POST", f"({_BETA})?cachedContents", RouteKind.HISTORY),
        Endpoint("GET|PATCH|DELETE", f"({_BETA})?cachedContents(/[^/]+)?", RouteKind.PASSED),
        Endpoint("POST", _BETA + _MEDIA, RouteKind.PASSED),
        Endpoint("GET", rf"{_BETA}models(/[^/:]+)?", RouteKind.PASSED),
        Endpoint(".*", rf"(upload/v1/|(upload/)?{_BETA})(files|fileSearchStores)([/:].*)?", RouteKind.PASSED),
    ),
    _dialect(
        "code_assist",
        CODE_ASSIST,
        "(.*/)?v1internal",
        Endpoint("GET|POST", f"v1internal(:({_CODE_ASSIST_SIDE})|/operations/.+)", RouteKind.PASSED),
    ),
)
