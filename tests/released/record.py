"""Has a released callgate write a store, and saves it with what that release did next.

    python -m tests.released.record PATH/TO/callgate

Run it once for each release. Never edit or record again what it wrote for an earlier one.
All keys and passwords in the result are dummies, which open nothing but these stores.
"""

import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import yaml

from tests.console.rig import Client, origin_of
from tests.released.rig import CONFIG, PROVIDER_KEY, evaluate
from tests.support import program
from tests.support.agent import AGENTS
from tests.support.postgres import Postgres
from tests.support.program import ASKED, DENIED, Proxy
from tests.support.provider import Provider
from tests.support.script import Call, Reasoning, Reply, Turn, shell

POLICY = program.POLICY | {
    "labels": [{"tool": "read_inbox", "add": "mail-read"}],
    "limits": [{"id": "two-refunds", "tool": "refund", "max": 2, "per": "agent", "window": "24h"}],
    "processors": [{"pii": {"kinds": ["email"]}}],
}
POLICY["rules"] = [
    *POLICY["rules"],
    {"id": "no-post", "effect": "deny", "tool": "post", "after": "mail-read"},
]


class Conversations:
    """Each is taken up to the request that comes after the store is saved."""

    def __init__(self, proxy, provider, key):
        self.proxy, self.provider, self.key = proxy, provider, key
        self.waiting = {}

    def begin(self, name, api, *turns, prompt=None, then="Done.", **options):
        agent = AGENTS[api](self.proxy, **{"key": self.key, "stream": True, **options})
        self.provider.play(*turns)
        answer = agent.say(prompt or f"Go on with {name}.").ask()
        agent.act(answer) if answer.calls else agent.say("And now?")
        self.waiting[name] = agent, then
        return agent

    def begin_all(self):
        for api in "chat", "responses", "anthropic":
            denied = [Reasoning(), "First this: é😀.", shell(DENIED)]
            self.begin(f"{api}, by a random id", api, denied, [Reasoning(), "Then this.", shell("ls")])
            self.begin(f"{api}, partly denied", api, [shell(DENIED), shell("ls")], stream=False)
            self.begin(f"{api}, stopped", api, *[shell(DENIED)] * 4)
            plain_ids = shell(DENIED, id="call_0"), shell("ls", id="call_1")
            agent = self.begin(f"{api}, by its place", api, *plain_ids, key="sk-dummy-own-key")
            if api == "responses":
                agent.history = [{k: v for k, v in item.items() if k != "id"} for item in agent.history]
        session = {"X-Session-Id": "one", "X-Callgate-Subject": "user:bob"}
        self.begin("chat, by its place in a session", "chat", shell(DENIED), "No, then.", headers=session)
        self.begin(
            "chat, with a placeholder", "chat", shell(DENIED), shell("ls"), prompt="I am bob@example.com"
        )
        for echo in "previous", "conversation", "references":
            self.begin(
                f"responses, {echo}", "responses", shell(DENIED), [shell(DENIED), shell("ls")], echo=echo
            )
        post = Call("post", {})
        self.begin("a label", "responses", Call("read_inbox", {}), then=post, echo="previous")
        write = Call("write_file", {"path": "job.sh", "content": f"{DENIED}\n"})
        self.begin("a written script", "responses", write, then=shell("sh job.sh"), echo="previous")

    def next_requests(self):
        return [self._next_request(name, *waiting) for name, waiting in self.waiting.items()]

    def _next_request(self, name, agent, then):
        replies = []

        def script(request):
            turn = Turn("Done." if replies else then)
            replies.append(self.provider.apis[request.api].answer(request, turn)[0])
            return Reply(replies[-1])

        self.provider.play(script)
        agent.stream = False
        request, before = agent.prepare(), len(self.provider.requests)
        agent.http.send(request).raise_for_status()
        assert (len(replies) > 1) == (then != "Done."), name
        upstream = self.provider.requests[before].raw
        assert len(replies) > 1 or DENIED.encode() in upstream or "responses" in name, name
        return {
            "name": name,
            "path": request.url.path,
            "headers": {"content-type": "application/json", **agent.credentials, **agent.headers},
            "body": request.content.decode(),
            "upstream": upstream.decode(),
            "reply": replies[0],
            "reply_is_denied": len(replies) > 1,
        }


def fill(proxy):
    """Uses every area of the store, and returns the secrets that open it."""

    def printed(*command):
        return proxy.cli(*command).stdout.strip()

    facts = {
        "key": printed("keys", "mint", "billing", "--team", "payments", "--names-subjects"),
        "revoked_key": printed("keys", "mint", "retired"),
        "suspended_key": printed("keys", "mint", "paused", "--team", "research", "--expires", "30d"),
        "other_teams_key": printed("keys", "mint", "reader", "--team", "research"),
        "password": printed("logins", "add", "alice", "--role", "admin"),
        "console_public_key": printed("policy", "key"),
    }
    proxy.cli("keys", "revoke", "retired")
    proxy.cli("keys", "suspend", "paused", "--reason", "Under review.")
    console = Client(origin_of(proxy)).sign_in(name="alice", password=facts["password"])
    console.save(yaml.safe_dump(program.POLICY), note="The first rules")
    console.save(yaml.safe_dump(POLICY), note="A limit and a label")
    console.do("/agent/block", name="billing", tool="delete_*")
    proxy.stop()
    proxy.start()

    key = facts["key"]
    assert evaluate(proxy, key, "refund")["allow"]
    assert evaluate(proxy, key, "read_inbox", session_id="one")["allow"]
    assert evaluate(proxy, key, "lookup", {"name": "Carol"}, subject="user:carol")["allow"]
    proxy.cli("allow", evaluate(proxy, key, "bash", {"command": ASKED})["decision_id"])
    facts["pending"] = evaluate(proxy, key, "bash", {"command": f"{ASKED} twice"})["decision_id"]
    return facts


def sqlite_dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def postgres_dump(postgres, url):
    command = [postgres.programs / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    dump = subprocess.check_output(command, text=True)
    return re.sub(r"(?m)^(--.*|\\(un)?restrict .*|SET \w+_timeout .*|)\n(?=[A-Z\n\\-]|\Z)", "", dump)


def record(folder, url, dump, output):
    output.mkdir(parents=True)
    env = {"LOGNAME": "operator", "CALLGATE_PROVIDER_KEY": PROVIDER_KEY}
    config = CONFIG | {"log": {"signing_key": "audit.pem", "retention_days": 365}}
    with Provider() as provider:
        proxy = Proxy(folder, provider.url, policy=None, config=config, store=url, env=env)
        (output / "audit.pub").write_text(proxy.cli("audit", "keygen", "audit.pem").stdout)
        try:
            facts = fill(proxy.start())
            conversations = Conversations(proxy, provider, facts["key"])
            conversations.begin_all()
            proxy.cli("audit", "erase", "user:carol")
            proxy.stop()

            (output / "store.sql").write_text(dump())
            (output / "log.jsonl").write_text(proxy.cli("log", "--json").stdout)
            facts["time"] = time.time()
            facts["end"] = proxy.cli("audit", "verify").stdout.split()[-1]
            facts["usage"] = proxy.cli("keys", "usage").stdout
            proxy.start()
            facts["requests"] = conversations.next_requests()
        finally:
            proxy.stop()
        assert not provider.refusals, provider.refusals
    facts["bundle_public_key"] = proxy.cli("policy", "keygen", "bundle.pem").stdout.strip()
    (folder / "signed.yaml").write_text(yaml.safe_dump(POLICY))
    proxy.cli("policy", "sign", "signed.yaml", "--key", "bundle.pem", "-o", str(output / "policy.bundle"))
    (output / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


def main():
    program.CALLGATE = sys.argv[1]
    version = subprocess.check_output([program.CALLGATE, "--version"], text=True).split()[-1]
    output = Path(__file__).absolute().parent / version
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:
        file, url = Path(scratch, "store.db"), postgres.database()
        record(Path(scratch, "sqlite"), str(file), lambda: sqlite_dump(file), output / "sqlite")
        record(Path(scratch, "postgres"), url, lambda: postgres_dump(postgres, url), output / "postgres")


if __name__ == "__main__":
    main()
