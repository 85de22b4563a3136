"""What `pii` finds, and what only looks like it. The numbers are published examples or made up."""

import pytest

from proxy.processors.detectors import Pii

SCANNER = Pii().scanner

# The value is between « and ».
FOUND = {
    "email": [
        "Write to «ann.lee+shop@mail.example.co.uk».",
        "Ann <«o'brien@example.ie»>",
        "'«ann@example.com»'",
        r'{"body": "Hello,\n«ann@example.com»"}',
        "请写信给«josé.müller@bücher.example»。",
        "Пишите на «иван.петров84@пример.рф».",
        "«δοκιμή@example.gr»",
        "«ann@παράδειγμα.ελ»",
        "כתבו ל-«ann@example.com»",
        "mailto:«ANN@EXAMPLE.COM»?subject=Hi",
        "https://example.com/unsubscribe?email=«ann@example.com»&x=1",
        "https://example.com/u?email=«ann%40example.com»&x=1",
    ],
    "card": [
        "«4111111111111111»",
        "Visa «4111-1111-1111-1111» 12/27 123",
        "«4111 1111 1111 1111» 123",
        "2027 «5555 5555 5555 4444»",
        "7,«2223003122003222»,ok",
        "Amex «3782 822463 10005».",
        "«6011\u202f1111\u202f1111\u202f1117»",
        r"Card:\n«4242424242424242»",
    ],
    "iban": [
        "«DE89 3704 0044 0532 0130 00» EUR",
        "«GB82WEST12345698765432».",
        "to «nl91 abna 0417 1643 00» now",
        "«BE68 5390 0754 7034» BIC",
    ],
    "national_id": [
        "«078-05-1120»",
        "My SSN is «078051120».",
        '{"social_security_number": "«078 05 1120»"}',
        "NI «AB 12 34 56 C»",
        "DNI «12345678Z»",
        "«X1234567L»",
        "CPF «529.982.247-25»",
        "«2 55 08 14 168 025 38»",
        "身份证«11010519491231002X»",
        "SIN: «046 454 286»",
        "Aadhaar number: «2341 2341 2346»",
    ],
    "ip": [
        "from «203.0.113.7»:443",
        "«192.168.1.20».",
        "«10.0.0.0»/8",
        "[«2001:db8::8a2e:370:7334»]:80",
        "«fe80::1»%eth0",
    ],
    "phone": [
        "«+1 415 555 0132» 24 hours",
        "«+14155550132»",
        "«+1 (555) 123-4567»",
        "«+44 (0)20 7946 0958».",
        "«+49 30 901820»",
        "«(415) 555-0132»",
        "«555-123-4567»",
        "«1-800-555-0199»",
        "«415.555.0132»",
        "on «415 555 0132».",
        "«415\u2011555\u20110132»",
        "«020 7946 0958»",
        "«(02) 9374 4000»",
        "«06 12 34 56 78»",
        '"phone_number": "«4155550132»"',
        "Tel. «555 0132»",
    ],
}
HARMLESS = [
    *(
        "icon@2x.png",
        "react@18.2.0",
        "git@github.com:org/repo",
        "+@pytest.mark.slow",
        r"\n@app.route",
        "getty@tty1.service",
    ),
    "postgres://app:secret@db.example.com/main",
    *(
        "4111 1111 1111 1112",
        "1700000000000008",
        "0.4111111111111111",
        "9999999999999995",
        "41111111111111110000",
    ),
    *("DE89 3704 0044 0532 0130 01", "XX82WEST12345698765432"),
    *(
        "000-12-3456",
        "666-12-3456",
        "078051120",
        "12345678A",
        "529.982.247-26",
        "978-078-05-1120",
        "110105194912310021",
    ),
    *(
        "127.0.0.1",
        "0.0.0.0",
        "255.255.255.0",
        "999.1.1.1",
        "1.3.6.1.4.1",
        "version 1.2.3.4",
        '__version__ = "3.5.0.1"',
        "numpy==1.2.3.4",
        "v1.2.3.4",
    ),
    *("12:30:45", "2024:10:30:45", "std::vector", "2a:3f:4b:11:22:33", "::1"),
    *(
        "123-456-7890",
        "2027-01-02",
        "02-01-2027 10:30",
        "1798000000",
        "+12345678",
        "12:00:00+0100",
        "ORD-415-555-0132",
    ),
    *(
        "310 415 555 0132 900",
        "x = a+14155550132",
        "phone: 2027-01-02",
        "123e4567-e89b-12d3-a456-426614174000",
    ),
]


@pytest.mark.parametrize("kind, marked", [(kind, text) for kind, texts in FOUND.items() for text in texts])
def test_it_is_found_whole_and_alone(kind, marked):
    text = marked.replace("«", "").replace("»", "")
    assert SCANNER.find(text) == [(marked.index("«"), marked.index("»") - 1, kind)]


@pytest.mark.parametrize("text", HARMLESS)
def test_a_look_alike_is_left(text):
    assert not SCANNER.find(text)
