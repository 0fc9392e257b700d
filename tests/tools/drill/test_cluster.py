"""The model of the Kubernetes API, on its own."""

import base64
import json
import ssl
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from gpu_backstop.core.policy import Policy
from gpu_backstop_config.rbac_manifest import rbac_objects
from gpu_backstop_drill.cluster.access import User
from gpu_backstop_drill.cluster.api import MERGE_PATCH, STRATEGIC_PATCH, ApiServer
from gpu_backstop_drill.cluster.kinds import NODE
from gpu_backstop_drill.cluster.server import serving
from gpu_backstop_drill.loopback import HungUp, Request

NODES = "/api/v1/nodes"
CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"


@pytest.fixture
def api():
    api = ApiServer("prod")
    api.authenticator.tokens["probe"] = User("probe", ("gpu-backstop:probe",))
    api.authenticator.tokens["round"] = User("round", ("gpu-backstop:round",))
    api.authenticator.entries["key"] = "secret", api.authenticator.tokens["probe"]
    for manifest in rbac_objects(Policy(cluster="prod")):
        api.store.put(manifest)
    for name, finalizers in (("a", []), ("b", []), ("held", ["karpenter.sh/termination"])):
        ask(api, "POST", NODES, {"metadata": {"name": name, "finalizers": finalizers, "labels": {"name": name}}})
    return api


def ask(api, method, target, body=None, token=None, **headers):
    headers = {"authorization": f"Bearer {token or api.authenticator.admin_token}", "content-type": MERGE_PATCH} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    response = api.handle(Request(method, target, headers, b"" if body is None else json.dumps(body).encode()))
    return response.status, json.loads(response.body) if response.body.startswith(b"{") else response.body


def names(answer):
    return [item["metadata"]["name"] for item in answer[1]["items"]]


def eks_token(key="key", secret="secret", cluster="prod", expires=60):
    url = "https://sts.us-east-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest("GET", url, headers={"x-k8s-aws-id": cluster} if cluster else {})
    SigV4QueryAuth(Credentials(key, secret), "sts", "us-east-1", expires).add_auth(request)
    return "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")


def test_an_eks_token_signed_for_this_cluster_is_let_in(api):
    assert ask(api, "GET", NODES, token=eks_token())[0] == 200


@pytest.mark.parametrize(
    "flaw", [{"cluster": "staging"}, {"cluster": None}, {"secret": "other"}, {"key": "no-entry"}, {"expires": 901}]
)
def test_any_other_token_is_unauthorized(api, flaw):
    status, answer = ask(api, "GET", NODES, token=eks_token(**flaw))
    assert (status, answer["message"]) == (401, "Unauthorized")


def test_a_token_lasts_fifteen_minutes():
    api = ApiServer("prod", now=lambda: datetime.now(UTC) + timedelta(minutes=16))
    api.authenticator.entries["key"] = "secret", User("probe", verbs=("list",))
    assert ask(api, "GET", NODES, token=eks_token())[0] == 401


def test_without_a_token_the_caller_is_anonymous(api):
    response = api.handle(Request("GET", NODES))
    assert response.status == 403
    assert b"system:anonymous" in response.body


def test_rbac_grants_the_printed_verbs_and_no_others(api):
    assert ask(api, "GET", "/api/v1/namespaces/default/events", token="round")[0] == 200
    assert ask(api, "GET", "/api/v1/namespaces/kube-system/events", token="round")[0] == 403
    status, answer = ask(api, "DELETE", f"{NODES}/a", token="probe")
    assert (status, answer["message"]) == (
        403,
        'nodes "a" is forbidden: User "probe" cannot delete resource "nodes" in API group "" at the cluster scope',
    )


def test_discovery_tells_a_missing_crd_from_a_missing_right(api):
    api.mode = "forbidden"
    assert [ask(api, "GET", path, token="probe")[0] for path in (CLAIMS, "/apis/karpenter.sh/v1")] == [403, 200]
    api.kinds = [kind for kind in api.kinds if not kind.is_custom]
    assert [ask(api, "GET", path, token="probe")[0] for path in (CLAIMS, "/apis/karpenter.sh/v1")] == [403, 404]
    api.mode = "up"
    assert ask(api, "GET", CLAIMS, token="probe") == (404, b"404 page not found\n")


def test_an_unreachable_api_hangs_up_on_all_but_the_admin(api):
    api.mode = "unreachable"
    with pytest.raises(HungUp):
        ask(api, "GET", NODES, token="probe")
    assert ask(api, "GET", NODES)[0] == 200


def test_pages_come_from_one_snapshot_until_it_is_compacted(api):
    first = ask(api, "GET", f"{NODES}?limit=1")
    assert (names(first), first[1]["metadata"]["remainingItemCount"]) == (["a"], 2)
    assert "kind" not in first[1]["items"][0]
    ask(api, "DELETE", f"{NODES}/b")
    rest = f"{NODES}?continue={first[1]['metadata']['continue']}"
    assert names(ask(api, "GET", rest)) == ["b", "held"]
    api.pager.compact()
    status, answer = ask(api, "GET", rest)
    assert (status, answer["reason"]) == (410, "Expired")
    assert ask(api, "GET", f"{NODES}?continue={answer['metadata']['continue']}")[0] == 200
    assert ask(api, "GET", f"{NODES}?continue=nonsense")[0] == 400


def test_selectors_filter_and_an_unsupported_field_is_refused(api):
    for name, node in (("one", "a"), ("two", "b")):
        ask(api, "POST", "/api/v1/namespaces/ml/pods", {"metadata": {"name": name}, "spec": {"nodeName": node}})
    only_metadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
    pods = ask(api, "GET", "/api/v1/pods?fieldSelector=spec.nodeName%3Da,status.phase!%3DFailed", accept=only_metadata)
    assert names(pods) == ["one"]
    assert "spec" not in pods[1]["items"][0]
    assert names(ask(api, "GET", f"{NODES}?labelSelector=name+in+(a,held),name!%3Da")) == ["held"]
    assert ask(api, "GET", f"{NODES}?fieldSelector=spec.providerID%3Dx")[0] == 400


def test_a_finalizer_holds_a_deleted_object_until_it_is_removed(api):
    _, first = ask(api, "DELETE", f"{NODES}/held")
    assert "deletionTimestamp" in first["metadata"]
    assert ask(api, "DELETE", f"{NODES}/held", {"gracePeriodSeconds": 0}) == (200, first)
    ask(api, "PATCH", f"{NODES}/held", {"metadata": {"finalizers": None}})
    assert ask(api, "GET", f"{NODES}/held")[0] == 404


@pytest.mark.parametrize(
    ("method", "body", "status"),
    [
        ("DELETE", {"preconditions": {"uid": "other"}}, 409),
        ("DELETE", {"preconditions": {"resourceVersion": "1"}, "dryRun": ["All"]}, 409),
        ("PATCH", {"metadata": {"uid": "other", "resourceVersion": "1"}}, 409),
        ("PATCH", {"metadata": {"uid": "other"}}, 422),
    ],
)
def test_a_failed_precondition_changes_nothing(api, method, body, status):
    before = api.store.get(NODE, "a")
    assert ask(api, method, f"{NODES}/a", body)[0] == status
    assert api.store.get(NODE, "a") == before


@pytest.mark.parametrize(
    ("query", "body", "survives"),
    [("?dryRun=All", None, True), ("", {"dryRun": ["All"]}, True), ("?dryRun=All", {}, False)],
)
def test_a_delete_with_a_body_ignores_dry_run_in_the_query(api, query, body, survives):
    assert ask(api, "DELETE", f"{NODES}/a{query}", body)[1]["status"] == "Success"
    assert bool(api.store.find(NODE, "a")) == survives


def test_only_the_status_subresource_changes_the_status(api):
    def patch(path, kind, **headers):
        ask(api, "PATCH", f"{NODES}/a{path}", {"status": {"conditions": [{"type": kind}]}}, **headers)
        return [found["type"] for found in api.store.get(NODE, "a").get("status", {}).get("conditions", [])]

    assert patch("", "Ready") == []
    assert patch("/status?dryRun=All", "Ready") == []
    assert patch("/status", "Ready") == ["Ready"]
    assert patch("/status", "KernelReady", content_type=STRATEGIC_PATCH) == ["Ready", "KernelReady"]


def test_a_node_claim_is_created_without_status_and_its_spec_is_immutable(api):
    _, created = ask(api, "POST", CLAIMS, {"metadata": {"name": "c"}, "spec": {"a": 1}, "status": {"nodeName": "a"}})
    assert "status" not in created
    assert ask(api, "PATCH", f"{CLAIMS}/c", {"spec": {"a": 2}})[0] == 422
    assert ask(api, "PATCH", f"{CLAIMS}/c", {}, content_type=STRATEGIC_PATCH)[0] == 415


def test_it_is_served_over_tls_that_only_its_own_authority_verifies(api):
    def fetch(endpoint, context):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(0, context))
        opener.addheaders = [("Authorization", f"Bearer {endpoint.admin_token}")]
        with opener.open(f"{endpoint.url}{NODES}/a") as response:
            return json.load(response)

    with serving(api) as endpoint:
        assert fetch(endpoint, ssl.create_default_context(cadata=endpoint.ca_pem.decode()))["kind"] == "Node"
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            fetch(endpoint, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
