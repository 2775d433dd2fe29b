"""A Kubernetes API server with its etcd. There is no kubelet, so pods exist only as objects."""

import json
import ssl
import subprocess
import urllib.request

from harness import answers, free_port
from server import Server, conda

ADMIN_TOKEN = "admin-token-of-the-tests"


class Etcd(Server):
    def set_up(self):
        self.program = conda("etcd=3.4") / "bin/etcd"
        self.url, self.peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))

    def command(self):
        clients = [f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"]
        peers = [f"--listen-peer-urls={self.peer}", f"--initial-advertise-peer-urls={self.peer}"]
        return [self.program, "--data-dir=data", f"--initial-cluster=default={self.peer}", *clients, *peers]

    def is_ready(self):
        return answers(f"{self.url}/health")


class ApiServer(Server):
    def __init__(self, etcd):
        self.etcd = etcd

    def set_up(self):
        self.program, self.port = conda("kubernetes-server=1.34") / "bin/kube-apiserver", free_port()
        self.url, self.ca = f"https://127.0.0.1:{self.port}", self.folder / "cert.pem"
        subject = ["-subj", "/CN=kubernetes", "-addext", "subjectAltName=IP:127.0.0.1"]
        keys = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
        subprocess.run(["openssl", "req", "-x509", *subject, *keys], cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca))
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)

    def command(self):
        return [
            *[
                self.program,
                f"--etcd-servers={self.etcd.url}",
                "--bind-address=127.0.0.1",
                f"--secure-port={self.port}",
            ],
            *[
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.0.0.0/24",
            ],
            *["--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--token-auth-file=tokens.csv"],
            *["--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"],
            *[f"--service-account-issuer={self.url}", "--authorization-mode=RBAC"],
            # No controller makes each namespace's default account.
            "--disable-admission-plugins=ServiceAccount",
        ]

    def is_ready(self):
        try:
            return bool(self.call("GET", "/readyz") and self.call("GET", "/api/v1/namespaces/default"))
        except OSError:
            return False

    def call(self, method, path, body=None, kind="application/json"):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        with self.opener.open(urllib.request.Request(self.url + path, data, headers, method=method), timeout=60) as got:
            text = got.read().decode()
        return json.loads(text) if text.startswith("{") else text

    def create(self, item):
        """A field that the server does not know is an error."""
        group = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
        namespace = item["metadata"].get("namespace")
        within = f"/namespaces/{namespace}" if namespace else ""
        return self.call("POST", f"{group}{within}/{item['kind'].lower()}s?fieldValidation=Strict", item)

    def token_of(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def create_pod(self, name, node, labels, annotations=None):
        """Returns its uid."""
        metadata = {"name": name, "namespace": "default", "labels": labels, "annotations": annotations}
        spec = {"nodeName": node, "containers": [{"name": "app", "image": "app"}]}
        return self.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})["metadata"]["uid"]

    def relabel_pod(self, name, labels):
        change = {"metadata": {"labels": labels}}
        self.call("PATCH", f"/api/v1/namespaces/default/pods/{name}", change, "application/merge-patch+json")

    def delete_pod(self, name):
        self.call("DELETE", f"/api/v1/namespaces/default/pods/{name}?gracePeriodSeconds=0")
