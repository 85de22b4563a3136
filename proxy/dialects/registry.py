"""Every API that callgate speaks. The first is assumed for a route that vendors share."""

from proxy.dialects import chat, messages, responses

DIALECTS = (chat.DIALECT, responses.DIALECT, messages.DIALECT)
VENDORS = {dialect.vendor.name: dialect.vendor for dialect in DIALECTS}
