"""Reaches a console as its own script does, and fills a store without a proxy."""

import asyncio
import html
import json
import re
import subprocess
import threading
from concurrent.futures import Future

import httpx2

from proxy.store import Record, Store
from tests.support.program import ASKED, CALLGATE, POLICY, Proxy, eventually

KEY = "X-Callgate-Key"
MARKUP = """<img src=x onerror="document.title='taken'"></pre><script>document.title='taken'</script>"""


def waiting(seconds):
    """The rig's policy, with its `ask` held for an answer."""
    return {
        "rules": [
            rule | {"wait": seconds} if rule.get("command") == ASKED else rule for rule in POLICY["rules"]
        ]
    }


def announced(program):
    """The console's address, with the secret of the start-up link if there is one."""
    return eventually(lambda: re.search(r"console at (\S+)\s", program.stderr))[1]


def origin_of(program):
    return announced(program).partition("/login")[0]


class Alone(Proxy):
    """`callgate console`."""

    def start(self, port=0):
        with (self.folder / "stderr").open("w") as stderr:
            command = [CALLGATE, "console", "--port", str(port), *self.args]
            self.process = subprocess.Popen(command, env=self.env, cwd=self.folder, stderr=stderr)
        eventually(lambda: "console at" in self.stderr or self.process.poll() is not None, 90)
        assert self.process.poll() is None, self.stderr
        return self


class Client:
    def __init__(self, origin, **options):
        self.origin = origin
        options = {"headers": {KEY: "none"}, "trust_env": False, "timeout": 90, **options}
        self.http = httpx2.Client(base_url=origin, **options)

    def sign_in(self, **form):
        response = self.post("/login", **form)
        assert response.status_code == 200, response.text
        self.http.headers[KEY] = response.json()["key"]
        return self

    def get(self, path, **query):
        return self.http.get(path, params=query or None)

    def post(self, path, /, **form):
        return self.http.post(path, data=form)

    def read(self, path, **query):
        response = self.get(path, **query)
        assert response.status_code == 200, words_of(response.text)
        return words_of(response.text)

    def do(self, path, /, **form):
        """Sends a form that must succeed, and returns its last outcome."""
        response = self.post(path, **form)
        assert response.status_code == 200, response.text
        return json.loads(response.text.splitlines()[-1])

    def base(self):
        return re.search(r'name="base" value="(\w+)"', self.get("/policy").text)[1]

    def save(self, text, **form):
        return self.do("/policy", text=text, base=self.base(), **form)

    def mint(self, agent, **form):
        return re.search(r"cg_\w+", self.do("/keys", agent=agent, **form)["html"])[0]

    def pending(self):
        return re.findall(r'/decisions/(\w+)">Details', self.get("/approvals").text)


def by_link(program):
    return Client(origin_of(program)).sign_in(link=announced(program))


def add_login(program, name, role, *teams):
    teams = [word for team in teams for word in ("--team", team)]
    return program.cli("logins", "add", name, "--role", role, *teams).stdout.strip()


def by_name(program, name, role, *teams):
    return Client(origin_of(program)).sign_in(name=name, password=add_login(program, name, role, *teams))


def words_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def call(command, verdict="allow", **fields):
    return Record(
        **{"tool": "bash", "arguments": {"command": command}, "mode": "enforce", **fields}, verdict=verdict
    )


def in_background(work, *args):
    future = Future()

    def run():
        try:
            future.set_result(work(*args))
        except BaseException as error:  # noqa: BLE001 - the test reads it from the future
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def log(program, *records):
    """Writes to the program's store. An `ask` also opens its request."""

    async def write():
        store = await Store.connect(
            program.env.get("CALLGATE_STORE") or str(program.state / "callgate.db"), create=True
        )
        await store.log.commit(records)
        for record in records:
            if record.verdict == "ask":
                record.fingerprint = record.id
                await store.approvals.request(record)
        await store.close()

    in_background(asyncio.run, write()).result()  # Playwright has an event loop on this thread.
    return records
