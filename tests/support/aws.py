"""AWS on the wire, apart from callgate's code: event frames, signatures and the service model's types."""

import hashlib
import hmac
import json
import re
import struct
import zlib
from base64 import b32encode
from contextlib import suppress
from functools import cache
from urllib.parse import quote

from tests.support.script import Refused

STREAM_TYPE = "application/vnd.amazon.eventstream"
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}


def key_id(kind, account, serial):
    """As AWS makes them: the account's number is in the id."""
    return kind + b32encode((1 << 79 | account << 39 | serial).to_bytes(10)).decode()


def secret_of(key):
    return f"dummy-secret-{key[::-1]}"


def token_of(key):
    return f"dummy-session-token-{key[::-1]}" if key.startswith("ASIA") else None


def variables(key):
    names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
    values = key, secret_of(key), token_of(key)
    return NO_METADATA | {name: value for name, value in zip(names, values, strict=True) if value}


def signer_of(request):
    """The key, region and service of a signed request, or None. Refuses a signature that is wrong."""
    authorization = request.headers.get("Authorization", "")
    if not authorization.startswith("AWS4-"):
        return None
    fields = dict(re.findall(r"(\w+)=([^, ]+)", authorization))
    key, *scope = fields["Credential"].split("/")
    names, (path, _, query) = fields["SignedHeaders"].split(";"), request.path.partition("?")
    unsigned = [
        name
        for name in map(str.lower, request.headers)
        if re.match("host|x-amz-", name) and name not in names
    ]
    if set(unsigned) - {"x-amz-user-agent"} or request.headers.get("X-Amz-Security-Token") != token_of(key):
        raise Refused(f"The security token is invalid, or these headers are unsigned: {unsigned}", 403)
    canonical = [
        *[request.method, quote(path, safe="/~"), "&".join(sorted(query.split("&")))],
        *[f"{name}:{' '.join(','.join(request.headers.getall(name, ())).split())}" for name in names],
        *["", fields["SignedHeaders"], hashlib.sha256(request.raw).hexdigest()],
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    signature = f"AWS4{secret_of(key)}".encode()
    for text in (
        *scope,
        "\n".join(["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], "/".join(scope), digest]),
    ):
        signature = hmac.digest(signature, text.encode(), "sha256")
    if signature.hex() != fields["Signature"]:
        raise Refused("The request signature we calculated does not match the signature you provided.", 403)
    return key, scope[1], scope[2]


def message(payload, **headers):
    """One frame. `event_type="x"` becomes the header `:event-type`."""
    head = b""
    for name, value in headers.items():
        spelt = f":{name.replace('_', '-')}".encode()
        head += bytes([len(spelt)]) + spelt + b"\x07" + struct.pack(">H", len(value)) + value.encode()
    prelude = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    start = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return start + struct.pack(">I", zlib.crc32(start))


def event_message(name, payload):
    return message(payload, event_type=name, content_type="application/json", message_type="event")


def exception_message(text, name="throttlingException"):
    return message(encoded({"message": text}), exception_type=name, message_type="exception")


def encoded(value):
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def events_of(raw):
    """By botocore's reader. Each is `{type: fields}`, and an exception is `{"error": ...}`."""
    from botocore.eventstream import EventStreamBuffer

    buffer, events = EventStreamBuffer(), []
    buffer.add_data(raw)
    for each in buffer:
        fields = None
        with suppress(RecursionError):
            fields = json.loads(each.payload)
        if name := each.headers.get(":exception-type"):
            events.append({"error": {"type": name, **fields}})
        else:
            events.append({each.headers[":event-type"]: fields})
    return events


@cache
def session():
    """Reads no file and no variable of the developer's."""
    from botocore.session import Session

    unset = {"config_file": "/dev/null", "credentials_file": "/dev/null", "profile": None}
    return Session({name: (None, None, value, None) for name, value in unset.items()})


def check_shape(name, value):
    """Asserts that `value` is of a type in botocore's model of Bedrock."""
    from botocore.validate import ParamValidator

    report = ParamValidator().validate(value, service_model().shape_for(name))
    assert not report.has_errors(), report.generate_report()


@cache
def service_model():
    return session().get_service_model("bedrock-runtime")
