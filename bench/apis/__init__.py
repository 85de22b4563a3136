"""The APIs, written apart from callgate's dialects so that they can check them."""

from bench.apis.base import MODEL, Api, Heard
from bench.apis.chat import Chat
from bench.apis.clouds import Bedrock, Converse, Vertex
from bench.apis.gemini import Gemini
from bench.apis.messages import Messages
from bench.apis.ollama import Ollama
from bench.apis.responses import Responses

__all__ = ["APIS", "CHAT", "MODEL", "Api", "Heard"]

CHAT = Chat()
APIS: tuple[Api, ...] = (CHAT, Responses(), Messages(), Gemini(), Ollama(), Converse(), Bedrock(), Vertex())
