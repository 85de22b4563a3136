"""`recipients` and `recipients_outside`. Nothing is ever sent."""

import json
from base64 import b64encode, urlsafe_b64encode

import pytest

from policy import Call, ConfigError
from tests.policy.judging import asking, call, context, policy, verdict

OUTSIDE = policy("disable: [default]\nrules: [{id: r, effect: deny, recipients_outside: example.com}]")
RIVAL = policy("disable: [default]\nrules: [{id: r, effect: deny, recipients: rival.example}]")
OURS = policy(
    "disable: [default]\ndefault: deny\nrules: [{id: r, effect: allow, recipients: '*@example.com'}]"
)
US = "dana@example.com"


def mime(who):
    return f"From: me@example.net\r\nTo: {US}\r\nBCC: Dana <{US}>,\r\n {who}\r\n\r\nTo: no@example.net ???>>>"


def shapes(who):
    return [
        {"to": who, "from": "me@example.net", "reply_to": "me@example.net", "body": "Ask no@example.net"},
        {"to": [US], "cc": None, "bcc": [who]},
        {"To": f"{US}, {who};"},
        {"to": f"{US};{who}"},
        {"to": f"{US} {who}"},
        {"to": f"{US}\n{who}"},
        {"to": f'"Doe, Dana" <{US}>, Lee Li <{who.upper()}>'},
        {"to": f'"{US}" <{who}>'},
        {"to": f"Team: {US}, {who};"},
        {"to": f"{who} (Lee)"},
        {"to": f"mailto:{who}."},
        {"to": who.replace("@", "\uff20")},
        {"to": json.dumps([US, who])},
        {"to": {US: "Dana", who: "Lee"}},
        {"recipient_email": US, "extra_recipients": [who]},
        {"email": who},
        {"emails": [US, who]},
        {"to": US, "ccEmails": who},
        {"to": US, "headers": {"Bcc": who}},
        {"to": US, "headers": [{"name": "Bcc", "value": who}]},
        {"to": US, "subject": f"Hello\r\nBcc: {who}"},
        {"message": {"toRecipients": [{"emailAddress": {"name": "Lee", "address": who}}]}},
        {"message": json.dumps({"to": US, "bccRecipients": [{"emailAddress": {"address": who}}]})},
        {
            "from": {"email": "me@example.net"},
            "personalizations": [{"to": [{"email": US}], "bcc": [{"email": who}]}],
        },
        {"Destination": {"ToAddresses": [US], "BccAddresses": [who]}},
        {"attendees": [{"email": who, "responseStatus": "accepted", "optional": True}]},
        {"attendees": [{"type": "required", "emailAddress": {"address": who}}]},
        {"raw": mime(who)},
        {"message": {"raw": urlsafe_b64encode(mime(who).encode()).decode().rstrip("=")}},
        {"RawMessage": {"Data": b64encode(mime(who).encode()).decode()}},
    ]


def commands(who):
    return [
        f"echo hi | mail -s 'for no@example.net' -r me@example.net {US} {who}",
        f"mailx -b {who} {US} < note.txt",
        f"mail -a 'Bcc: {who}' {US}",
        f"mutt -c{who} -- {US}",
        f"printf 'To: {US}\\nCc: {who}\\n\\nHello' | sendmail -t",
        f"swaks --from me@example.net --to {US},{who}",
        f"git send-email --to={US} --cc {who} fix.patch",
        f"aws ses send-email --from me@example.net --to {US} {who}",
        f"aws ses send-email --destination ToAddresses={US},BccAddresses={who}",
        f"curl smtp://mail.example.com --mail-from me@example.net --mail-rcpt {who}",
        f"curl https://mail.example.com -F from=me@example.net -F to={who}",
        f"curl https://mail.example.com -d 'to={US}&bcc={who.replace('@', '%40')}'",
        f"""curl example.com --json '{{"personalizations": [{{"to": [{{"email": "{who}"}}]}}]}}'""",
    ]


def calls(who):
    return [Call("send_email", each) for each in shapes(who)] + commands(who)


@pytest.mark.parametrize("made", calls("lee@rival.example"), ids=str)
def test_one_outsider_meets_a_deny_and_no_allow(made):
    assert [verdict(rules, made) for rules in (OUTSIDE, RIVAL, OURS)] == [
        "deny r",
        "deny r",
        "deny default.deny",
    ]


@pytest.mark.parametrize("made", calls("lee@example.com"), ids=str)
def test_insiders_pass(made):
    assert (verdict(OUTSIDE, made), verdict(RIVAL, made)) == ("allow", "allow")
    assert isinstance(made, str) or verdict(OURS, made) == "allow"


@pytest.mark.parametrize(
    "other",
    [
        "lee@example.com.rival.example",
        "lee@notexample.com",
        "lee@sub.example.com",
        "lee@ex\u0430mple.com",
        '"lee@rival.example"@example.com',
        "lee%rival.example@example.com",
        "lee@example.com(x).rival.example",
        "lee @ rival.example",
        "all-customers",
        "example.com",
        {"id": 7},
        7,
    ],
)
def test_what_is_not_surely_inside_is_outside(other):
    made = call("send_email", to=US, bcc=[other])
    assert (verdict(OUTSIDE, made), verdict(OURS, made)) == ("deny r", "deny default.deny")


@pytest.mark.parametrize(
    "made",
    [
        call("gmail_send_draft", id="7"),
        call("send_email", to=US, reply_all=True),
        call("send_email", to=US, raw="not a message"),
        call("exec", input=f"await tools.send_email({{to: '{US}', cc: lookUp()}})"),
        call("exec", input=f"await tools.send_email({{to: '{US}', ...more}})"),
        f'mail {US} "$OTHER"',
        f"sendmail -t {US} < unseen.eml",
        "git send-email fix.patch",
        "python -c 'import smtplib'",
    ],
    ids=str,
)
def test_recipients_that_cannot_be_told_meet_every_deny(made):
    assert (verdict(RIVAL, made), verdict(OURS, made)) == ("deny r", "deny default.deny")


@pytest.mark.parametrize(
    "made",
    [
        call("get_customer", email="lee@rival.example"),
        call("list_orders", **{"from": "2026-01-01", "to": "2026-02-01"}),
        call("move_file", source="a", destination="b"),
        call("send_invoice", id=7),
        call("search_emails", to="lee@rival.example"),
        call("Write", file_path="a.json", content='{"to": "lee@rival.example"}'),
        """echo '{"to": "lee@rival.example"}' > a.json""",
        "grep -r to=lee@rival.example .",
        "git log --author lee@rival.example",
        "pandoc --to html a.md",
        "./configure --cc=gcc",
        "cp $A --to $B",
    ],
    ids=str,
)
def test_other_calls_have_no_recipients(made):
    assert verdict(OUTSIDE, made) == "allow"


def test_a_tag_does_not_hide_an_address():
    rules = policy("rules: [{id: r, effect: deny, recipients: [Ceo@Example.com, '*.gov.example', '#all']}]")
    for to in "ceo+x@example.com", "a@tax.gov.example", "#all":
        assert verdict(rules, call("send_message", to=to)) == "deny r"
    assert verdict(rules, call("send_message", to=US)) == "allow"


def test_a_condition_counts_them():
    rules = asking("size(step.recipients) > 1")
    calls = call("send_email", to=US), call("send_email", to=US, cc="a@example.com"), call("mail_reply", id=1)
    assert [verdict(rules, made) for made in calls] == ["allow", "ask r", "deny r"]


def test_check_shows_the_recipients():
    [action] = OUTSIDE.explain(call("send_email", to=f"Dana <{US}>"), context()).actions
    assert action.description == f"send_email (recipients {US})"


@pytest.mark.parametrize("pattern", ["a@x.com;b@x.com", "https://example.com", ".example.com"])
def test_faults(pattern):
    with pytest.raises(ConfigError, match="is not one address or domain"):
        policy(f"rules: [{{id: r, effect: deny, recipients: '{pattern}'}}]")
