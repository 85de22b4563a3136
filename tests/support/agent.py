"""The agents on the official SDKs, and what they raise. Importing this loads every SDK."""

from tests.support.apis import AGENTS, APIS, PATHS
from tests.support.apis.base import StreamFailed

__all__ = ["AGENTS", "APIS", "API_ERRORS", "PATHS"]

API_ERRORS = (StreamFailed, *{agent.sdk_error() for agent in AGENTS.values()})
