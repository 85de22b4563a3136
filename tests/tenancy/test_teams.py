"""A team's key, models, tokens and policy, and the subjects for whom its agents act."""

import pytest

from tests.support.agent import API_ERRORS
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import ASKED, DENIED, eventually, write_yaml
from tests.support.script import Reply, Turn, shell
from tests.support.teams import ORG_KEY, POLICY, RED_KEY, call, heard, listed, mint, status

FRUGAL, DESK = ("saver", "--team", "frugal"), ("desk", "--team", "blue", "--names-subjects")


def test_a_teams_own_provider_key_comes_first(proxy, provider, key):
    assert status(proxy, key("scout", "--team", "red")) == 200
    assert RED_KEY in heard(provider) and ORG_KEY not in heard(provider)


def test_a_team_is_kept_to_its_models(connect, proxy, provider, key):
    provider.play("Hello.")
    assert connect(proxy, key=key(*FRUGAL), model="small-1").run().text == "Hello."
    with pytest.raises(API_ERRORS, match=r"'large' is not allowed.*may use: scripted, small-\*"):
        connect(proxy, key=key(*FRUGAL), model="large").run()
    assert len(provider.requests) == 1


@cases(
    "path, options",
    twice=("/v1/chat/completions", {"content": '{"model": "large", "model": "scripted"}'}),
    escaped=("/v1/chat/completions", {"content": '{"model": "scripted", "mod\\u0065l": "large"}'}),
    other_case=("/v1/chat/completions", {"body": {"model": "scripted", "MODEL": "large"}}),
    left_out=("/v1/images/generations", {"body": {"prompt": "A cat."}}),
    fallback=("/v1/chat/completions", {"body": {"model": "scripted", "models": ["large"]}}),
    fallbacks=("/v1/messages", {"body": {"model": "scripted", "fallbacks": [{"model": "large"}]}}),
    in_a_tool=("/v1/messages", {"body": {"model": "scripted", "tools": [{"model": "large"}]}}),
    deployment=("/openai/deployments/large/chat/completions", {"body": {"model": "scripted"}}),
    counting=("/v1/messages/count_tokens", {"body": {"model": "large"}}),
    embeddings=("/v1/embeddings", {"body": {"model": "large", "input": [[1, 2]]}}),
    form=("/v1/audio/transcriptions", {"data": {"model": "large"}, "files": {"file": b"RIFF"}}),
    retrieved=("/v1/models/large", {}),
)
def test_no_way_of_naming_another_model_gets_through(proxy, provider, key, path, options):
    response = call(proxy, path, key(*FRUGAL), **options)
    assert response.json()["error"]["code"] == "model_not_allowed" and not provider.requests


def test_allowed_models_work_in_a_form_and_only_they_are_listed(proxy, provider, key):
    form = {"data": {"model": "small-ears"}, "files": {"file": b"RIFF\r\n\r\n--" * 1000}}
    assert call(proxy, "/v1/audio/transcriptions", key(*FRUGAL), **form).status_code == 200
    assert b"RIFF\r\n\r\n--" * 1000 in provider.last.raw
    provider.routes["/models"] = Reply({"data": [{"id": "large"}, {"id": "small-1"}]})
    assert call(proxy, "/v1/models", key(*FRUGAL)).json() == {"data": [{"id": "small-1"}]}


@pytest.mark.slow
def test_a_teams_tokens_are_counted_over_all_rounds_and_routes(connect, proxy, provider, key, api, stream):
    team = f"counted-{api}-{stream}"
    own = key(team, "--team", team)
    provider.play(Turn(shell(DENIED), usage=(100, 7)), Turn("Done.", usage=(120, 3)))
    connect(proxy, key=own).run()
    provider.routes["/embeddings"] = Reply({"data": [[0.5] * 9000], "usage": {"prompt_tokens": 5}})
    call(proxy, "/v1/embeddings", own, {"model": "scripted", "input": "x"})

    def counted():
        return [each for each in listed(proxy, "usage") if (each["team"], each["requests"]) == (team, 2)]

    [spent] = eventually(counted)
    assert (spent["input_tokens"], spent["output_tokens"]) == (225, 10)


def test_a_teams_file_tightens_lifts_only_what_is_marked_and_is_reloaded(serve, tmp_path):
    rules = [
        {"id": "no-make", "effect": "deny", "command": "make"},
        {"id": "fine-here", "effect": "allow", "command": ASKED, "overrides": "ask-sensitive"},
    ]
    file = write_yaml(tmp_path / "blue.yaml", {"version": 1, "rules": rules})
    proxy = serve(
        policy={**POLICY, "liftable": "ask-sensitive"},
        config={"teams": {"blue": {"policy": file}, "green": {}}},
    )
    blue, other = mint(proxy, "ours", "--team", "blue"), mint(proxy, "theirs", "--team", "green")

    def verdicts(key):
        questions = ({"tool_name": "bash", "arguments": {"command": c}} for c in ("make", ASKED, DENIED))
        return [call(proxy, "/v1/evaluate", key, question).json()["verdict"] for question in questions]

    assert verdicts(blue) == ["deny", "allow", "deny"] and verdicts(other) == ["allow", "ask", "deny"]
    lifting = {"id": "mine", "effect": "allow", "command": DENIED, "overrides": "off-limits"}
    write_yaml(tmp_path / "blue.yaml", {"version": 1, "rules": [lifting]})
    eventually(lambda: "stays in force" in proxy.stderr)
    assert verdicts(blue) == ["deny", "allow", "deny"]
    write_yaml(tmp_path / "blue.yaml", {"version": 1})
    eventually(lambda: verdicts(blue) == ["allow", "ask", "deny"])


@streamed
@only("chat", "responses", "anthropic")  # The others have no field for a user.
@pytest.mark.parametrize("carrier", ["header", "field"])
@pytest.mark.slow
def test_the_same_call_is_allowed_for_one_subject_and_denied_for_another(
    connect, proxy, provider, key, api, carrier
):
    for subject, ran in ("user:alice", ["ls payroll"]), ("user:bob", []):
        field = {"metadata": {"user_id": subject}} if api == "anthropic" else {"user": subject}
        provider.play(shell("ls payroll"), "Done.")
        claim = field if carrier == "field" else {"headers": {"X-Callgate-Subject": subject}}
        agent = connect(proxy, key=key(*DESK), **claim)
        agent.run()
        assert agent.ran == ran
    assert "X-Callgate" not in heard(provider)
    entry = proxy.log(containing="not-bob")[-1]
    assert (entry["agent"], entry["team"], entry["subject"]) == ("desk", "blue", "user:bob")


@whole
@only("chat")
@cases(
    "agent, groups, command, is_run",
    plain=("desk", "staff", "ls", True),
    a_group_tightens=("desk", "staff, guests", "ls", False),
    no_group_brings_observe_mode=("desk", "admins", DENIED, False),
    no_group_lifts_the_agents_block=("no-shell", "admins", "ls", False),
)
def test_a_claim_can_tighten_and_never_loosen(connect, proxy, provider, key, agent, groups, command, is_run):
    provider.play(shell(command), "Done.")
    claims = {"X-Callgate-Subject": "user:carol", "X-Callgate-Groups": groups}
    caller = connect(proxy, key=key(agent, *DESK[1:]), headers=claims)
    caller.run()
    assert bool(caller.ran) is is_run


@whole
@only("chat")
def test_a_key_without_the_permission_names_no_subject(connect, proxy, provider, key):
    assert status(proxy, key("builder"), headers={"X-Callgate-Subject": "user:alice"}) == 403
    assert status(proxy, key(*DESK), headers={"X-Callgate-Subject": "x" * 513}) == 400
    provider.play(shell("ls payroll"), "Done.")
    agent = connect(proxy, key=key("builder"), user="user:bob")
    agent.run()
    assert agent.ran == ["ls payroll"]
