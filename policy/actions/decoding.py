"""Reads base64, so that code hidden by it is judged too."""

import binascii

from policy.actions import unknowns

_MAX_DECODED = 1 << 16  # Characters. Longer text keeps only its placeholders.


def decoded(text: str, encoding: str = "utf-8") -> str:
    """The text that base64 stands for, behind a placeholder."""
    if unknowns.START in text or len(text) > _MAX_DECODED:
        return unknowns.DECODED + unknowns.origins(text)
    try:
        data = binascii.a2b_base64(text.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return unknowns.DECODED
    return unknowns.DECODED + data.decode(encoding, "replace")
