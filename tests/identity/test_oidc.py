"""OIDC and Kubernetes tokens, from an issuer that the tests run."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.support.marks import cases, only, streamed
from tests.support.program import DENIED, eventually
from tests.support.provider import Provider
from tests.support.script import Reply, shell
from tests.support.teams import ENVIRONMENT, ORG_KEY, POLICY, RED_KEY, call, heard, status

KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
FORGER = rsa.generate_private_key(65537, 2048)
SHARED_SECRET = "a secret that the issuer has published"
CLUSTER = "https://kubernetes.example"


def key_set(*algorithms):
    public = {
        name: jwt.get_algorithm_by_name(name).to_jwk(KEYS[name].public_key(), True) for name in algorithms
    }
    secret = jwt.get_algorithm_by_name("HS256").to_jwk(SHARED_SECRET, True)
    return {"keys": [*({**key, "kid": name} for name, key in public.items()), {**secret, "kid": "HS256"}, {}]}


class Issuer(Provider):
    def publish(self, *algorithms):
        self.routes["/openid-configuration"] = Reply({"jwks_uri": f"{self.origin}/keys"})
        self.routes["/keys"] = Reply(key_set(*algorithms))

    def settings(self, **more):
        return {"name": "sso", "url": self.origin, "audience": "callgate", **more}

    def token(self, alg="RS256", key=None, kid=None, **claims):
        claims = {"iss": self.origin, "aud": "callgate", "sub": "bot", "exp": time.time() + 600, **claims}
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key or KEYS.get(alg), alg, {"kid": kid or alg})


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        issuer.publish(*KEYS)
        yield issuer


@pytest.fixture(scope="module")
def service_account_token(tmp_path_factory):
    (file := tmp_path_factory.mktemp("pod") / "token").write_text("the-proxys-own-token\n")
    return str(file)


@pytest.fixture
def proxy(shared, issuer, service_account_token):
    sso = issuer.settings(
        team_claim="org.team", team="guests", subject_claim="email", require={"sub": "bot*"}
    )
    pods = {"name": "k8s", "url": CLUSTER, "kind": "kubernetes", "token_file": service_account_token}
    teams = {"red": {"namespaces": "red-*", "provider_keys": {"default": {"env": "RED_KEY"}}}, "guests": {}}
    issuers = [sso, issuer.settings(jwks_url=f"{issuer.origin}/openid/v1/keys", **pods)]
    return shared(config={"identity": {"issuers": issuers}, "teams": teams}, policy=POLICY, env=ENVIRONMENT)


@pytest.mark.parametrize("alg", KEYS)
def test_a_token_admits_its_agent_and_stays_with_the_proxy(proxy, provider, issuer, alg):
    token = issuer.token(alg, org={"team": "red"})
    assert status(proxy, token) == 200
    assert provider.last.headers["Authorization"] == f"Bearer {RED_KEY}" and token not in heard(provider)


@pytest.mark.parametrize("team", ["Red", "redd", "strangers"])
def test_a_token_of_a_team_that_is_not_configured_is_refused(proxy, provider, issuer, team):
    response = call(proxy, "/v1/models", issuer.token(org={"team": team}))
    assert (response.status_code, response.json()["error"]["code"]) == (403, "unknown_team")
    assert not provider.requests


def test_a_team_in_a_list_of_one_is_that_team(proxy, provider, issuer):
    assert status(proxy, issuer.token(org={"team": ["red"]})) == 200
    assert RED_KEY in heard(provider)


@cases(
    "flaw",
    expired={"exp": time.time() - 1},
    endless={"exp": None},
    odd_expiry={"exp": "never"},
    early={"nbf": time.time() + 7200},
    wrong_audience={"aud": "another"},
    no_audience={"aud": None},
    wrong_issuer={"iss": "https://elsewhere.example"},
    wrongly_signed={"key": FORGER},
    unknown_key={"key": FORGER, "kid": "new"},
    another_keys_id={"alg": "ES256", "kid": "RS256"},
    unsigned={"alg": "none", "kid": "RS256"},
    symmetric={"alg": "HS256", "key": SHARED_SECRET},
    symmetric_as_rsa={"alg": "HS256", "key": SHARED_SECRET, "kid": "RS256"},
    not_required={"sub": "stranger"},
    unprintable={"sub": "bot\x1b[2J"},
    two_teams={"org": {"team": ["red", "guests"]}},
    odd_subject={"email": {"address": "bob"}},
    no_service_account={"iss": CLUSTER},
)
def test_a_bad_token_gets_401_and_the_provider_hears_nothing(proxy, provider, issuer, flaw):
    response = call(proxy, "/v1/models", token := issuer.token(**flaw))
    assert response.status_code == 401 and token not in response.text + proxy.stderr
    assert not provider.requests


@pytest.mark.parametrize("junk", ["a.b.c", "e30.e30.", "e30.W10.x", "x" * 60_000 + ".y.z"])
def test_what_only_looks_like_a_token_gets_401(proxy, junk):
    assert status(proxy, junk) == 401


def test_a_token_that_was_accepted_still_expires(proxy, issuer):
    def accepted_token():
        return status(proxy, token := issuer.token(exp=time.time() + 2)) == 200 and token

    token = eventually(accepted_token)
    eventually(lambda: status(proxy, token) == 401)


def test_a_pod_belongs_to_the_team_of_its_namespace(proxy, provider, issuer):
    def pod(namespace):
        return issuer.token(iss=CLUSTER, aud=["callgate"], sub=f"system:serviceaccount:{namespace}:worker")

    assert status(proxy, pod("default")) == 403 and not provider.requests
    assert status(proxy, pod("red-prod")) == 200 and RED_KEY in heard(provider)
    decision = call(proxy, "/v1/evaluate", pod("red-prod"), {"tool_name": "send"}).json()["decision_id"]
    [entry] = proxy.log(containing=decision)
    assert (entry["agent"], entry["team"]) == ("k8s:red-prod/worker", "red")
    with_token = {each.path for each in issuer.requests if "Authorization" in each.headers}
    assert with_token == {"/openid/v1/keys"}


@streamed
@only("chat")
def test_a_claim_names_the_subject_and_the_caller_cannot_name_another(connect, proxy, provider, issuer):
    for email, ran in ("user:alice", ["ls payroll"]), ("user:bob", []):
        provider.play(shell("ls payroll"), "Done.")
        agent = connect(proxy, key=issuer.token(email=email), user="user:alice")
        agent.run()
        assert agent.ran == ran
    assert status(proxy, issuer.token(email="user:bob"), headers={"X-Callgate-Subject": "user:alice"}) == 403


@streamed
def test_the_ledger_outlives_a_token(connect, proxy, provider, issuer):
    provider.play(shell(DENIED), "Done.", "Yes.")
    agent = connect(proxy, key=issuer.token(jti="first"))
    agent.run()
    agent.key, agent.history[1:] = issuer.token(jti="second"), [agent.model_message("Done.")]
    agent.run("Sure?")
    assert f"call: {DENIED}" in provider.last.story and ORG_KEY in heard(provider)


def test_keys_are_cached_follow_a_rotation_and_outlast_an_outage(serve):
    with Issuer() as issuer:
        issuer.publish("RS256")
        proxy = serve(config={"identity": {"issuers": [issuer.settings()]}})
        old = issuer.token()
        assert status(proxy, old) == 200
        issuer.requests.clear()
        assert {status(proxy, issuer.token(jti=str(n))) for n in range(5)} == {200} and not issuer.requests
        issuer.publish("ES256")
        assert [status(proxy, issuer.token("ES256")), status(proxy, old)] == [200, 401]
        issuer.routes["/keys"] = Reply({}, 500)
        assert [status(proxy, issuer.token("EdDSA")), status(proxy, issuer.token("ES256"))] == [503, 200]


def test_a_key_taken_out_of_a_file_stops_counting(serve, issuer, tmp_path):
    (file := tmp_path / "jwks.json").write_text(json.dumps(key_set("RS256")), "utf-8-sig")
    settings = issuer.settings(jwks_file=str(file), refresh_seconds=0.2)
    proxy, token = serve(config={"identity": {"issuers": [settings], "admit_unknown": True}}), issuer.token()
    assert status(proxy, token) == 200
    file.write_text(json.dumps(key_set("ES256")))
    eventually(lambda: status(proxy, token) == 401)
