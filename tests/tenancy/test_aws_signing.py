"""Requests that are signed for AWS: whose credentials sign each round, and who may make them."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from tests.intercept.rig import OneRun, internet
from tests.support import aws
from tests.support.apis.converse import ConverseAgent
from tests.support.conversation import CALL, ERROR
from tests.support.program import DENIED, eventually
from tests.support.script import Reply, shell
from tests.support.teams import call, heard, mint

ACCOUNT = 111122223333
OURS, STRANGERS, OF_PROFILE = (aws.key_id("AKIA", ACCOUNT, serial) for serial in range(3))
SESSION, AGENTS_SESSION = (aws.key_id("ASIA", ACCOUNT, serial) for serial in range(2))
ARN = f"arn:aws:bedrock:eu-west-3:{ACCOUNT}:application-inference-profile/a1b2c3"
GO = {
    "messages": [{"role": "user", "content": [{"text": "Go."}]}],
    "toolConfig": {"tools": [ConverseAgent.tool]},
}
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}
CONVERSE = "/model/m/converse"


def client(key, url=None, verify=None, proxies=None):
    config = Config(retries={"total_max_attempts": 1}, proxies=proxies or {})
    secrets = key, aws.secret_of(key), aws.token_of(key)
    return aws.session().create_client(
        "bedrock-runtime", "eu-west-3", None, True, verify, url, *secrets, config
    )


def signed(url, body, key=OURS, secret=None, service="bedrock", region="eu-west-3"):
    request = AWSRequest("POST", url, {"Content-Type": "application/json"}, json.dumps(body).encode())
    SigV4Auth(Credentials(key, secret or aws.secret_of(key), aws.token_of(key)), service, region).add_auth(
        request
    )
    return {"content": request.data, "headers": dict(request.headers), "method": "POST"}


def answer_of(bedrock, model=ARN):
    stream = bedrock.converse_stream(modelId=model, **GO)["stream"]
    return "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in stream)


def signers(provider):
    return [request.signer[0] for request in provider.requests]


def with_program(folder, script):
    """An environment whose credentials are a session that a program starts."""
    fields = {
        "AccessKeyId": SESSION,
        "SecretAccessKey": aws.secret_of(SESSION),
        "SessionToken": aws.token_of(SESSION),
    }
    (folder / "login.py").write_text(f"{script}\nprint({json.dumps(fields | {'Version': 1})!r})")
    (folder / "aws").write_text(f"[default]\ncredential_process = {sys.executable} {folder / 'login.py'}")
    return {"AWS_CONFIG_FILE": str(folder / "aws")}


@pytest.fixture
def proxy(shared):
    return shared(env=aws.variables(OURS))


def test_each_round_is_signed_afresh_as_the_agent(proxy, provider):
    provider.play(shell(DENIED), "Done.")
    assert answer_of(client(OURS, proxy.origin)) == "Done."
    assert [request.signer for request in provider.requests] == [(OURS, "eu-west-3", "bedrock")] * 2


def test_a_turn_is_restored_though_each_signature_differs(proxy, provider):
    provider.play(shell(DENIED), "Done.", "Yes.")
    bedrock = client(OURS, proxy.origin)
    turn = bedrock.converse(modelId=ARN, **GO)["output"]["message"]
    bedrock.converse(modelId=ARN, **GO | {"messages": [*GO["messages"], turn, *GO["messages"]]})
    assert provider.last.story == ["user: Go.", CALL, ERROR, "text: Done.", "user: Go."]


@pytest.mark.parametrize(
    "path, service",
    [("/openai/v1/chat/completions?a=b%2Fc", "bedrock"), ("/anthropic/v1/messages", "bedrock-mantle")],
)
def test_the_other_apis_on_bedrock_are_signed_too(proxy, provider, path, service):
    provider.play(shell(DENIED), "Done.")
    assert "Done." in call(proxy, path, **signed(proxy.origin + path, CHAT, service=service)).text
    assert provider.last.errors and provider.last.signer == (OURS, "eu-west-3", service)


@pytest.mark.parametrize("path", [CONVERSE, "/model/amazon.titan-embed-text-v2:0/invoke"])
@pytest.mark.parametrize("fault", ["another key", "a guessed secret", "another body", "another path", "old"])
def test_only_a_caller_with_the_same_secret_gets_a_signature(proxy, provider, path, fault):
    body = GO if path == CONVERSE else {"inputText": "Go."}
    options = {"another key": {"key": STRANGERS}, "a guessed secret": {"secret": "guess"}}.get(fault, {})
    request = signed(proxy.origin + ("/model/x/invoke" if fault == "another path" else path), body, **options)
    if fault == "another body":
        request["content"] = request["content"].replace(b"Go.", b"No.")
    elif fault == "old":
        request["headers"]["X-Amz-Date"] = "20200101T000000Z"
    reply = call(proxy, path, **request)
    assert reply.status_code == 403 and not provider.requests and OURS not in reply.text


def test_a_bearer_token_passes_and_no_signature_is_added_without_one(proxy, provider):
    provider.play("One.", "Two.")
    call(proxy, CONVERSE, "ABSK-dummy", GO), call(proxy, CONVERSE, body=GO)
    assert [each.headers.get("Authorization") for each in provider.requests] == ["Bearer ABSK-dummy", None]


def test_a_profile_that_a_login_writes_later_is_found(serve, provider):
    proxy = serve(env=aws.variables(OURS))
    provider.play(lambda request: "Done.")
    answer_of(client(OURS, proxy.origin))
    (folder := proxy.folder / "home/.aws").mkdir()
    keys = f"aws_access_key_id={OF_PROFILE}\naws_secret_access_key={aws.secret_of(OF_PROFILE)}"
    (folder / "credentials").write_text(f"[work]\n{keys}")
    answer_of(client(OF_PROFILE, proxy.origin))
    assert signers(provider) == [OURS, OF_PROFILE]


def test_a_slow_credential_chain_delays_nobody_else(serve, provider, tmp_path):
    began, go_on = tmp_path / "began", tmp_path / "go-on"
    wait = f"import os, time\nopen('{began}', 'w')\nwhile not os.path.exists('{go_on}'): time.sleep(0.02)"
    proxy = serve(env=with_program(tmp_path, wait))
    provider.play(lambda request: "Done.")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(answer_of, client(SESSION, proxy.origin))
        try:
            eventually(began.exists)
            assert "Done." in call(proxy, CONVERSE, "ABSK-dummy", GO, timeout=10).text and not waiting.done()
        finally:
            go_on.touch()
    assert waiting.result() == "Done."
    with pytest.raises(ClientError, match="another identity"):  # Only `run` knows its agent.
        answer_of(client(AGENTS_SESSION, proxy.origin))


def test_a_missing_extra_is_named(serve, provider, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['botocore'] = None")
    proxy = serve(env={"PYTHONPATH": str(tmp_path), **aws.variables(OURS)})
    with pytest.raises(ClientError, match=r"callgate\[aws\]"):
        answer_of(client(OURS, proxy.origin))
    provider.play(shell(DENIED), "Done.")
    assert "Done." in call(proxy, CONVERSE, "ABSK-dummy", GO).text


def test_the_proxys_credentials_are_lent_only_to_agents_and_within_their_teams_limits(serve, provider):
    teams = {"red": {"models": ["m"], "resources": ["s3://red/*"]}}
    config = {"provider_keys": {"bedrock": {"aws_profile": "default"}}, "teams": teams}
    proxy = serve(config=config, env=aws.variables(SESSION) | {"AWS_DEFAULT_REGION": "eu-west-1"})
    provider.play(lambda request: "Done." if request.turns else shell(DENIED))
    assert call(proxy, CONVERSE, body=GO).status_code == 401
    assert call(proxy, CONVERSE, **signed(proxy.origin + CONVERSE, GO, STRANGERS)).status_code == 403
    call(proxy, CONVERSE, "ABSK-dummy", GO)
    assert not any(request.signer for request in provider.requests)

    provider.requests.clear()
    key = mint(proxy, "billing", "--team", "red")
    assert "Done." in call(proxy, CONVERSE, key, GO).text
    assert answer_of(client(key, proxy.origin), "m") == "Done."
    assert {request.signer for request in provider.requests} == {(SESSION, "eu-west-1", "bedrock")}
    assert key not in heard(provider)
    assert "not allowed" in call(proxy, "/model/other/converse", key, GO).text
    assert "not allowed" in call(proxy, "/model/other/invoke", key, {"inputText": "Go."}).text
    for bucket, status in ("red", 200), ("blue", 404):
        file = {"document": {"name": "a", "source": {"s3Location": {"uri": f"s3://{bucket}/a.pdf"}}}}
        assert (
            call(proxy, CONVERSE, key, GO | {"messages": [{"role": "user", "content": [file]}]}).status_code
            == status
        )
    provider.play(Reply({"message": f"x-amz-security-token:{aws.token_of(SESSION)}"}, 403))
    assert "x-amz-security-token:***" in call(proxy, CONVERSE, key, GO).text


@pytest.fixture
def net(tmp_path):
    with internet(tmp_path) as made:
        yield made
        assert not made.provider.refusals


def through(run, key):
    return client(key, verify=str(run.ca), proxies={"https": run.url})


@pytest.mark.slow
def test_under_run_a_session_of_the_same_account_stands_in_and_the_user_is_told(net, tmp_path):
    run = OneRun(tmp_path, net.env | with_program(tmp_path, ""))
    net.provider.play(shell(DENIED), "Done.")
    try:
        assert answer_of(through(run, AGENTS_SESSION)) == "Done."
        for other in aws.key_id("ASIA", ACCOUNT + 1, 0), STRANGERS:
            with pytest.raises(ClientError, match="another identity"):
                answer_of(through(run, other))
    finally:
        warnings = run.process.communicate(timeout=30)[1]
    assert signers(net.provider) == [AGENTS_SESSION, SESSION] and "whose role callgate cannot see" in warnings


@pytest.mark.slow
def test_a_request_that_goes_up_unchanged_keeps_the_agents_signature(net, tmp_path):
    net.provider.play(shell(DENIED))
    with OneRun(tmp_path, net.env, mode="observe") as run:
        answer_of(through(run, STRANGERS))
    assert signers(net.provider) == [STRANGERS]


@pytest.mark.slow
def test_with_no_upstream_a_request_goes_to_the_region_that_it_names(net, serve):
    proxy = serve(upstream=None, env=net.env | aws.variables(OURS))
    net.provider.play(lambda request: "Done.")
    answer_of(client(OURS, proxy.origin))
    vertex = "/v1/projects/p/locations/europe-west1/publishers/anthropic/models/m@1:rawPredict"
    call(proxy, vertex, "ya29.dummy", {"anthropic_version": "vertex-2023-10-16", "messages": []})
    hosts = ["bedrock-runtime.eu-west-3.amazonaws.com", "europe-west1-aiplatform.googleapis.com"]
    bucket = signed(proxy.origin + CONVERSE, GO, region="s3-us-west-1")
    assert "names no region" in call(proxy, CONVERSE, **bucket).text
    assert "names no region" in call(proxy, CONVERSE, "ABSK-dummy", GO).text
    assert [request.headers["Host"] for request in net.provider.requests] == hosts
