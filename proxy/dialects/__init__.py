"""One dialect per API: bytes to neutral turns and back, history, and error shapes. No I/O."""

from collections.abc import Callable
from typing import NamedTuple

from policy.types import Json
from proxy.common.errors import ProxyError
from proxy.dialects import openai_shared
from proxy.dialects.chat.reply import ChatReply
from proxy.dialects.chat.request import ChatRequest
from proxy.dialects.messages import errors as anthropic_errors
from proxy.dialects.messages.reply import MessagesReply
from proxy.dialects.messages.request import MessagesRequest
from proxy.dialects.reply import Reply
from proxy.dialects.request import Request
from proxy.dialects.responses.reply import ResponsesReply
from proxy.dialects.responses.request import ResponsesRequest


class Dialect(NamedTuple):
    request: Callable[[bytes], Request]
    reply: type[Reply]
    error_body: Callable[[ProxyError], Json]


CHAT = Dialect(ChatRequest, ChatReply, openai_shared.error_body)
RESPONSES = Dialect(ResponsesRequest, ResponsesReply, openai_shared.error_body)
MESSAGES = Dialect(MessagesRequest, MessagesReply, anthropic_errors.error_body)
