import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from proxy.reporting.webhook import message
from tests.console.rig import call
from tests.support.marks import only, whole
from tests.support.program import ASKED, eventually
from tests.support.script import Call, shell

PINGS = "<!channel> <@U1> @here <http://127.0.0.1/x|click> [a](http://127.0.0.1/y) *bold* ``` \u202e"


@pytest.fixture
def chat():
    """A chat service. It answers with its `statuses` in turn, and then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.put((self.path, self.headers["Content-Type"], body))
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Retry-After", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses = queue.Queue(), []
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@only("chat")
@whole
def test_each_new_request_is_posted_once_with_who_wants_what(serve, provider, connect, chat):
    config = {
        "webhooks": [{"url_env": "CHAT"}, {"url": f"{chat.url}/bank", "teams": ["bank"]}],
        "console": {"url": "https://callgate.example"},
        "log": {"arguments": [{"mask": ["email"], "to": ["webhook"]}]},
    }
    proxy = serve(config=config, env={"CHAT": chat.url})
    key = proxy.cli("keys", "mint", "till", "--team", "shop").stdout.strip()
    eventually(lambda: connect(proxy).post(None, path="/v1/models").status_code == 401)
    private = Call("bash", {"command": ASKED, "email": "ann@example.com"})
    provider.play(shell(ASKED), shell(ASKED), private, "Done.")
    connect(proxy, key=key).run()
    proxy.stop()
    (path, kind, first), (_, _, second) = chat.posts.queue
    ask = proxy.log("--verdict", "ask")[0]
    assert (path, kind) == ("/secret-path", "application/json")
    assert f"till of shop wants to call bash: command: {ASKED}" in first["text"]
    assert f"<https://callgate.example/decisions/{ask['id']}|" in json.dumps(first["blocks"])
    assert "ann" not in json.dumps(second) and "not shown in full" in json.dumps(second)


@only("chat")
@whole
def test_a_busy_service_is_tried_again_and_a_refusing_one_is_reported(serve, provider, connect, chat):
    chat.statuses = [429, 503, 404]
    proxy = serve(config={"webhooks": [{"url": chat.url}]})
    provider.play(shell(ASKED), "Done.")
    assert connect(proxy).run().text == "Done."
    eventually(lambda: "it answered 404" in proxy.stderr)
    assert chat.posts.qsize() == 3
    assert "secret-path" not in proxy.stderr


def test_a_missing_variable_stops_the_start(serve):
    with pytest.raises(AssertionError, match="the variable CHAT must hold the address of a webhook"):
        serve(config={"webhooks": [{"url_env": "CHAT"}]})


def test_a_models_text_stays_text():
    body = message(call(PINGS, "ask", tool=PINGS, subject=PINGS, workspace=PINGS, reason=PINGS), None)
    *sections, footer = body["blocks"]
    assert {section["text"]["type"] for section in sections} == {"plain_text"}
    assert "bold" not in json.dumps(footer)
    assert not set("<>\u202e") & set(json.dumps(body, ensure_ascii=False))
    assert not any(live in body["text"] for live in ("@", "http://", "]("))


def test_a_long_call_fits_slacks_limits_and_says_so():
    body = message(call("<" * 60_000, "ask"), None)
    texts = [block["text"]["text"] for block in body["blocks"][:-1]]
    assert max(map(len, texts)) <= 3000 and len(body["text"]) <= 4000
    assert "The arguments are not shown in full." in texts
