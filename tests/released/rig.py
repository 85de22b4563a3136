"""What recording a release's store and opening it have in common."""

import httpx2

CONFIG = {"identity": {"admit_unknown": True}}
PROVIDER_KEY = "dummy-provider-key"


def post(proxy, path, **options):
    return httpx2.post(proxy.origin + path, trust_env=False, timeout=90, **options)


def evaluate(proxy, key, tool, arguments=None, **fields):
    question = {"tool_name": tool, "arguments": arguments or {}, **fields}
    return post(proxy, "/v1/evaluate", json=question, headers={"Authorization": f"Bearer {key}"}).json()
