"""The parsers that take text. Commands here are only ever judged."""

import json
import random
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import policy
from policy import Call, ConfigError, Context, Verdict
from proxy import settings
from proxy.common.errors import ProxyError
from proxy.dialects.event_stream import FrameReader
from proxy.dialects.framing import EventReader
from proxy.dialects.json_framing import ArrayReader, LineReader
from proxy.dialects.text_calls import TextHold
from proxy.dialects.turn import TextBlock
from tests.fuzz.dice import Dice
from tests.fuzz.samples import rendered, turns
from tests.support.apis import converse
from tests.support.program import DENIED, POLICY
from tests.support.text_samples import SAMPLES, reader_for

ROOT = Path(__file__).parents[2]
CONTEXT = Context("/home/dev/project")
TOOLS = [
    *(("bash", "command"), ("powershell", "command"), ("python", "code"), ("javascript", "code")),
    *(("exec", "input"), ("run_sql", "query"), ("apply_patch", "input"), ("fetch", "url")),
    *(("read_file", "path"), ("glob", "pattern")),
]
STREAMS = [
    b'data: {"a": 1}\n\ndata: [DONE]\n\n',
    b'event: ping\r\ndata: {"type":\r\ndata: "ping"}\r\n\r\n: comment\r\rdata:1\r\r',
    b'id: 1\nretry: 2\nevent: message\ndata: {"b": 2}\n\n\n\ndata: 3',
]
CODE = [
    b"import os, shutil\nfor n in ['a', 'b']:\n    shutil.rmtree(os.path.join('/tmp', f'{n}%s' % n))",
    b"import subprocess as s\nfrom pathlib import Path\n"
    b"def f(*a): s.run(['rm', *a])\nf(Path('~') / 'x'[1:] * 2)",
    b"const fs = require('fs'); "
    b"for (const n of ['a']) fs.rmSync(`/tmp/${n}` + '\\u{41}\\x41', {force: true})",
    b"const [a, {b}] = [1, {b: 'ls'}]; await tools.exec_command({cmd: b, ...more}); [1].map(x => eval(x))",
    b'WITH t AS (SELECT 1) DELETE FROM users WHERE 1 = 1; DROP TABLE IF EXISTS "a"; -- $$ /* */',
    b"*** Begin Patch\n*** Add File: a.sh\n+ls\n*** Update File: b\n*** Move to: c\n@@\n+y\n*** End Patch",
    b'$p = \'C:\\x\'; Get-ChildItem $p | % { Remove-Item -Recurse "$_" }; cmd /c "rd /s %TEMP%"',
    b"f() { for a in {1..3} ${x:-b} $((1 << 2)); do "
    b"case $a in *) printf '%5s\\x41' ${a/b/c} ${a:1:2};; esac; done; }; f",
    b"cat <<E | xargs -I{} sh -c 'echo {}'\n"
    b"$(echo $'\\101' | base64 -d | tr a-z A-Z | cut -c1-3 | sed s/a/b/)\nE",
    b"https://user:pw@[::1]:8080/a?b#c",
]


def event_stream(data):
    """However it is cut, a stream gives the data that the specification finds in it."""
    dice, raw, reader = Dice(data[:16]), data[16:], EventReader()
    found = [payload for piece in dice.pieces(raw) for payload in reader.feed(piece)] + reader.close()
    expected = []
    for event in re.split(rb"\n\n+", re.sub(rb"\r\n?", b"\n", raw)):
        if b"error" in event:  # Such an event is wrapped.
            return
        lines = [line[5:].removeprefix(b" ") for line in event.split(b"\n") if line.startswith(b"data:")]
        expected.append(b" ".join(lines))
    assert not any(b"\n" in payload or b"\r" in payload for payload in found)
    assert data_in(found) == data_in(expected)


def json_stream_seeds():
    chunks = [rendered("gemini", [*steps, 'A "{quote}" \\ ]'], stream=True) for steps in turns("gemini")]
    arrays = [json.dumps(each, indent=indent) for each in chunks for indent in (None, 2)]
    lines = ["\n".join(map(json.dumps, each)) for each in chunks]
    return [random.Random(text).randbytes(16) + text.encode() for text in arrays + lines]


def json_stream(data):
    """However it is cut, a stream gives the objects that a JSON parser finds in it, or else an error."""
    raw = data[16:]
    for reader, parse in (ArrayReader(), json.loads), (LineReader(), json_lines):
        expected = found = None
        with suppress(ValueError):
            values = parse(raw)
            if isinstance(values, list) and all(isinstance(value, dict) for value in values):
                expected = values
        with suppress(ProxyError, ValueError):
            payloads = [each for piece in Dice(data[:16]).pieces(raw) for each in reader.feed(piece)]
            found = list(map(json.loads, payloads + reader.close()))
        assert found == expected


def frame_seeds():
    streams = [
        b"".join(map(converse.frame, rendered("converse", steps, True))) for steps in turns("converse")
    ]
    return [random.Random(raw).randbytes(16) + raw for raw in streams]


def aws_frames(data):
    """However it is cut, a stream gives the frames that botocore finds, up to the first broken one."""
    from botocore.eventstream import EventStreamBuffer, ParserError

    buffer, expected, found = EventStreamBuffer(), [], []
    buffer.add_data(raw := data[16:])
    with suppress(ParserError, KeyError, ValueError):
        expected.extend(frame.payload for frame in buffer)
    reader = FrameReader(lambda _, payload: payload)
    with suppress(ProxyError):
        for piece in Dice(data[:16]).pieces(raw):
            found += reader.feed(piece)
        reader.close()
    assert found == expected


def json_lines(raw):
    return [json.loads(line.strip()) for line in raw.split(b"\n") if line.strip()]


def data_in(payloads):
    return [payload for payload in payloads if payload.strip() and not payload.startswith(b":")]


@cache
def rig_policy():
    return policy.parse(json.dumps(POLICY), "policy")


def tool_call(data):
    """The engine never fails, and no text after a denied command gets that command through."""
    (tool, key), text = Dice(data[:2]).pick(TOOLS), data[2:].decode(errors="surrogateescape")
    decision = rig_policy().judge(Call(tool, {key: text}), CONTEXT)
    assert "engine failed" not in decision.reason
    if tool == "bash":
        assert rig_policy().judge(Call(tool, {key: f"{DENIED}\n{text}"}), CONTEXT).verdict is Verdict.DENY


def yaml_file(folder, data):
    """A file loads or is refused with a ConfigError, as a policy and as a config."""
    (path := folder / "file.yaml").write_bytes(data)
    with suppress(ConfigError):
        settings.load(path)
    with suppress(ConfigError):
        assert "engine failed" not in policy.load(path).judge(Call("bash", {"command": "ls"}), CONTEXT).reason


def stream_seeds():
    return [bytes(range(16)) + stream for stream in STREAMS]


def call_seeds():
    rows = [
        json.loads(line)
        for path in sorted(ROOT.glob("tests/policy/actions/sets/*.jsonl"))
        for line in path.open()
    ]
    commands = [str(row["arguments"]["command"]) for row in rows if "command" in row["arguments"]]
    written = [number.to_bytes(2) + code for number in range(len(TOOLS)) for code in CODE]
    return written + [b"\0\0" + command.encode() for command in commands]


def yaml_seeds():
    pages = [page.read_bytes() for page in sorted(ROOT.glob("docs/*.md"))]
    examples = [block for page in pages for block in re.findall(rb"```yaml\n(.*?)```", page, re.DOTALL)]
    anchors = b"version: 1\nrules:\n- &a {id: a, effect: deny, command: !!str x}\n- {<<: *a, id: b}\n"
    return [anchors, *examples, *(b"version: 1\n" + example for example in examples)]


FORMATS = sorted({name for name, _, _ in SAMPLES.values()})


def text_calls(data):
    """Wherever a reply is cut, nothing is lost, and what holds a call is kept back."""
    dice, text = Dice(data[:8]), data[8:].decode(errors="replace")
    reader = reader_for(dice.pick(FORMATS))
    hold, text_block, size = TextHold(reader.marks), TextBlock(), 1 + dice.below(20)
    sent = "".join(hold.feed(text_block, text[at : at + size]) for at in range(0, len(text), size))
    assert sent + "".join(hold.unsent.get(text_block, ())) == text
    assert not reader.calls_in(sent)
    if reader.calls_in(text):
        assert hold.unsent and reader.may_hold_calls(text)


def text_call_seeds():
    return [FORMATS.index(name).to_bytes(2) + bytes(6) + text.encode() for name, text, _ in SAMPLES.values()]
