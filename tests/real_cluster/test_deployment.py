"""The image and the manifests, on a real image builder and a real Kubernetes API."""

import base64
import json
import subprocess

import pytest
import yaml

from tests.support.program import CALLGATE, eventually
from tests.support.teams import call

pytestmark = pytest.mark.timeout(1200)
REFUND = {"tool_name": "issue_refund", "arguments": {"amount": 900}}


def test_the_demo_runs_in_the_image_without_root(image):
    assert image.run("id", "-u") == "10001"
    models_view, agents_view = image.run(*image.config["Entrypoint"], "demo").split("What the agent saw")
    assert "denied" in models_view and "denied" not in agents_view


def test_the_controllers_get_every_pod_admitted(cluster):
    agents = "config/kubernetes/agents"
    cluster.kubectl("apply", "-f", f"{agents}/example-job.yaml", "-f", f"{agents}/example-intercepted.yaml")
    eventually(lambda: cluster.pods("callgate") and len(cluster.pods("payments")) == 3, 120)
    # That admission is in force: a pod with no security context is turned away.
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        cluster.kubectl("-n", "callgate", "run", "plain", "--image=none")


def mount_volumes(cluster, pod, root):
    """Writes the pod's ConfigMaps and Secret where a kubelet would, under `root`."""
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in pod["containers"][0]["volumeMounts"]:
        (folder := root / mount["mountPath"].lstrip("/")).mkdir(parents=True, exist_ok=True)
        match volumes[mount["name"]]:
            case {"configMap": {"name": name}}:
                kind, decode = "configmap", str.encode
            case {"secret": {"secretName": name}}:
                kind, decode = "secret", base64.b64decode
            case _:
                continue
        stored = json.loads(cluster.kubectl("-n", "callgate", "get", kind, name, "-o", "json"))
        for file, content in stored["data"].items():
            (folder / file).write_bytes(decode(content))
            (folder / file).chmod(0o440)


def test_a_service_accounts_token_is_its_teams_key(cluster, serve, tmp_path):
    subprocess.run([CALLGATE, "audit", "keygen", tmp_path / "audit.key"], check=True, capture_output=True)
    keys = [f"--from-literal={vendor}=sk-dummy" for vendor in ("openai", "anthropic")]
    secret = ["secret", "generic", "callgate", f"--from-file={tmp_path / 'audit.key'}", *keys]
    cluster.kubectl("-n", "callgate", "create", *secret)
    pod = eventually(lambda: cluster.pods("callgate"), 120)[0]["spec"]
    mount_volumes(cluster, pod, tmp_path)

    # Only the API server's address and the paths of the pod's own credentials differ from a real pod's.
    (tmp_path / "token").write_text(cluster.kubectl("-n", "callgate", "create", "token", "callgate"))
    path = tmp_path / "etc/callgate/config/config.yaml"
    config = yaml.safe_load(path.read_text())
    config["identity"]["issuers"][0] |= {
        "jwks_url": f"{cluster.origin}/openid/v1/jwks",
        "ca_bundle": str(cluster.ca),
        "token_file": str(tmp_path / "token"),
    }
    path.chmod(0o640)
    path.write_text(yaml.safe_dump(config))
    proxy = serve("--console-port", "0", policy=None, env={"CALLGATE_CONFIG": str(path)})

    def evaluate(namespace, *options):
        eventually(lambda: "default" in cluster.kubectl("-n", namespace, "get", "serviceaccounts"))
        token = cluster.kubectl("-n", namespace, "create", "token", "default", *options)
        return call(proxy, "/v1/evaluate", token, REFUND)

    assert evaluate("payments", "--audience=callgate").json()["rule_id"] == "refund-cap"
    assert evaluate("payments").status_code == 401  # A token for the API server itself.
    assert evaluate("default", "--audience=callgate").status_code == 403  # No team has that namespace.
