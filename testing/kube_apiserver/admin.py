"""Plain requests to an API server, real or modelled. Nothing here shares code with the product's client."""

import json
import ssl
import time
from dataclasses import dataclass

import urllib3

NODES = "/api/v1/nodes"
CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
POOLS = "/apis/karpenter.sh/v1/nodepools"
MERGE_PATCH = "application/merge-patch+json"


@dataclass(frozen=True)
class Answer:
    status: int
    headers: urllib3.HTTPHeaderDict
    data: bytes

    @property
    def body(self):
        return json.loads(self.data)

    def expect(self, *statuses):
        assert self.status in statuses, f"HTTP {self.status}: {self.data[:500]!r}"
        return self.body


def collection_of(manifest):
    version, namespace = manifest["apiVersion"], manifest.get("metadata", {}).get("namespace")
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    plural = f"{manifest['kind'].lower()}s".replace("policys", "policies")
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{plural}"


def path_of(manifest):
    return f"{collection_of(manifest)}/{manifest['metadata']['name']}"


def eventually(check, what, seconds=60):
    """The real server applies RBAC, CRDs and flow control a moment after it has stored them."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result


class Admin:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.tls = ssl.create_default_context(cadata=endpoint.ca_pem.decode())
        self._pool = urllib3.PoolManager(ssl_context=self.tls, maxsize=8, retries=False, timeout=60)

    def request(self, method, path, body=None, *, token=None, headers=None):
        """As the administrator, unless another `token` is given. An empty one is nobody's."""
        token = self.endpoint.admin_token if token is None else token
        sent = {"Content-Type": MERGE_PATCH if method == "PATCH" else "application/json", **(headers or {})}
        if token:
            sent["Authorization"] = f"Bearer {token}"
        data = None if body is None else json.dumps(body)
        response = self._pool.request(method, self.endpoint.url + path, body=data, headers=sent)
        return Answer(response.status, response.headers, response.data)

    def find(self, path):
        answer = self.request("GET", path)
        return None if answer.status == 404 else answer.expect(200)

    def items(self, path):
        return (self.find(path) or {"items": []})["items"]

    def patch(self, path, change):
        return self.request("PATCH", path, change).expect(200)

    def create(self, manifest):
        """With its status, which the server drops from a new custom resource."""
        servers_own = ("uid", "resourceVersion", "creationTimestamp")
        metadata = {key: value for key, value in manifest["metadata"].items() if key not in servers_own}
        created = self.request("POST", collection_of(manifest), {**manifest, "metadata": metadata}).expect(201)
        if "status" in manifest and "status" not in created:
            return self.patch(f"{path_of(manifest)}/status", {"status": manifest["status"]})
        return created

    def discard(self, path):
        """Whatever its finalizers."""
        answer = self.request("DELETE", path, {"gracePeriodSeconds": 0})
        if answer.expect(200, 404)["metadata"].get("finalizers"):
            self.patch(path, {"metadata": {"finalizers": None}})
