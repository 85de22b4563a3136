"""Under a provider key that the proxy holds, what one team stores is out of every other's reach."""

import json
from urllib.parse import parse_qsl, urlsplit

import anthropic
import openai
import pytest

from tests.support.marks import cases, only, streamed
from tests.support.program import DENIED
from tests.support.script import Call, Native, Reply, Turn, random_id, shell
from tests.support.teams import CONFIG, ENVIRONMENT, call, mint

COLLECTIONS = ("files", "vector_stores", "containers", "skills", "uploads", "videos", "fine_tuning/jobs")


@pytest.fixture
def ours(key):
    return key("alice-bot", "--team", "blue")


@pytest.fixture
def theirs(key):
    return key("mallory-bot", "--team", "green")


@pytest.fixture(autouse=True)
def shelves(provider):
    """Gives the provider collections that page as the real ones do."""
    shelves, stored = {name: [] for name in COLLECTIONS}, provider.apis["responses"].other_route

    def route(request, path):
        if (shelf := shelves.get(path.removeprefix("/v1/"))) is None:
            return stored(request, path)
        if request.method == "POST":
            shelf.append(random_id("skill_" if "skill" in path else "file-"))
            return {"id": shelf[-1]}
        query = dict(parse_qsl(urlsplit(request.path).query))
        after = query.get("after") or query.get("after_id") or query.get("page")
        rest = shelf[shelf.index(after) + 1 :] if after else shelf
        page, more = rest[:2], len(rest) > 2
        ends = {"first_id": page[0], "last_id": page[-1]} if page else {}
        token = {"next_page": page[-1] if more else None} if "anthropic-version" in request.headers else {}
        return {"data": [{"id": name} for name in page], "has_more": more, **ends, **token}

    provider.apis["responses"].other_route = route
    return shelves


def make(proxy, key, collection="files"):
    return call(proxy, f"/v1/{collection}", key, files={"file": b"Ours."}, data={"model": "any"}).json()["id"]


def is_refused(provider, response):
    return response.status_code == 404 and "callgate" in response.text and not provider.requests


@pytest.mark.parametrize("collection", COLLECTIONS)
def test_what_a_team_made_is_for_that_team_alone(proxy, provider, key, ours, theirs, collection):
    path = f"/v1/{collection}/{make(proxy, ours, collection)}"
    for method, below in ("GET", ""), ("GET", "/content"), ("DELETE", ""), ("POST", "/cancel"):
        provider.requests.clear()
        assert is_refused(provider, call(proxy, path + below, theirs, method=method))
        assert call(proxy, path + below, key("colleague", "--team", "blue"), method=method).status_code == 200


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_each_team_pages_through_its_own_files(proxy, ours, theirs, sdk):
    made = [
        (key, make(proxy, key)) for key in [theirs] * 5 + [ours, theirs, ours, ours] + [theirs] * 5 + [ours]
    ]
    for key in ours, theirs:
        if sdk == "openai":
            files = openai.OpenAI(base_url=f"{proxy.origin}/v1", api_key=key).files
        else:
            files = anthropic.Anthropic(base_url=proxy.origin, api_key=key).beta.files
        assert [file.id for file in files.list()] == [name for owner, name in made if owner == key]
    assert not any(name in call(proxy, "/v1/files", ours).text for owner, name in made if owner == theirs)


def user(*content):
    return [{"role": "user", "content": list(content)}]


SOURCE = {"type": "document", "source": {"type": "file", "file_id": "ID"}}
INPUT_FILE = {"type": "input_file", "file_id": "ID"}


@cases(
    "path, body",
    chat=("chat/completions", {"messages": user({"type": "file", "file": {"file_id": "ID"}})}),
    chat_audio=("chat/completions", {"messages": [{"role": "assistant", "audio": {"id": "ID"}}]}),
    document=("messages", {"messages": user(SOURCE)}),
    in_a_result=("messages", {"messages": user({"type": "tool_result", "content": [SOURCE]})}),
    counting=("messages/count_tokens", {"messages": user({"type": "container_upload", "file_id": "ID"})}),
    container=("messages", {"container": "ID"}),
    skill=("messages", {"container": {"skills": [{"skill_id": "pdf"}, {"skill_id": "ID"}]}}),
    input_file=("responses", {"input": user(INPUT_FILE)}),
    output=("responses", {"input": [{"type": "function_call_output", "output": [INPUT_FILE]}]}),
    search=("responses", {"tools": [{"type": "file_search", "vector_store_ids": ["ID"]}]}),
    interpreter=("responses", {"tools": [{"container": {"type": "auto", "file_ids": ["ID"]}}]}),
    later_tool=("responses", {"input": [{"tools": [{"environment": {"container_id": "ID"}}]}]}),
    variable=("responses", {"prompt": {"variables": {"report": INPUT_FILE}}}),
    compact=("responses/compact", {"previous_response_id": "ID"}),
    new_conversation=("conversations", {"items": user(INPUT_FILE)}),
    new_vector_store=("vector_stores", {"file_ids": ["ID"]}),
    training=("fine_tuning/jobs", {"training_file": "ID"}),
    image=("images/edits", {"images": [{"file_id": "ID"}], "prompt": "Brighter."}),
    video=("videos/edits", {"video": {"id": "ID"}}),
    voice=("audio/speech", {"voice": {"id": "ID"}}),
    escaped=("responses", '{"input": [{"content": [{"file\\u005fid": "ID"}]}]}'),
    twice=("responses", '{"input": [{"content": [{"file_id": "ID", "file_id": null}]}]}'),
    chat_twice=(
        "chat/completions",
        '{"messages": [{"content": "Go.", "content": [{"file": {"file_id": "ID"}}]}]}',
    ),
    surrogate=("responses", '{"instructions": "\\ud83d", "input": [{"content": [{"file_id": "ID"}]}]}'),
)
def test_a_request_cannot_name_another_teams_resource(proxy, provider, ours, theirs, path, body):
    text = body if isinstance(body, str) else json.dumps(body)
    options = {
        "content": text.replace("ID", make(proxy, ours, "skills")),
        "headers": {"Content-Type": "application/json"},
    }
    provider.routes[path] = Reply({"error": {"message": "It arrived."}}, 418)
    provider.requests.clear()
    assert is_refused(provider, call(proxy, f"/v1/{path}", theirs, **options))
    assert call(proxy, f"/v1/{path}", ours, **options).status_code == 418


def test_a_form_cannot_name_one_either(proxy, provider, ours, theirs):
    file = make(proxy, ours)
    provider.requests.clear()
    for field in "input_reference[file_id]", "file_ids[]", "video":
        form = {"data": {field: file}, "files": {"other": b"x"}}
        assert is_refused(provider, call(proxy, "/v1/videos", theirs, **form))
    for kind in "multipart/form-data; boundary=x", "application/x-www-form-urlencoded":
        disguised = {"content": f'{{"a": "&file_id={file}&"}}', "headers": {"Content-Type": kind}}
        assert call(proxy, "/v1/videos", theirs, **disguised).status_code == 400


@only("responses")
@pytest.mark.parametrize("echo", ["items", "references", "previous", "conversation"])
def test_history_that_the_provider_holds_is_one_teams(connect, proxy, provider, ours, theirs, echo):
    provider.play(["First.", shell(DENIED)], shell("ls"), "Done.")
    agent = connect(proxy, key=ours, echo=echo)
    response = agent.run().body["id"]
    assert agent.ran == ["ls"] and agent.client.responses.retrieve(response).id == response
    paths = [f"/v1/responses/{response}", f"/v1/responses/{response}/input_items"]
    paths += [f"/v1/conversations/{agent.params['conversation']}/items"] if echo == "conversation" else []
    agent.key = theirs
    provider.requests.clear()
    assert is_refused(provider, agent.say("What was that?").post())
    assert all(is_refused(provider, call(proxy, path, theirs)) for path in paths)


@streamed
@only("responses")
@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_ownership_holds_in_every_mode_and_over_a_restart(connect, serve, provider, mode):
    proxy = serve(mode=mode, config=CONFIG | {"pass_routes": "/v1/batches*"}, env=ENVIRONMENT)
    ours, theirs = mint(proxy, "first"), mint(proxy, "second")
    provider.play("Hello.")
    response = connect(proxy, key=ours).run().body["id"]
    proxy.restart()
    assert [call(proxy, f"/v1/responses/{response}", key).status_code for key in (ours, theirs)] == [200, 404]
    provider.requests.clear()
    for path in "batches", "chat/completions", "usage", "assistants", "fine_tuning/checkpoints/x/permissions":
        assert call(proxy, f"/v1/{path}", ours).status_code == 403
    assert call(proxy, "/v1/models/ft:x", ours, method="DELETE").status_code == 403 and not provider.requests


@only("anthropic")
def test_a_file_that_the_providers_tool_made_is_the_teams_but_one_that_a_model_names_is_not(
    connect, proxy, provider, ours, theirs
):
    made, named = random_id("file_"), random_id("file_")
    outputs = [{"type": "code_execution_output", "file_id": made}]
    result = {
        "type": "code_execution_result",
        "stdout": "",
        "stderr": "",
        "return_code": 0,
        "content": outputs,
    }
    block = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": result}
    provider.play(Turn(Native(block), Call("drive", {"file_id": named})), "Done.")
    tools = [{"type": "code_execution_20250825", "name": "code_execution"}]
    assert connect(proxy, key=ours, tools=tools).run().text == "Done."
    reads = [
        call(proxy, f"/v1/files/{name}/content", key) for name in (made, named) for key in (ours, theirs)
    ]
    assert [read.status_code for read in reads] == [200, 404, 404, 404]


def test_what_was_stored_before_the_proxy_needs_a_grant(proxy, key, ours, shelves):
    shelves["files"].append("file-legacy1")
    heir = key("heir", "--team", "heirs")
    assert [call(proxy, "/v1/files/file-legacy1", each).status_code for each in (ours, heir)] == [404, 200]
    assert [len(call(proxy, "/v1/files", each).json()["data"]) for each in (ours, heir)] == [0, 1]
