"""The names that releases have stored or signed.

To rename one of these fields, keep its stored name with `field(name=...)`. A new field needs a default.
"""

import os

import msgspec
import pytest

from policy.types import Call
from proxy.common.errors import ProxyError
from proxy.dialects import history
from proxy.fleet import messages
from proxy.ledger import encrypted, labels, written_files
from proxy.ledger.restore import withheld_key
from proxy.store import Record, approvals, controls

NAMES = {
    history.Entry: "hidden hidden_length final answers text calls streamed closing_anchors",
    history.CallResult: "call_id released items",
    history.Thread: "round_ids owed output follows",
    labels.StoredLabels: "conversation labels",
    written_files.Write: "key size",
    written_files.Writes: "writes",
    Call: "tool arguments hosted",
    Record: """id time kind agent team subject groups caller login run conversation response workspace api
        model tool arguments verdict rule reason told mode revision fingerprint detail seq masked cut
        erased""",
    controls.Controls: "mode blocked_tools",
    approvals.ApprovalResult: "request approved login words",
    messages.Bundle: """serial policy mode audience nonce tag agent team team_policy team_read_under controls
        suspension suspended_subjects key_fault""",
    messages.Poll: "nonce serial tag instance host version revision problem backlog",
    messages.Question: "nonce call decision",
    messages.Reply: "audience question answer",
}


@pytest.mark.parametrize("kind", NAMES, ids=lambda kind: kind.__name__)
def test_released_names_stay_and_new_ones_are_optional(kind):
    fields, released = msgspec.structs.fields(kind), set(NAMES[kind].split())
    assert {field.encode_name for field in fields if field.required} <= released
    assert released <= {field.encode_name for field in fields}


def test_signed_messages_keep_their_tags():
    tags = [kind.__struct_config__.tag for kind in (messages.Bundle, messages.Reply)]
    assert tags == ["bundle 1", "answer 1"]


def test_a_withheld_call_keeps_its_key():
    key = withheld_key(None, "call_A1b2c3d4e5f6g7h8i9j0k1", Call("bash", {}))
    assert key.hex().startswith("f86bd7839b21335509fed67cf23c3a6c160f3d09")


def test_an_entry_with_a_name_that_is_not_known_is_refused():
    key, stored = os.urandom(64), msgspec.to_builtins(history.Entry([], 0, None, [], "", [], False, []))
    assert (
        encrypted.decrypt(
            key, encrypted.Sealed(encrypted.encrypt(key, msgspec.json.encode(stored))), history.Entry
        ).hidden
        == []
    )
    stored["denied_rounds"] = stored.pop("hidden")
    with pytest.raises(ProxyError, match="ledger entry"):
        encrypted.decrypt(
            key, encrypted.Sealed(encrypted.encrypt(key, msgspec.json.encode(stored))), history.Entry
        )
