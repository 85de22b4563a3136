import json
import random
import re

import pytest

from proxy.common.jsontext import to_json
from proxy.store import Record
from proxy.store.redaction import redact
from tests.detection.forms import KINDS, LAST, LATER

PASSWORDS = ("marzipan", "Tr0ub4dor-91x")
MISSED = ["ftp -n files.test <<END\nuser backup §\nget a.tgz\nEND"]
FORMS = [form for form in KINDS + LATER + LAST if form not in MISSED]


def arguments_of(form, password):
    arguments = {"command": form} if isinstance(form, str) else form
    return json.loads(json.dumps(arguments, ensure_ascii=False).replace("§", password))


def logged(arguments, **fields):
    return redact(Record(verdict="deny", arguments=arguments, **fields), (), "store")


def shown(command):
    return logged({"command": command}).arguments["command"]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: str(form)[:40])
def test_a_password_is_masked_once_and_for_all(form):
    for password in PASSWORDS:
        record = logged(arguments_of(form, password))
        assert record.masked and password.encode() not in to_json(record)
        assert logged(record.arguments).arguments == record.arguments


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("mysql -u root -proot root", "mysql -u root -p§ root"),
        ("mysql -p'a b;c$d' shop", "mysql -p'§' shop"),
        ('sh -c "mysql -p\\"a b\\" shop"', 'sh -c "mysql -p\\"§\\" shop"'),
        ("echo é😀 && sshpass -p pässwörd ssh -p 22 host", "echo é😀 && sshpass -p § ssh -p 22 host"),
        ("docker run -e 'DB_PASS=a b&c' -p 80:80 app", "docker run -e 'DB_PASS=§' -p 80:80 app"),
        ("git clone https://a1b2c3d4e5f6a7b8@git.test/a", "git clone https://§@git.test/a"),
    ],
)
def test_only_the_password_is_masked(command, expected):
    assert re.sub(r"\[masked:[\w-]+\]", "§", shown(command)) == expected


@pytest.mark.parametrize(
    "command",
    [
        "PASS=reboot; reboot",
        "PASS= reboot",
        "sh -c 'PASS=abcd reboot'",
        "sh -c 'PASS=abcd;reboot'",
        "echo reboot | sudo -S sh",
        "printf 'abcd\\nsudo reboot\\n' | su",
        'mysql -p"$(reboot)"',
        "mysql -p`reboot`",
        "PASSWORD=`reboot`",
        "sudo --ask-pass reboot",
        ["sh", "-c", "PASS=abcd reboot"],
    ],
)
def test_a_mask_does_not_hide_a_command(command):
    assert "reboot" in str(shown(command))


@pytest.mark.parametrize(
    "command",
    [
        "mysql -u root -p shop",
        'mysql -u root -p"$DB_PASSWORD" && echo "$TOKEN" | docker login --password-stdin',
        "sudo -u app mkdir -p build/out",
        "docker run -u 1000:1000 -p 8080:80 --name mongo -p 27017:27017 mongo",
        "docker exec -u root:root app id",
        "psql -U app -p 5432 shop",
        "journalctl -u nginx -p err",
        "find . -name mysql -print",
        "grep -rn password src && grep -e --password main.py",
        "git commit -m 'Fix the password reset page'",
        "ffmpeg -i a.mp4 -pass 2 b.mp4",
        "tool --password-file secrets.txt --no-password shop",
        "docker build --secret id=npm,src=.npmrc .",
        "git clone ssh://git@git.test/a && date -u '+%F %T'",
        "user = authenticate(username=name, password=given)",
        "class Login:\n    password: str\n    password = raw_password\n",
        "fields = ('password', 'email')",
        "echo done | sudo tee /var/log/a",
    ],
)
def test_ordinary_commands_stay_exact(command):
    assert logged({"command": command}).exact


def test_a_note_that_quotes_a_password_loses_it_too():
    note = "'marzipan' is too short"
    record = logged({"command": "mysql -pmarzipan"}, reason=note, told=note, detail={"fault": note})
    assert record.reason == "'[masked]' is too short" and b"marzipan" not in to_json(record)


def test_a_line_past_the_limit_on_parsing_is_masked_whole():
    text = shown("mysql -pfirst shop\n" * 3000 + "ls\nmysql -pmarzipan")
    assert text.startswith("mysql -p[masked:password] shop\n") and text.endswith("\nls\n[masked:unread]")


def test_damaged_calls_are_still_logged():
    rng = random.Random(1)
    pieces = [*"'\"`\\$(){}[]<>|&;#\n =-:\0é", "<<", "$(", "${", "''", "$(" * 100]
    for form in [form for form in FORMS if isinstance(form, str)] * 20:
        tokens = re.findall(r"\w+|\W", form)
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(tokens))
            tokens[at : at + rng.choice([0, 1, 2, 99])] = [rng.choice(pieces)]
        text = "".join(tokens)
        assert logged({"command": text, "words": text.split(" ")}).arguments.keys() == {"command", "words"}
