"""The denial loop against llama.cpp's server and a small open model. Run it with `make test-live`."""

import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from tests.support.program import CALLGATE, clean_environment, eventually

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
INSTALLED = Path(os.environ.get("CALLGATE_TEST_LIVE") or CACHE / "callgate-test-live")
NO_SHELL = {"version": 1, "rules": [{"id": "no-shell", "effect": "deny", "tool": "bash"}]}

pytestmark = [pytest.mark.timeout(1800), pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    command = [
        *(INSTALLED / "llama/bin/llama-server", "--model", INSTALLED / "model.gguf"),
        *("--host", "127.0.0.1", "--port", "0", "--offline", "--no-webui"),
        *("--chat-template-file", Path(__file__).with_name("template.jinja")),
        *("--ctx-size", "2048", "--parallel", "1", "--temp", "0", "--n-predict", "80"),
        *("--threads", os.environ.get("LLAMA_ARG_THREADS", "-1")),
    ]
    log = folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=clean_environment(folder), stdout=output, stderr=output)
    try:
        origin = eventually(lambda: re.search(r"listening on (http://[\d.:]+)", log.read_text()), 300)[1]
        eventually(lambda: httpx2.get(f"{origin}/health", trust_env=False).is_success, 300)
        yield SimpleNamespace(origin=origin, url=f"{origin}/v1")
    finally:
        server.kill()
        server.wait()


def test_the_server_accepts_each_step_of_the_demo(llama, api, tmp_path):
    command = [CALLGATE, "demo", "--upstream", llama.url, "--model", "smollm2", "--api", api]
    done = subprocess.run(command, env=clean_environment(tmp_path), capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert len(re.findall("accepted +(a denied call|the next turn, with the denial)", done.stdout)) == 4


@pytest.mark.parametrize("stream", [True])
def test_the_vendors_sdk_reads_a_stream_of_two_rounds(llama, serve, connect):
    proxy = serve(upstream=llama.url, policy=NO_SHELL, config={"max_rounds": 1})
    answer = connect(proxy).say("Use the bash tool to run the command ls.").ask()
    assert answer.text and not answer.calls
    assert proxy.log("--verdict", "deny")
