"""The image, built by buildah, and a Kubernetes control plane on loopback. Run with `make test-deploy`."""

import json
import os
import resource
import secrets
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.postgres import free_port
from tests.support.program import clean_environment, eventually

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
INSTALLED = Path(os.environ.get("CALLGATE_TEST_DEPLOY") or CACHE / "callgate-test-deploy")
ISSUER = "https://kubernetes.default.svc.cluster.local"


def environment(folder):
    return clean_environment(folder) | {"PATH": f"{INSTALLED / 'tools/bin'}:{os.environ['PATH']}"}


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout.strip()


class Image:
    """The unchanged Dockerfile, on a Debian tree that holds the pinned wheels."""

    def __init__(self, folder):
        self.env = environment(folder) | {"BUILDAH_ISOLATION": "chroot"}
        (trust := folder / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        storage = ["--root", folder / "storage", "--runroot", folder / "run", "--storage-driver", "vfs"]
        self.command = ["buildah", *storage]
        wheels = ["--only-binary", ":all:", "-c", ROOT / "constraints.txt", "-d", folder / "wheels"]
        output(sys.executable, "-m", "venv", folder / "pip")
        output(folder / "pip/bin/pip", "download", *wheels, f"{ROOT}[aws,postgres,otel]", "hatchling")
        base = self.buildah("from", "scratch")
        self.buildah("add", base, INSTALLED / "base", "/")
        self.buildah("add", base, folder / "wheels", "/wheels")
        offline = ["PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels", "PATH=/usr/bin:/usr/sbin"]
        self.buildah("config", *(f"--env={each}" for each in offline), base)
        self.buildah("commit", "--rm", f"--signature-policy={trust}", base, "base")
        # By default buildah asks for higher limits than a container may have.
        limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
        local = [f"--ulimit={name}={resource.getrlimit(limit)[0]}" for name, limit in limits.items()]
        local += ["--pull=never", f"--signature-policy={trust}"]
        self.buildah("build", *local, "--build-arg", "BASE=localhost/base", "--tag", "callgate", ROOT)
        self.config = json.loads(self.buildah("inspect", "--type=image", "callgate"))["OCIv1"]["config"]
        self.container = self.buildah("from", *local, "callgate")

    def buildah(self, *args):
        return output(*self.command, *args, env=self.env)

    def run(self, *command):
        return self.buildah("run", self.container, *command)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    image = Image(tmp_path_factory.mktemp("image"))
    yield image
    image.buildah("rm", "--all")
    image.buildah("rmi", "--all")


class Cluster:
    """etcd, the API server and the controller manager. There is no kubelet, so pods stay pending."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.env = environment(folder) | {"KUBECONFIG": str(folder / "kubeconfig")}
        self.port, self.ca = free_port(), folder / "certs/apiserver.crt"
        self.origin = f"https://127.0.0.1:{self.port}"
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            *(
                f"--listen-client-urls={etcd}",
                f"--advertise-client-urls={etcd}",
                f"--listen-peer-urls={peer}",
            ),
        )
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (folder / "accounts.key").write_bytes(key)
        (folder / "tokens.csv").write_text(f"{(admin := secrets.token_hex(16))},admin,1,system:masters\n")
        self._start(
            "kube-apiserver",
            *(f"--etcd-servers={etcd}", "--bind-address=127.0.0.1", f"--secure-port={self.port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--cert-dir=certs"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            *(f"--service-account-issuer={ISSUER}", "--service-cluster-ip-range=10.96.0.0/16"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
        )
        eventually(self.ca.exists, 120)
        server = [f"--server={self.origin}", f"--certificate-authority={self.ca}"]
        self.kubectl("config", "set-cluster", "test", *server)
        self.kubectl("config", "set-credentials", "admin", f"--token={admin}")
        self.kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
        self.kubectl("config", "use-context", "test")
        probe = ["kubectl", "get", "--raw=/readyz"]
        eventually(lambda: subprocess.run(probe, env=self.env, capture_output=True).returncode == 0, 180)
        self._start(
            "kube-controller-manager",
            *("--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"),
            "--controllers=deployment,replicaset,job,serviceaccount",
        )

    def _start(self, *command):
        log = self._stack.enter_context((self.folder / f"{command[0]}.log").open("w"))
        process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

    def kubectl(self, *args):
        return output("kubectl", *args, env=self.env, cwd=ROOT)

    def pods(self, namespace):
        return json.loads(self.kubectl("-n", namespace, "get", "pods", "-o", "json"))["items"]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """With the manifests applied, as the manual says. A warning, as from pod security, fails that."""
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        cluster.kubectl("apply", "--warnings-as-errors", "-k", "config/kubernetes")
        yield cluster
