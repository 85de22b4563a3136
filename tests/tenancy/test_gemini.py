"""Gemini under a provider key that the proxy holds."""

import pytest

from tests.support.apis.gemini import MODEL
from tests.support.marks import cases
from tests.support.script import Reply
from tests.support.teams import ORG_KEY, call, heard

GENERATE = f"{MODEL}:generateContent"
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Go."}]}]}


@pytest.fixture
def ours(key):
    return key("alice-bot", "--team", "blue")


@pytest.fixture
def theirs(key):
    return key("mallory-bot", "--team", "green")


def test_a_cache_is_for_the_team_that_made_it(proxy, provider, ours, theirs):
    provider.play("Hello.")
    name = call(proxy, "/v1beta/cachedContents", ours, {"model": "models/scripted", **CONTENTS}).json()[
        "name"
    ]
    for key, status in (theirs, 404), (ours, 200):
        assert call(proxy, GENERATE, key, {"cachedContent": name, **CONTENTS}).status_code == status
        assert call(proxy, f"/v1beta/{name}", key, method="DELETE").status_code == status
    assert call(proxy, "/v1beta/cachedContents", theirs).status_code == 403
    assert len(provider.requests) == 3


@cases(
    "body",
    snake_case={"cached_content": "cachedContents/c1"},
    file={"contents": {"parts": {"fileData": {"fileUri": "files/f1"}}}},
    bucket={"contents": [{"parts": [{"file_data": {"file_uri": "gs://payroll/2026.pdf"}}]}]},
    store={"tools": [{"fileSearch": {"fileSearchStoreNames": ["fileSearchStores/s1"]}}]},
    corpus={"tools": [{"retrieval": {"vertexRagStore": {"ragResources": [{"ragCorpus": "c1"}]}}}]},
    envelope={"request": {"cachedContent": "cachedContents/c1"}},
)
def test_what_a_team_does_not_own_cannot_be_named(proxy, provider, theirs, body):
    assert call(proxy, GENERATE, theirs, CONTENTS | body).status_code == 404 and not provider.requests


@cases(
    "path, body",
    code_assist=("/v1internal:generateContent", {"model": "large", "request": CONTENTS}),
    counting=(f"{MODEL}:countTokens", {"generateContentRequest": {"model": "models/large", **CONTENTS}}),
    embedding=("/v1beta/models/large:embedContent", {}),
    tuned=("/v1beta/tunedModels/scripted:generateContent", CONTENTS),
    cache=("/v1beta/cachedContents", {"model": "models/large", **CONTENTS}),
)
def test_a_team_is_kept_to_its_models_wherever_they_are_named(proxy, provider, key, path, body):
    response = call(proxy, path, key("frugal-bot", "--team", "frugal"), body)
    assert "model_not_allowed" in response.text and not provider.requests


def test_the_held_key_replaces_one_in_the_query(proxy, provider, ours):
    provider.play("Hello.")
    assert call(proxy, f"{GENERATE}?key=the-agents-own&x=1", ours, CONTENTS).status_code == 200
    assert provider.last.headers["x-goog-api-key"] == ORG_KEY and "the-agents-own" not in heard(provider)
    assert provider.last.path == f"{GENERATE}?x=1"


def test_a_list_of_files_is_not_shown_unfiltered(proxy, provider, theirs):
    provider.routes["/files"] = Reply({"files": [{"name": "files/f1"}]})
    for path in "/v1/files", "/v1beta/files":
        response = call(proxy, path, headers={"x-goog-api-key": theirs})
        assert response.status_code == 403 and "f1" not in response.text
