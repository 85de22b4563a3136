"""The scripted provider, standing in for every vendor and local server of a namespace."""

from aiohttp import web

from tests.agents.network import write_authority
from tests.more_agents.namespace import VENDORS
from tests.support.provider import Provider


class Vendors(Provider):
    """`authority` is the file of the CA that signed the vendors' certificate."""

    def __init__(self, namespace, folder):
        self._namespace = namespace
        self.authority, tls = write_authority(folder, VENDORS)
        super().__init__(tls)

    async def _listen(self, host, tls):
        port = await super()._listen(host, tls)
        await web.SockSite(self._runner, self._namespace.vendors, ssl_context=tls).start()
        for listener in self._namespace.local:
            await web.SockSite(self._runner, listener).start()
        return port
