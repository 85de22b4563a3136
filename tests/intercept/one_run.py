"""The proxy of one run, without its agent. It answers each line of input with what it has seen so far."""

import asyncio
import json
import sys
from importlib import import_module
from pathlib import Path

from proxy import settings
from proxy.app import serving
from proxy.common import eventloop

COUNTS = ("requests", "calls", "passed", "tunnelled", "likely_model_hosts", "ca_rejections")


async def main(config):
    async with serving(settings.load(config), as_http_proxy=True) as server:
        print(json.dumps([server.origin, server.proxy_url, server.ca_pem]), flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            seen = {name: getattr(server.traffic, name) for name in COUNTS}
            print(json.dumps({**seen, "refusals": server.refusals.counts}), flush=True)


if __name__ == "__main__":
    for assignment in sys.argv[2:]:  # Such as package.module.LIMIT=1, so that no test waits for a real limit.
        name, _, value = assignment.partition("=")
        module, _, constant = name.rpartition(".")
        getattr(import_module(module), constant)
        setattr(import_module(module), constant, json.loads(value))
    eventloop.run(main(Path(sys.argv[1])))
