"""An agent's tools inherit the proxy variables, and work as they did without them."""

import functools
import http.server
import io
import json
import shutil
import sys
import tarfile
import threading
import zipfile

import pytest

from tests.support.need import need

# A dev server and its client, which takes the proxy from the environment.
WEBSOCKET = """
import asyncio, aiohttp, aiohttp.web as web

async def echo(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    await socket.send_str(await socket.receive_str() + " and back")
    return socket

async def main():
    runner = web.ServerRunner(web.Server(echo))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession(trust_env=True) as session:
        async with session.ws_connect(f"http://127.0.0.1:{runner.addresses[0][1]}/live") as socket:
            await socket.send_str("there")
            print(await socket.receive_str())

asyncio.run(main())
"""


@pytest.fixture(params=["local", "remote"])
def site(request, desk, vendor, authority, tmp_path):
    """A folder and its URL: plain on loopback, or behind the user's own proxy and CA."""
    folder = tmp_path / "site"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        if request.param == "remote":
            server.socket = authority[1].wrap_socket(server.socket, server_side=True)
            vendor.ports["files.corp.test"], url = server.server_port, "https://files.corp.test"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield folder, url
        server.shutdown()


def program(name):
    return need(shutil.which(name), f"install {name}")


def test_curl(desk, site):
    folder, url = site
    (folder / "page").write_text(text := "0123456789" * 500_000)
    assert desk.run(program("curl"), "-fsS", f"{url}/page").stdout == text


def test_pip_install_with_the_ca_in_its_config(desk, site):
    folder, url = site
    (folder / "tiny").mkdir()
    with zipfile.ZipFile(folder / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    desk.write(desk.home / ".config/pip/pip.conf", f"[global]\ncert = {desk.env.pop('SSL_CERT_FILE')}\n")
    options = "--index-url", url, "--target", ".", "--disable-pip-version-check"
    desk.run(program("pip"), "install", *options, "tiny")
    assert "tiny.py" in desk.files


def test_npm_install(desk, site, authority):
    folder, url = site
    package = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(folder / "tiny.tgz", "w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text := json.dumps(package).encode())
        archive.addfile(entry, io.BytesIO(text))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{url}/tiny.tgz"}}}
    (folder / "tiny").write_text(json.dumps({"name": "tiny", "versions": versions}))
    options = f"--registry={url}", "--prefix=.", "--no-offline", "--no-audit", "--no-update-notifier"
    desk.run(program("npm"), "install", *options, "tiny", NODE_EXTRA_CA_CERTS=authority[0])
    assert (desk.project / "node_modules/tiny/package.json").exists()


def test_git_clone_with_the_ca_in_its_config(desk, site, authority):
    folder, url = site
    git = program("git"), "-C", desk.write(folder / "repository/README", "Hello.").parent
    desk.write(desk.home / ".gitconfig", f"[http]\nsslCAInfo = {authority[0]}\n[user]\nname = a\nemail = a@b")
    for step in "init", "add README", "commit -m First", "update-server-info":
        desk.execute(*git, *step.split())
    desk.run("git", "clone", f"{url}/repository/.git")
    assert (desk.project / "repository/README").read_text() == "Hello."


def test_a_websocket_to_a_dev_server(desk):
    assert desk.run(sys.executable, "-c", WEBSOCKET).stdout == "there and back\n"
