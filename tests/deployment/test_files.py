"""The Dockerfile and the deployment files in config/. No container engine or cluster takes part."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import kubernetes_validate
import pytest
import yaml

import policy
from proxy import settings
from tests.support import program
from tests.support.need import need
from tests.support.teams import call

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"
MANIFESTS = {
    path: [each for each in yaml.safe_load_all(path.read_text()) if "kind" in each]
    for path in sorted((CONFIG / "kubernetes").rglob("*.yaml"))
}
OBJECTS = [each for documents in MANIFESTS.values() for each in documents]
COMPOSE = yaml.safe_load((CONFIG / "compose.yaml").read_text())


def find(kind, name):
    [found] = [each for each in OBJECTS if each["kind"] == kind and each["metadata"]["name"] == name]
    return found


@pytest.mark.parametrize(
    "manifest",
    [each for each in OBJECTS if not re.match("kustomize|cilium", each["apiVersion"])],
    ids=lambda each: f"{each['kind']}-{each['metadata']['name']}",
)
def test_a_manifest_fits_the_schema_of_kubernetes(manifest):
    assert kubernetes_validate.validate(manifest, "1.33", strict=True) == "1.33"


def test_every_file_is_in_a_kustomization_but_for_the_optional_ones():
    named = set()
    for path in CONFIG.rglob("kustomization.yaml"):
        [own] = MANIFESTS[path]
        files = [file for entry in own.get("configMapGenerator", ()) for file in entry["files"]]
        named |= {path, *(path.parent / name for name in own["resources"] + files)}
    assert all(path.exists() for path in named)
    assert {path.name for path in MANIFESTS.keys() - named} == {
        "cilium-tool-hosts.yaml",
        "example-job.yaml",
        "example-intercepted.yaml",
    }


def test_agents_reach_the_proxy_dns_and_tool_hosts_and_nothing_wider():
    spec = find("NetworkPolicy", "only-through-callgate")["spec"]
    assert spec["podSelector"] == {} and spec["policyTypes"] == ["Egress"]
    for rule in spec["egress"]:
        assert rule["ports"] and rule["to"]  # An empty list would mean all.
        for peer in rule["to"]:
            assert peer["ipBlock"]["cidr"].endswith("/32") if "ipBlock" in peer else peer["namespaceSelector"]
    to_proxy, to_dns, _ = spec["egress"]
    pods = find("Deployment", "callgate")["spec"]["template"]["metadata"]["labels"]
    assert (
        to_proxy["to"][0]["podSelector"]["matchLabels"]
        == find("Service", "callgate")["spec"]["selector"]
        == pods
    )
    assert [[port["port"] for port in rule["ports"]] for rule in (to_proxy, to_dns)] == [[8787], [53, 53]]
    admitted = find("NetworkPolicy", "callgate")["spec"]["ingress"][0]["from"][0]["namespaceSelector"]
    assert admitted["matchLabels"].items() <= find("Namespace", "payments")["metadata"]["labels"].items()


def test_the_pod_starts_on_its_volumes_and_answers_its_probes(serve, tmp_path):
    pod = find("Deployment", "callgate")["spec"]["template"]["spec"]
    [container], source = pod["containers"], CONFIG / "kubernetes/proxy"
    mounts = {each["name"]: tmp_path / each["mountPath"].lstrip("/") for each in container["volumeMounts"]}
    shutil.copytree(source / "policies", mounts["policies"])
    for name in "config", "secrets":
        mounts[name].mkdir()
    for vendor in "openai", "anthropic":
        (mounts["secrets"] / vendor).write_text("sk-from-the-secret\n")
    subprocess.run([program.CALLGATE, "audit", "keygen", mounts["secrets"] / "audit.key"], check=True)
    (mounts["secrets"] / "audit.key").chmod(0o440)
    # There is no cluster to ask for its keys.
    config = yaml.safe_load((source / "config.yaml").read_text()) | {"identity": {"required": True}}
    file = program.write_yaml(tmp_path / container["env"][0]["value"].lstrip("/"), config)
    proxy = serve("--console-port", "0", policy=None, env={container["env"][0]["name"]: file})
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert call(proxy, container[probe]["httpGet"]["path"]).status_code == 200
    key = proxy.cli("keys", "mint", "refunder", "--team", "payments").stdout.strip()
    refund = {"tool_name": "issue_refund", "arguments": {"amount": 900}}
    assert call(proxy, "/v1/evaluate", key, refund).json()["rule_id"] == "refund-cap"
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + settings.Settings().shutdown_seconds


@pytest.mark.parametrize("name", ["cluster.yaml", "compose.config.yaml", "kubernetes/proxy/config.yaml"])
def test_a_config_loads_and_asks_for_keys(name, tmp_path):
    shutil.copytree(CONFIG / "kubernetes/proxy/policies", tmp_path / "policies")  # As the pod mounts it.
    (tmp_path / "config").mkdir()
    identity = settings.load(Path(shutil.copy(CONFIG / name, tmp_path / "config"))).identity
    assert (identity.required or identity.issuers) and not identity.admit_unknown


def test_the_policies_that_the_example_config_names_load():
    example = settings.load(CONFIG / "cluster.yaml")
    team = policy.load(Path(example.teams["payments"].policy), above=policy.load(Path(example.policy)))
    assert len(team.layers) == 2


def test_in_compose_only_the_proxy_has_a_way_out_or_to_the_store():
    networks = {name: set(service["networks"]) for name, service in COMPOSE["services"].items()}
    open_networks = {name for name, network in COMPOSE["networks"].items() if not network.get("internal")}
    assert [name for name, own in networks.items() if own & open_networks] == ["callgate"]
    assert networks["agent"] & networks["callgate"] and not networks["agent"] & networks["postgres"]
    proxy = COMPOSE["services"]["callgate"]
    file, target, _ = proxy["volumes"][0].split(":")
    assert (CONFIG / file).exists() and target == proxy["environment"]["CALLGATE_CONFIG"]


@pytest.mark.timeout(900)
def test_the_dockerfiles_steps_give_a_proxy_that_serves(serve, tmp_path, monkeypatch):
    need(os.environ.get("CI") == "true", "it installs every dependency afresh; set CI=true to run it")
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    text = re.sub(r"(?<=[ =])/(build|opt|var)\b", rf"{tmp_path}/\1", text)
    steps = [line.split(maxsplit=1) for line in text.splitlines() if re.match("[A-Z]", line)]
    admitted = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    (tools := tmp_path / "tools").mkdir()
    (tools / "python").symlink_to(Path(sys.base_prefix, "bin/python3"))
    (build := Path(dict(steps)["WORKDIR"])).mkdir()
    for step, words in steps:
        if step == "COPY" and "--from" not in words:
            *sources, target = words.split()
            assert set(sources) <= set(admitted)
            subprocess.run(["cp", "-r", *sources, build / target], cwd=ROOT, check=True)
        elif step == "RUN":
            as_this_user = words.replace("-o 10001 -g 10001", "")
            env = os.environ | {"PATH": f"{tools}:/usr/bin:/bin"}
            subprocess.run(as_this_user, shell=True, cwd=build, env=env, check=True)
    shutil.rmtree(build)
    env = dict(pair.split("=") for pair in shlex.split(dict(steps)["ENV"])) | {"CALLGATE_HOST": "127.0.0.1"}
    installed = shutil.which(yaml.safe_load(dict(steps)["ENTRYPOINT"])[0], path=env["PATH"])
    monkeypatch.setattr(program, "CALLGATE", installed)
    proxy = serve(policy=None, env=env)
    assert not call(proxy, "/v1/evaluate", body={"tool_name": "bash", "arguments": "rm -rf /"}).json()[
        "allow"
    ]
    console = re.search(r"console at (http://[\d.:]+)", proxy.stderr)[1]
    assert call(SimpleNamespace(origin=console), "/login").status_code == 200
    subprocess.run(
        [Path(installed).with_name("python"), "-c", "import psycopg, proxy.server.tracing"],
        cwd=tmp_path,
        check=True,
    )
    assert dict(steps)["USER"] == "10001:10001"
