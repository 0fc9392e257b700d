"""A real kube-apiserver and its etcd on loopback, taking EKS tokens through a webhook as EKS does."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import ephemeral_port_reserve
import trustme
import urllib3
import yaml

from gpu_backstop.core.rbac import Actor, Resource
from gpu_backstop_drill.cluster.admission import KEEP, TERMINATION_TIMESTAMP
from gpu_backstop_drill.cluster.server import Endpoint
from gpu_backstop_drill.cluster.store import Refusal
from gpu_backstop_drill.loopback import Response, listening
from gpu_backstop_drill.seal import LOOPBACK
from testing.kube_apiserver.admin import CLAIMS, NODES, POOLS, Admin, eventually, path_of
from testing.kube_apiserver.crds import KARPENTER_CRDS


def grants_in(rbac):
    """Each (actor, verb, resource) of the manifest's roles."""
    return {
        (role["metadata"]["name"].removeprefix("gpu-backstop-"), verb, resource)
        for role in rbac
        for rule in role.get("rules", ())
        for verb, resource in product(rule["verbs"], rule["resources"])
    }


def _is_admission(manifest):
    return manifest["kind"].startswith("ValidatingAdmissionPolicy")


class RealCluster:
    def __init__(self, programs, endpoint, etcd_url):
        self.programs = programs
        self.endpoint = endpoint
        self.admin = Admin(endpoint)
        self.authenticator = None  # the drill's, which stands in for STS and the access entries
        self._etcd_url = etcd_url
        self._rbac = {}  # by path

    def review_token(self, request):
        review = json.loads(request.body)
        status = {"authenticated": False}
        with suppress(Refusal):
            if self.authenticator:
                user = self.authenticator.identify(f"Bearer {review['spec']['token']}")
                status = {"authenticated": True, "user": {"username": user.name, "groups": user.groups}}
        return Response(200, json.dumps({**review, "status": status}).encode(), {"Content-Type": "application/json"})

    def install_karpenter(self):
        for definition in KARPENTER_CRDS:
            self.admin.create(definition)
        eventually(lambda: self.admin.find(CLAIMS) and self.admin.find(POOLS) and self._lists_karpenter(), "CRDs serve")

    @contextmanager
    def without_karpenter(self):
        for definition in KARPENTER_CRDS:
            self.admin.request("DELETE", path_of(definition)).expect(200)
        eventually(lambda: not any(self.admin.find(path_of(one)) for one in KARPENTER_CRDS), "the CRDs are gone")
        eventually(lambda: not (self.admin.find(CLAIMS) or self._lists_karpenter()), "the CRDs are not served")
        try:
            yield
        finally:
            self.install_karpenter()

    def grant(self, rbac):
        """Make these objects the backstop's whole RBAC and admission policy."""
        wanted = {path_of(manifest): manifest for manifest in rbac}
        for path in self._rbac.keys() - wanted.keys():
            self.admin.request("DELETE", path).expect(200)
        for path, manifest in wanted.items():
            if manifest == self._rbac.get(path):
                continue
            if _is_admission(manifest):
                self.admin.discard(path)
                self.admin.create(manifest)
            else:
                self.admin.request("PUT", path, manifest).expect(200, 201)
        self.await_grants(rbac)

    def await_grants(self, rbac):
        """Until the server goes by these objects, whoever applied them."""
        wanted = grants_in(rbac)
        for grant in wanted ^ grants_in(self._rbac.values()):
            eventually(lambda grant=grant: self.allows(*grant) == (grant in wanted), f"RBAC has settled on {grant}")
        has_policy, had_policy = (sum(map(_is_admission, objects)) == 2 for objects in (rbac, self._rbac.values()))
        self._rbac = {path_of(manifest): deepcopy(manifest) for manifest in rbac}
        if has_policy != had_policy and self._lists_karpenter():
            self._await_policy(has_policy)

    def _await_policy(self, in_force):
        head = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim"}
        path = path_of(self.admin.create({**head, "metadata": {"name": "trial", "labels": {KEEP: "x"}}}))
        repair = {"metadata": {"annotations": {TERMINATION_TIMESTAMP: "x"}}}
        status = 422 if in_force else 200
        eventually(
            lambda: self.admin.request("PATCH", f"{path}?dryRun=All", repair).status == status, "admission settles"
        )
        self.admin.discard(path)

    def allows(self, actor, verb, resource):
        resource = Resource(resource)
        wish = {"verb": verb, "resource": resource, "group": resource.api_group, "namespace": resource.namespace}
        review = {"spec": {"user": actor, "groups": [Actor(actor).group], "resourceAttributes": wish}}
        answer = self.admin.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer.expect(201)["status"]["allowed"]

    def compact(self):
        """Expire every continue token given so far, as the API server has etcd do every five minutes."""
        write = urllib3.request("POST", f"{self._etcd_url}/v3/kv/put", json={"key": "dGljaw=="}).json()
        order = {"revision": write["header"]["revision"], "physical": True}
        assert urllib3.request("POST", f"{self._etcd_url}/v3/kv/compaction", json=order).status == 200

    def empty(self):
        """Of all but its RBAC, which the next test sets."""
        self.authenticator = None
        for collection in (NODES, CLAIMS, POOLS, "/api/v1/pods", "/api/v1/events"):
            for metadata in (item["metadata"] for item in self.admin.items(collection)):
                root, _, resource = collection.rpartition("/")
                namespace = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
                self.admin.discard(f"{root}{namespace}/{resource}/{metadata['name']}")

    def _lists_karpenter(self):
        return self.admin.find("/apis/karpenter.sh/v1") is not None


@contextmanager
def running(programs, *, watch_cache):
    """With its watch cache the server goes on serving a compacted listing, so only without it is a 410 certain."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="gpu-backstop-apiserver-")))
        # A port that is only seen to be free can go to another server before these programs bind it.
        etcd, peer, port = (ephemeral_port_reserve.reserve(LOOPBACK) for _ in range(3))
        endpoint = _make_secrets(folder, f"https://{LOOPBACK}:{port}")
        cluster = RealCluster(programs, endpoint, f"http://{LOOPBACK}:{etcd}")
        _point_at_webhook(folder, stack.enter_context(listening(cluster.review_token)))
        flags = {"etcd": _etcd_flags(etcd, peer), "kube-apiserver": _apiserver_flags(etcd, port, watch_cache)}
        processes = {name: stack.enter_context(started(programs / name, flags[name], folder)) for name in flags}

        def is_ready():
            for name, process in processes.items():
                assert process.poll() is None, f"{name} ended:\n{(folder / f'{name}.log').read_text()[-3000:]}"
            with suppress(urllib3.exceptions.HTTPError):
                return cluster.admin.request("GET", "/readyz").status == 200
            return False

        eventually(is_ready, "the API server is ready", seconds=180)
        cluster.admin.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "serve"}})
        cluster.install_karpenter()
        yield cluster


def _make_secrets(folder, url):
    authority, token = trustme.CA(), secrets.token_hex(16)
    certificate = authority.issue_cert(LOOPBACK)
    certificate.cert_chain_pems[0].write_to_path(folder / "server.crt")
    certificate.private_key_pem.write_to_path(folder / "server.key")
    (folder / "tokens.csv").write_text(f"{token},operator,operator,system:masters\n")
    return Endpoint(url, authority.cert_pem.bytes(), token)


def _point_at_webhook(folder, url):
    kubeconfig = {
        "current-context": "eks",
        "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
        "clusters": [{"name": "eks", "cluster": {"server": url}}],
    }
    (folder / "webhook.yaml").write_text(yaml.safe_dump(kubeconfig))


def _etcd_flags(port, peer_port):
    client, peer = f"http://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{peer_port}"
    return {
        "data-dir": "data",
        "unsafe-no-fsync": "true",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }


def _apiserver_flags(etcd_port, port, watch_cache):
    return {
        "etcd-servers": f"http://{LOOPBACK}:{etcd_port}",
        "bind-address": LOOPBACK,
        "advertise-address": LOOPBACK,
        "secure-port": port,
        "tls-cert-file": "server.crt",
        "tls-private-key-file": "server.key",
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "127.1.0.0/24",
        "service-account-issuer": f"https://{LOOPBACK}:{port}",
        "service-account-key-file": "server.key",
        "service-account-signing-key-file": "server.key",
        "token-auth-file": "tokens.csv",
        "authentication-token-webhook-config-file": "webhook.yaml",
        "authentication-token-webhook-version": "v1",
        "authentication-token-webhook-cache-ttl": "0s",
        "authorization-mode": "RBAC",
        "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",  # both wait for controllers
        "watch-cache": str(watch_cache).lower(),
    }


@contextmanager
def started(program, flags, folder):
    command = [program, *(f"--{name}={value}" for name, value in flags.items())]
    bare = {"PATH": os.defpath, "ETCD_UNSUPPORTED_ARCH": "arm64"}
    with (
        (folder / f"{program.name}.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=bare, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()  # it holds nothing worth a clean shutdown
