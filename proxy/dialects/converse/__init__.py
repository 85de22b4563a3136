"""Amazon Bedrock's Converse. `reply` reads the events, and `blocks` adds up one content block."""

from proxy.dialects import aws
from proxy.dialects.converse.reply import ConverseReply
from proxy.dialects.converse.request import ConverseRequest
from proxy.dialects.dialect import Dialect, Endpoint, RouteKind

DIALECT = Dialect(
    name="converse",
    vendor=aws.BEDROCK,
    endpoints=(
        Endpoint("POST", aws.MODEL_ROUTE + "converse(-stream)?", RouteKind.JUDGED),
        Endpoint(
            "POST", aws.MODEL_ROUTE + "count-tokens", RouteKind.HISTORY, lambda _, body: b'"converse"' in body
        ),
    ),
    request=ConverseRequest,
    reply=ConverseReply,
    error_body=aws.error_body,
    model_pattern=aws.MODEL,
    referenced_ids=aws.objects_in_s3,
    created_ids=lambda _: None,
)
