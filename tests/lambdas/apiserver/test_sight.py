"""Reading a real cluster: in pages, under load, without Karpenter, and when it does not let us in."""

import base64
import socket
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
import trustme

from gpu_backstop.adapters import kube_http
from gpu_backstop.core.rbac import Actor
from gpu_backstop_drill.cluster.access import User
from testing.kube_apiserver.admin import CLAIMS, NODES, eventually, path_of
from tests.lambdas.apiserver.worlds import FIRST_ROUND

pytestmark = pytest.mark.xdist_group("apiserver")

LIST_NODES, NEXT_PAGE = r"GET /api/v1/nodes\?", r"GET /api/v1/nodes\?.*continue="
BLIND_MAIL = 10


def longest_failure(world):
    """The points of the metric that opens incidents. A blind probe writes none."""
    series = [points for name, points in world.aws.metrics.points.items() if name.name == "LongestFailure"]
    return [value for points in series for _, value in points]


@pytest.fixture
def three_pages(deploy, monkeypatch):
    monkeypatch.setattr(kube_http, "PAGE_SIZE", 2)
    world = deploy(pools=[{"name": "gpu", "nodes": 5}])
    world.fail("gpu-1", "gpu-5")
    return world


def test_failed_nodes_on_the_first_and_last_pages_are_both_removed(three_pages, wire):
    three_pages.advance_to(0)
    assert wire.statuses(LIST_NODES) == [200, 200, 200]
    three_pages.advance_to(FIRST_ROUND)
    assert [three_pages.is_deleting(f"gpu-{n}") for n in range(1, 6)] == [True, False, False, False, True]


def test_a_listing_that_expires_starts_again_and_counts_each_node_once(three_pages, real, wire):
    three_pages.advance_to(FIRST_ROUND - 0.5)
    wire.exchanges.clear()
    wire.before(NEXT_PAGE, real.compact, skip=3)  # the probe's two, and the round's first
    three_pages.advance_to(FIRST_ROUND)
    assert wire.statuses(LIST_NODES)[3:] == [200, 200, 410, 200, 200, 200]
    assert "Pool gpu: 3 of 5 Ready" in three_pages.mail("incident").body


def test_a_listing_that_keeps_expiring_is_blindness_and_not_half_a_cluster(three_pages, real, wire):
    wire.before(NEXT_PAGE, real.compact, times=3)
    three_pages.advance_to(0)
    assert wire.statuses(LIST_NODES) == [200, 410] * 3
    assert longest_failure(three_pages) == []


@pytest.mark.parametrize(
    ("access", "encoding"),
    [({}, None), ({"endpointPublicAccess": False}, "gzip"), ({"publicAccessCidrs": ["192.0.2.0/24"]}, "gzip")],
    ids=["open", "private", "allow-list"],
)
def test_listings_come_compressed_where_bytes_are_paid_for(deploy, wire, access, encoding):
    world = deploy()
    world.aws.eks.cluster["resourcesVpcConfig"] |= access
    world.admin.patch(f"{NODES}/gpu-1", {"metadata": {"annotations": {"bulk": "x" * 200_000}}})
    world.advance_to(0)
    assert ([exchange.encoding for exchange in wire.exchanges], longest_failure(world)) == ([encoding], [0])


def test_one_failed_node_costs_the_server_one_nodeclaim_and_not_a_listing_of_all(deploy, wire):
    world = deploy()
    world.fail("gpu-1")
    world.advance_to(0)
    [asked] = [exchange.target for exchange in wire.exchanges if exchange.matches("/nodeclaims")]
    assert (wire.statuses("/nodeclaims"), world.admin.items(asked)) == ([200], [world.claim("gpu-1")])


@contextmanager
def one_seat(real):
    """API Priority and Fairness gives the probe and a rival one seat between them, and no queue."""
    real.authenticator.tokens["rival"] = User("rival", (Actor.ROUND.group,))
    named = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "one-seat"}}
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": True}
    rule = {"subjects": [{"kind": "User", "user": {"name": name}} for name in ("probe", "rival")]}
    schema = {"priorityLevelConfiguration": named["metadata"], "rules": [{**rule, "resourceRules": [everything]}]}
    objects = [
        {**named, "kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": limited}},
        {**named, "kind": "FlowSchema", "spec": {**schema, "matchingPrecedence": 10}},
    ]
    _, uid = (real.admin.create(manifest)["metadata"]["uid"] for manifest in objects)
    try:
        eventually(lambda: rivals_request(real).headers["X-Kubernetes-PF-FlowSchema-UID"] == uid, "the limit applies")
        yield
    finally:
        for manifest in reversed(objects):
            real.admin.discard(path_of(manifest))


def rivals_request(real):
    return real.admin.request("GET", NODES, token="rival")


def take_the_seat(real, sockets):
    """With a request whose body is slow to come."""
    url = urlsplit(real.endpoint.url)
    head = f"PATCH {CLAIMS}/none HTTP/1.1\r\nHost: {url.netloc}\r\nAuthorization: Bearer rival\r\nContent-Length: 2\r\n"
    head += "Content-Type: application/merge-patch+json\r\nExpect: 100-continue\r\n\r\n"

    def is_seated():
        plain = socket.create_connection((url.hostname, url.port))
        stream = sockets.enter_context(real.admin.tls.wrap_socket(plain, server_hostname=url.hostname))
        stream.sendall(head.encode())
        return b"100 Continue" in stream.recv(100)

    eventually(is_seated, "the rival has the seat")


def test_a_probe_that_is_told_429_waits_as_told_and_asks_again(deploy, real, wire):
    def make_room():
        sockets.close()
        eventually(lambda: rivals_request(real).status == 200, "the seat is free")

    world = deploy()
    with one_seat(real), ExitStack() as sockets:
        take_the_seat(real, sockets)
        wire.before(LIST_NODES, make_room, skip=1)
        world.advance_to(0)
    statuses = wire.statuses(LIST_NODES)
    assert (statuses[0], statuses[-1], longest_failure(world)) == (429, 200, [0])
    assert world.clock.now().second >= 1


def test_a_probe_that_is_always_told_429_is_blind(deploy, real, wire):
    world = deploy()
    with one_seat(real), ExitStack() as sockets:
        take_the_seat(real, sockets)
        world.advance_to(0)
    assert (wire.statuses(LIST_NODES), longest_failure(world)) == ([429] * 4, [])


def test_a_cluster_without_karpenter_is_served_whether_or_not_nodeclaims_are_granted(deploy, real, wire):
    with real.without_karpenter():
        world = deploy(pools=[{"name": "gpu", "nodes": 3, "kind": "managed-group"}])
        world.fail("gpu-1")
        world.advance_to(1)
        assert world.invoke("round", {"step": "self-check"}).result == {"failed": []}
        rbac = world.printed_rbac()
        for role in (manifest for manifest in rbac if "rules" in manifest):
            role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["nodeclaims"]]
        real.grant(rbac)
        world.advance_to(FIRST_ROUND)
    assert set(wire.statuses(r"/nodeclaims\?")) == {403, 404}
    assert (world.state("gpu-1"), world.incident_mails()) == ("shutting-down", ["incident"])


def lose_the_access_entries(world, real):
    real.authenticator = None


def lose_the_rbac(world, real):
    real.grant(())


def trust_another_authority(world, real):
    world.aws.eks.cluster["certificateAuthority"] = {"data": base64.b64encode(trustme.CA().cert_pem.bytes()).decode()}


@pytest.mark.parametrize(
    ("mishap", "subject", "detail", "answers"),
    [
        (lose_the_access_entries, "no access entry", "HTTP 401: Unauthorized", {401}),
        (lose_the_rbac, "RBAC missing", 'User "probe" cannot list resource "nodes"', {403}),
        (trust_another_authority, "certificate not trusted", "CERTIFICATE_VERIFY_FAILED", set()),  # no token is sent
    ],
)
def test_a_probe_that_is_shut_out_mails_the_cause_and_opens_no_incident(
    deploy, real, wire, mishap, subject, detail, answers
):
    world = deploy()
    world.fail("gpu-1")
    mishap(world, real)
    world.advance_to(BLIND_MAIL + 1)
    [mail] = world.mails
    assert (mail.kind, subject in mail.subject, detail in mail.body) == ("watchdog", True, True), mail
    assert (set(wire.statuses("")), world.executions, world.is_deleting("gpu-1")) == (answers, [], False)


def test_nodes_that_the_server_accepts_however_odd_do_not_stop_the_others(deploy):
    world = deploy()
    gpu = {"node.kubernetes.io/instance-type": "p5.48xlarge"}
    undated = {"conditions": [{"type": "Ready", "status": "Perhaps"}], "capacity": {"nvidia.com/gpu": "1e3"}}
    for name, rest in {"bare": {}, "odd": {"spec": {"providerID": "aws:///i-0"}, "status": undated}}.items():
        world.admin.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": gpu}, **rest})
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND)
    said = "".join(mail.body for mail in world.mails)
    assert (world.is_deleting("gpu-1"), "no providerID" in said, "odd providerID" in said) == (True, True, True), said
