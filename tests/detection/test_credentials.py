import random
import string

import pytest

from proxy.detection import credentials

_draw = random.Random(1)


def drawn(length, alphabet=string.ascii_letters + string.digits):
    """Made at run time, so that no file here looks like a leak."""
    return "".join(_draw.choices(alphabet, k=length))


def hexed(length):
    return drawn(length, "0123456789abcdef")


TOKENS = [
    ("anthropic-key", f"sk-ant-api03-{drawn(93)}AA"),
    ("openai-key", f"sk-proj-{drawn(60)}_{drawn(60)}"),
    ("api-key", f"sk-{drawn(48)}"),
    ("api-key", f"sk-or-v1-{hexed(64)}"),
    ("model-provider-key", f"gsk_{drawn(52)}"),
    ("huggingface-token", f"hf_{drawn(34)}"),
    ("aws-key-id", f"AKIA{drawn(16, string.ascii_uppercase + '234567')}"),
    ("google-key", f"AIza{drawn(35)}"),
    ("azure-secret", f"abc8Q~{drawn(34)}"),
    ("github-token", f"ghp_{drawn(36)}"),
    ("github-token", f"github_pat_{drawn(22)}_{drawn(59)}"),
    ("gitlab-token", f"glpat-{drawn(20)}"),
    ("slack-token", f"xoxb-1234567890-1234567890123-{drawn(24)}"),
    ("stripe-key", f"sk_live_{drawn(24)}"),
    ("mail-key", f"SG.{drawn(22)}.{drawn(43)}"),
    ("telegram-token", f"123456789:AA{drawn(33)}"),
    ("npm-token", f"npm_{drawn(36)}"),
    ("pypi-token", f"pypi-AgEI{drawn(90)}"),
    ("vault-token", f"hvs.{drawn(90)}"),
    ("callgate-key", f"cg_{drawn(40)}"),
    ("jwt", f"eyJ{drawn(30)}.eyJ{drawn(80)}.{drawn(43)}"),
]


@pytest.mark.parametrize("frame", ["{}", "use {} now", "é😀\ud800 '{}'", '"one\\n{}\\n"', "x=%20{}&y"])
def test_a_vendors_token_is_found_exactly(frame):
    for kind, token in TOKENS:
        assert credentials.mask(frame.format(token)) == frame.format(f"[masked:{kind}]")


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ("psql postgresql://app:{}@db.internal/app", "hunter2"),
        ("redis://:{}@cache:6379", "p@ss%20w"),
        ("curl -H 'Authorization: Bearer {}' x", "abc123def456"),
        ('{{"Authorization": "Basic {}"}}', "dXNlcjpwYXNzd29yZA=="),
        ("curl -s -u admin:{} https://x.test", "letmein"),
        ("Cookie: {}\nAccept: */*", f"session={drawn(24)}; theme=dark"),
        ("export DB_PASSWORD={} && run", "swordfish"),
        ("PGPASSWORD='{}' psql", "correct horse battery"),
        ("JWT_SECRET={}\nPORT=80", "my_long_signing_words"),
        ("AWS_SECRET_ACCESS_KEY={}", f"{drawn(13)}/{drawn(7)}+{drawn(18)}"),
        ("aws_secret_access_key = {}", f"{drawn(20)}/{drawn(19)}"),
        ("MAPS_KEY = '{}'", hexed(32)),
        ('SECRET_KEY = "{}"', "django-insecure-long-words"),
        ('{{\\"password\\": \\"{}\\"}}', "opensesame"),
        ("connect(password='{}')", "correct_horse"),
        ("  password: {}\n", "Tr0ub4dor"),
        ("  POSTGRES_PASSWORD: {}\n", "swordfish"),
        ("- name: DB_PASSWORD\n  value: {}\n", "swordfish"),
        ("mysql -u root -p{} shop", "swordfish"),
        ("sshpass -p {} ssh host", "swordfish"),
        ("tool --password {} go", "swordfish"),
        ("Server=db;User Id=sa;Password={};", "swordfish"),
        ("CREATE USER a WITH PASSWORD '{}';", "swordfish"),
        ("machine x.test login me password {}", "swordfish"),
        ("<password>{}</password>", "swordfish"),
        ('apiKey: "{}",', hexed(32)),
        ("x-api-key: {}", "550e8400-e29b-41d4-a716-446655440000"),
        ("https://x.test/?access_token={}&page=2", drawn(30)),
        ("https://hooks.slack.com/services/{}", f"T0123ABCD/B0123ABCD/{drawn(24)}"),
        ("AccountName=a;AccountKey={};Suffix=x", f"{drawn(86)}=="),
    ],
)
def test_a_secret_is_known_by_its_surroundings(frame, secret):
    text = frame.format(secret)
    assert [text[span.start : span.end] for span in credentials.find(text)] == [secret]
    assert credentials.mask(credentials.mask(text)) == credentials.mask(text)


def test_random_values_are_told_from_names():
    values = [make(length) for make in (drawn, hexed) for length in (24, 32, 40, 64) for _ in range(250)]
    missed = [value for value in values if not credentials.find(f"token: {value}")]
    assert len(missed) <= len(values) // 100


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\\n", " ", "\n    12\t", "\n 7→", "\n+", '\\n"\n  "'])
@pytest.mark.parametrize("whole", [True, False])
def test_a_private_key_is_masked_however_its_lines_are_dressed(separator, whole):
    lines = ["-----BEGIN RSA PRIVATE KEY-----", *(drawn(64) for _ in range(5))]
    lines += [f"{drawn(6)}==", "-----END RSA PRIVATE KEY-----"] * whole
    assert credentials.mask(f"a {separator.join(lines)}; ls") == "a [masked:private-key]; ls"


@pytest.mark.parametrize(
    "text",
    [
        "password = request.form['password']",
        "def login(user, password: str, token: AccessToken2 | None = None):",
        "connect(password=password, api_key=settings.OPENAI_API_KEY)",
        "credentials: OpenAIChatGPTCredentials",
        "self._pass = 1",
        'export API_KEY="$API_KEY" DB_PASSWORD=${DB_PASSWORD} TOKEN=$(cat token)',
        "GITHUB_TOKEN: ${{ secrets.GITHUB_TOKEN }}",
        "DB_PASSWORD=/run/secrets/db OPENAI_API_KEY=your-key-here",
        "postgres://user:password@localhost/db and https://x.test:8080/a@b",
        'headers = {"Authorization": f"Bearer {token}"}',
        "input('Password: ')",
        f"ghp_{'x' * 36}",
        "pip install scikit-learn task-runner-with-a-very-long-name",
        f"commit {hexed(40)} sha256:{hexed(64)}",
        "max_tokens=100000000 mkdir -p build",
        "if line == '-----BEGIN PRIVATE KEY-----': stop = '-----END PRIVATE KEY-----'",
        f"PUBLIC_KEY={drawn(44)}",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert credentials.find(text) == []


@pytest.mark.parametrize(
    "command",
    ["PASSWORD=abcd|reboot", 'PASSWORD="x$(reboot)"', "echo a://b:c;reboot;@d", "TOKEN=abcd;reboot"],
)
def test_a_mask_does_not_hide_a_command(command):
    assert "reboot" in credentials.mask(command)


def test_field_names():
    secret = ["password", "dbPassword", "api_key", "X-Api-Key", "client_secret", "ACCESS_TOKEN", "cvv"]
    plain = ["max_tokens", "nextPageToken", "key", "bypass", "secret_name", "pwd", "shipping", "author"]
    assert [name for name in secret + plain if credentials.is_secret_name(name)] == secret
