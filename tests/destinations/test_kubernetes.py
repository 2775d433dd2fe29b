"""Pod metadata from a real API server, with the permissions that packaging/kubernetes.yaml grants."""

import itertools
import os
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
import yaml
from harness import BINARY, ROOT, until
from kube_apiserver import ApiServer, Etcd

MANIFESTS = list(yaml.safe_load_all((ROOT / "packaging/kubernetes.yaml").read_text()))
NODES = (f"edge-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def api():
    with Etcd() as etcd, ApiServer(etcd) as server:
        for manifest in MANIFESTS:
            server.create(manifest)
        yield server


class Node:
    """The daemon on a node that no other test uses."""

    def __init__(self, api, daemon):
        self.api, self.daemon, self.name = api, daemon, next(NODES)
        (daemon.folder / "pods").mkdir()

    def pipeline(self, **source):
        return {
            "sources": {"pods": {"type": "kubernetes", "path": "pods/*/*/*.log", **source}},
            "sinks": {"out": {"type": "file", "from": "pods", "path": "out.jsonl"}},
        }

    def start(self, account="headgate"):
        token = self.api.token_of("headgate", account)
        self.daemon.start(
            self.pipeline(api={"url": self.api.url, "ca": str(self.api.ca), "token": token, "node": self.name})
        )

    def write(self, pod, uid):
        log = self.daemon.folder / f"pods/default_{pod}_{uid}/app/0.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as file:
            file.write(f"{datetime.now(UTC).isoformat()} stdout F hello\n")

    def describe(self, pod, uid):
        """Writes a line to a pod's log, and gives the `kubernetes` field of its event."""
        count = len(self.daemon.read("out.jsonl"))
        self.write(pod, uid)
        return until(lambda: self.daemon.read("out.jsonl")[count:])[0]["kubernetes"]


@pytest.fixture
def node(api, daemon):
    return Node(api, daemon)


def test_the_first_line_has_its_pods_metadata_and_a_change_of_labels_follows(api, node):
    notes = {"team": 'the "pay" team', "huge": "x" * 20_000, "kubectl.kubernetes.io/last-applied-configuration": "{}"}
    uid = api.create_pod("cart", node.name, {"app": "cart"}, notes)
    node.write("cart", uid)
    node.start()
    assert until(lambda: node.daemon.read("out.jsonl"))[0]["kubernetes"] == {
        **{"namespace": "default", "pod": "cart", "uid": uid, "container": "app", "node": node.name},
        **{"labels": {"app": "cart"}, "annotations": {"team": 'the "pay" team'}},
    }
    api.relabel_pod("cart", {"track": "canary"})
    until(lambda: node.describe("cart", uid)["labels"] == {"app": "cart", "track": "canary"})


def test_a_pod_that_is_gone_keeps_its_labels_and_its_successor_has_its_own(api, node):
    node.start()
    until(lambda: node.describe("probe", "none"))
    first = api.create_pod("job", node.name, {"run": "1"})
    api.delete_pod("job")
    second = api.create_pod("job", node.name, {"run": "2"})
    until(lambda: node.describe("job", second).get("labels") == {"run": "2"})
    assert node.describe("job", first)["labels"] == {"run": "1"}


def test_a_static_pod_is_found_and_another_nodes_pod_is_not(api, node):
    api.create_pod("proxy", node.name, {"tier": "node"}, {"kubernetes.io/config.mirror": "7e1f"})
    elsewhere = api.create_pod("far", "another-node", {"app": "far"})
    node.start()
    assert node.describe("proxy", "7e1f")["labels"] == {"tier": "node"}
    assert "labels" not in node.describe("far", elsewhere)


def test_logs_flow_while_the_server_is_down_and_the_watch_recovers(api, node):
    known = api.create_pod("known", node.name, {"app": "known"})
    node.start()
    assert node.describe("known", known)["labels"] == {"app": "known"}
    api.kill()
    until(lambda: "the API fails" in node.daemon.error("pods"))
    assert node.describe("known", known)["labels"] == {"app": "known"}
    assert node.describe("unknown", "1234")["pod"] == "unknown"
    api.start()
    api.delete_pod("known")
    later = api.create_pod("later", node.name, {"app": "later"})
    until(lambda: node.describe("later", later).get("labels") == {"app": "later"})
    until(lambda: not node.daemon.error("pods"))
    assert node.describe("known", known)["labels"] == {"app": "known"}


def test_an_account_without_the_role_is_told_what_it_lacks(api, node):
    api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "plain", "namespace": "headgate"}})
    node.start("plain")
    until(lambda: 'cannot list resource "pods"' in node.daemon.error("pods"))


def test_without_a_node_name_the_whole_cluster_is_listed_in_pages(api, node):
    uids = [api.create_pod(f"many-{number}", "crowded", {"number": str(number)}) for number in range(510)]
    node.name = None
    node.start()
    assert [node.describe(f"many-{at}", uids[at])["labels"] for at in (0, 99)] == [{"number": "0"}, {"number": "99"}]


@pytest.mark.skipif(os.geteuid() != 0, reason="a mount namespace needs root")
def test_in_a_pod_the_service_account_is_used_with_no_options(api, node, tmp_path):
    uid = api.create_pod("inside", node.name, {"app": "inside"})
    node.write("inside", uid)
    account = tmp_path / "run/secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    (account / "token").write_text(api.token_of("headgate", "headgate"))
    shutil.copy(api.ca, account / "ca.crt")
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(node.pipeline(follow=False)))
    cluster = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(api.port), "NODE_NAME": node.name}
    in_pod = ["unshare", "--mount", "sh", "-c", 'mount --bind run /var/run && exec "$0" run p.yaml', BINARY]
    subprocess.run(in_pod, cwd=tmp_path, env=node.daemon.env | cluster, check=True, timeout=90)
    assert node.daemon.read("out.jsonl")[0]["kubernetes"]["labels"] == {"app": "inside"}


def test_the_config_map_is_a_valid_pipeline(daemon):
    files = next(manifest["data"] for manifest in MANIFESTS if manifest["kind"] == "ConfigMap")
    (daemon.folder / "pods.yaml").write_text(files["pods.yaml"])
    done = daemon.call("check", "pods.yaml", "--data-dir", "data")
    assert (done.returncode, done.stderr) == (0, "")
