"""The APIs that the tests speak, one to a file. `base.py` says what such a file holds.

An agent that is listed here is in the `api` fixture, and the scripted provider answers its API.
"""

from tests.support.apis.anthropic import AnthropicAgent
from tests.support.apis.anthropic_clouds import BedrockAgent, VertexAgent
from tests.support.apis.chat import ChatAgent
from tests.support.apis.converse import ConverseAgent
from tests.support.apis.gemini import GeminiAgent
from tests.support.apis.ollama import OllamaAgent
from tests.support.apis.responses import ResponsesAgent

_CLOUDS = ConverseAgent, BedrockAgent, VertexAgent
AGENTS = {a.api: a for a in (ChatAgent, ResponsesAgent, AnthropicAgent, GeminiAgent, OllamaAgent, *_CLOUDS)}
APIS = tuple(AGENTS)
PATHS = {api: agent.path for api, agent in AGENTS.items()}
