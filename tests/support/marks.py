"""Marks that narrow a test, which otherwise runs for each API, streamed and whole."""

import pytest

from tests.support.apis import APIS

streamed = pytest.mark.parametrize("stream", [True], ids=["streamed"])
whole = pytest.mark.parametrize("stream", [False], ids=["whole"])
also_on_replicas = pytest.mark.parametrize("layout", ["single", "replicas"])


MESSAGES = ("anthropic", "bedrock", "vertex")  # One API, in three envelopes.
AWS = ("converse", "bedrock")


def on_clouds(table):
    """A table by API, with the row of Messages repeated for its envelopes."""
    return table | dict.fromkeys(MESSAGES, table["anthropic"])


def only(*apis):
    return pytest.mark.parametrize("api", apis)


def without(*apis):
    return only(*(api for api in APIS if api not in apis))


def cases(names, **rows):
    """Parametrizes by named rows."""
    return pytest.mark.parametrize(names, rows.values(), ids=rows.keys())
