"""What the APIs on Vertex AI share."""

import re

from proxy.dialects.dialect import Vendor

_LOCATION = re.compile(r"/locations/([a-z]+(?:-[a-z]+)*\d*)/")
_MULTI_REGIONS = ("us", "eu")


def _regional_url(path: str, _credential: str) -> str:
    location = found[1] if (found := _LOCATION.search(path)) else "global"
    if location in _MULTI_REGIONS:
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


VERTEX = Vendor(
    name="vertex",
    regional_hosts=r"([a-z\d-]+-)?aiplatform(\.[a-z\d-]+\.rep)?\.googleapis\.com",
    regional_url=_regional_url,
    key_header="Authorization",
    key_pattern=r"ya29\.|AIza|AQ\.",
    claim_pattern=rb'"iss" *: *"[^"]+\.gserviceaccount\.com"',
    version_path="/v1",
)
