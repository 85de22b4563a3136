"""The moment between the first key's use and the next look at the store, which only a test can hold still."""

import pytest
from aiohttp.test_utils import make_mocked_request

from proxy.common.errors import ProxyError
from proxy.identity import key_cache
from proxy.identity.authenticator import Authenticator
from proxy.settings.identity import IdentitySettings
from proxy.store import Store
from proxy.store.keys import Keys
from proxy.store.usage import Usage


async def test_the_first_key_is_not_admitted_on_a_stale_view_either(tmp_path, monkeypatch):
    store = await Store.open(str(tmp_path / "store.db"))
    try:
        keys = await Keys.open(store)
        view = key_cache.KeyCache(keys)
        authenticator = Authenticator(
            IdentitySettings(), (), view, None, await Usage.open(store), is_private=False
        )
        await view.refresh()
        entry, secret = await keys.mint("first", "admin")
        request = make_mocked_request("GET", "/v1/models", {"Authorization": f"Bearer {secret}"})
        assert (await authenticator.authenticate(request)).caller.agent == "first"
        await keys.revoke(entry, "admin")
        monkeypatch.setattr(key_cache, "MAX_AGE", 0)
        monkeypatch.setattr(key_cache, "TIMEOUT_SECONDS", 0.01)
        with pytest.raises(ProxyError, match="revocations and suspensions cannot be checked"):
            await authenticator.authenticate(request)
    finally:
        await store.close()
