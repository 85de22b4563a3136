"""The tutorial's commands print what it shows, and the files that the manual names exist."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import HTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
ID = re.compile(r"\b(?=[a-z]*\d)[a-z0-9]{16}\b")
TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
CODE = re.compile(r"\bcg\w{6}\b")
TERMINAL_PROMPT = "Allow this call once? [y/N]: y\n"


@pytest.fixture
def base_url():
    server = HTTPServer(("127.0.0.1", 0), runpy.run_path(ROOT / "docs/tutorial/provider.py")["Handler"])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}/v1"
    server.shutdown()
    server.server_close()


def steps():
    for block in re.findall(r"```console\n(.*?)```", TUTORIAL, re.DOTALL):
        for step in re.split(r"(?m)^\$ ", block)[1:]:
            yield step.replace(TERMINAL_PROMPT, "").split("\n", 1)


def without_ids_and_times(text):
    return TIME.sub("TIME", ID.sub("ID", CODE.sub("CODE", text)))


def session(command, **options):
    """What the terminal shows, to a reader who answers with the code and then with nothing."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    shown = ""
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        while character := process.stdout.read(1):
            shown += character
            if shown.endswith("\nyou: "):
                typed = "" if "you: approve" in shown else f"approve {CODE.findall(shown)[-1]}"
                print(typed, file=process.stdin, flush=True)
                shown = f"{shown}{typed}".rstrip() + "\n"
    return shown


@pytest.mark.slow
def test_each_step_prints_what_the_tutorial_shows(base_url, tmp_path):
    folder = shutil.copytree(ROOT / "docs/tutorial", tmp_path / "callgate-tutorial")
    (folder / "policy.yaml").write_text(re.search(r"```yaml\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "HOME": str(tmp_path),
        "CALLGATE_STATE_DIR": str(tmp_path / "state"),
        "OPENAI_BASE_URL": base_url,
    }
    latest_id = ""
    for command, shown in steps():
        if command.startswith("export "):
            name, value = command.removeprefix("export ").split("=")
            environment[name] = value.replace("$PWD", str(folder))
            continue
        printed = session(shlex.split(ID.sub(latest_id, command)), cwd=folder, env=environment)
        pattern = ".*".join(map(re.escape, without_ids_and_times(shown).split("...")))
        assert re.fullmatch(pattern, without_ids_and_times(printed), re.DOTALL), (command, printed)
        latest_id = [latest_id, *ID.findall(printed)][-1]
    assert latest_id


def test_the_paths_that_the_manual_names_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    paths = set(re.findall(r"[` \n]((?:tests|proxy|policy|bench|config)/[\w/.-]*[\w/])", text))
    assert paths
    # The Kubernetes section names files within config/kubernetes.
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "config/kubernetes" / p).exists())] == []
