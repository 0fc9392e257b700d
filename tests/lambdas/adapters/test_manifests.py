import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_backstop.adapters.manifests import MALFORMED, node_of_slice, parse_claim, parse_node
from gpu_backstop.adapters.pool_manifests import parse_gpu_pod
from gpu_backstop.core.fleet.model import Accelerators, Machine
from gpu_backstop.core.removal.eligibility import overdue_at
from tests.lambdas.core.builders import at, instance_id, policy, scan

NODE = {
    "metadata": {
        "name": "gpu-1",
        "uid": "uid-1",
        "resourceVersion": "7",
        "creationTimestamp": "2026-12-08T02:14:00Z",
        "labels": {"node.kubernetes.io/instance-type": "p5.48xlarge"},
        "annotations": {"a": "b"},
        "ownerReferences": [{"kind": "NodeClaim", "name": "claim-1"}],
    },
    "spec": {"providerID": f"aws:///us-east-1a/{instance_id(1)}", "unschedulable": True},
    "status": {
        "capacity": {"cpu": "192", "nvidia.com/gpu": "8"},
        "allocatable": {"cpu": "191450m", "nvidia.com/gpu": "8"},
        "conditions": [
            {"type": "Ready", "status": "False", "reason": "r", "lastTransitionTime": "2026-12-09T02:14:00Z"}
        ],
    },
}
CLAIM = {
    "metadata": {
        "name": "claim-1",
        "uid": "u",
        "deletionTimestamp": "2026-12-09T02:44:00Z",
        "annotations": {"karpenter.sh/nodeclaim-termination-timestamp": "2026-12-09T02:54:00Z"},
    },
    "status": {"providerID": NODE["spec"]["providerID"], "conditions": [{"type": "Rebooting", "status": "True"}]},
}
READY_TIME = ("status", "conditions", 0, "lastTransitionTime")


def edited(manifest, path, value):
    manifest = place = copy.deepcopy(manifest)
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = value
    return json.dumps(manifest).encode()


def test_a_node_is_read():
    node = parse_node(json.dumps(NODE).encode())
    assert (node.name, node.uid, node.version, node.key, node.claim_name) == (
        "gpu-1",
        "uid-1",
        "7",
        instance_id(1),
        "claim-1",
    )
    assert (node.conditions["Ready"].since, node.cordoned, node.deleting, node.flaws) == (at(0), True, False, ())
    assert node.accelerators == {"nvidia.com/gpu": Accelerators(8, 8)}


def test_a_nodeclaim_is_read():
    claim = parse_claim(json.dumps(CLAIM).encode())
    assert (claim.instance_id, claim.deleting_since, claim.terminate_at) == (instance_id(1), at(30), at(40))


@pytest.mark.parametrize(
    "odd", ["yesterday", "2026-12-09T02:14:00", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", 1796782440]
)
def test_an_odd_timestamp_is_reported_and_not_used(odd):
    node = parse_node(edited(NODE, READY_TIME, odd))
    assert (node.ready_status, node.conditions["Ready"].since) == ("False", None)
    assert node.flaws == (f"odd lastTransitionTime {str(odd)!r}",)


@pytest.mark.parametrize(("provider_id", "flaw"), [(None, "no providerID"), ("kind://x", "odd providerID 'kind://x'")])
def test_a_node_with_no_instance_is_reported_and_known_by_its_uid(provider_id, flaw):
    node = parse_node(edited(NODE, ("spec", "providerID"), provider_id))
    assert (node.key, node.flaws) == ("uid-1", (flaw,))


def test_a_node_of_the_wrong_shape_still_counts_as_its_instances_node():
    node = parse_node(edited(NODE, ("status", "conditions"), "none"))
    assert (node.legible, node.name, node.key) == (False, "gpu-1", instance_id(1))


@pytest.mark.parametrize(
    ("allocatable", "expected"),
    [
        ({"cpu": "1"}, 0),
        ({"nvidia.com/gpu": "0"}, 0),
        ({"nvidia.com/gpu": "1k"}, 1000),
        ({"nvidia.com/gpu": "?"}, 8),
        (None, 8),
    ],
)
def test_gpus_are_missing_only_on_clear_evidence(allocatable, expected):
    node = parse_node(edited(NODE, ("status", "allocatable"), allocatable))
    assert node.accelerators["nvidia.com/gpu"] == Accelerators(8, expected)


def paths(value, prefix=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path for key, child in children for path in [(*prefix, key), *paths(child, (*prefix, key))]]


TIMES = st.datetimes().map(lambda time: f"{time.isoformat()}Z")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8) | TIMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(paths(NODE)), JSON)
def test_no_malformed_node_stops_the_others(path, value):
    odd = parse_node(edited(NODE, path, value))
    sound = parse_node(json.dumps(NODE).replace(instance_id(1), instance_id(2)).encode())
    _, records = scan([Machine(odd.key, odd), Machine(sound.key, sound)], 0)
    due = {key: overdue_at(record, policy()) for key, record in records.items()}
    assert due[instance_id(2)] == at(45)


@given(st.binary(max_size=30))
def test_bytes_that_are_no_node_are_an_illegible_one(data):
    assert not parse_node(data).legible


@given(st.sampled_from(paths(CLAIM)), JSON)
def test_a_malformed_nodeclaim_is_read_or_refused(path, value):
    try:
        claim = parse_claim(edited(CLAIM, path, value))
    except MALFORMED:
        return
    assert claim.instance_id in (instance_id(1), None)


@pytest.mark.parametrize(
    ("offered", "is_renamed"),
    [
        ({"nvidia.com/gpu": "0", "nvidia.com/h100": "8"}, True),
        ({"nvidia.com/gpu": "0", "volcano.sh/vgpu-number": "80"}, True),
        ({"nvidia.com/gpu": "0", "nvidia.com/h100": "0", "vpc.amazonaws.com/efa": "32"}, False),
        ({"nvidia.com/gpu": "8"}, False),
        ({"directx.microsoft.com/display": "1"}, True),
        ({"amd.com/cpx_nps4": "64"}, True),
        ({"qualcomm.com/qaic": "8"}, True),
        ({"tencent.com/vcuda-core": "800"}, True),
        ({"vpc.amazonaws.com/PrivateIPv4Address": "9", "smarter-devices/fuse": "20"}, False),
        ({"nvidia.com/gpu": "0", "nvidia.com/hostdev": "8", "nvidia.com/rdma_shared_a": "63"}, False),
    ],
)
def test_gpus_under_a_name_that_we_do_not_know_are_noticed(offered, is_renamed):
    raw = json.dumps({"metadata": {"name": "a"}, "status": {"capacity": offered, "allocatable": offered}})
    assert parse_node(raw.encode()).has_renamed_gpus is is_renamed


@pytest.mark.parametrize(("driver", "named"), [("gpu.nvidia.com", "a"), ("compute-domain.nvidia.com", "")])
def test_a_slice_of_a_driver_that_offers_no_gpus_vouches_for_no_node(driver, named):
    assert node_of_slice(json.dumps({"spec": {"driver": driver, "nodeName": "a"}}).encode()) == named


@pytest.mark.parametrize(
    ("taint", "expected"),
    [
        ({"key": "ToBeDeletedByClusterAutoscaler", "value": str(int(at(0).timestamp()))}, [at(0)]),
        ({"key": "node.kubernetes.io/unschedulable", "timeAdded": "2026-12-09T02:14:00Z"}, [at(0)]),
        ({"key": "karpenter.sh/disrupted", "timeAdded": None}, []),
        ({"key": "ToBeDeletedByClusterAutoscaler", "value": "9" * 30, "timeAdded": 7}, []),
    ],
)
def test_a_taint_may_say_when_it_came(taint, expected):
    node = parse_node(json.dumps({**NODE, "spec": {**NODE["spec"], "taints": [taint]}}).encode())
    assert (list(node.tainted_since.values()), node.flaws) == (expected, ())


def asking(resource, amount="1"):
    return {"containers": [{"resources": {"limits": {resource: amount}}}]}


@pytest.mark.parametrize(
    ("parts", "works"),
    [
        ({}, True),
        ({"spec": asking("directx.microsoft.com/display")}, True),
        ({"spec": {"resourceClaims": [{"name": "gpu"}]}}, True),
        ({"spec": asking("nvidia.com/gpu", "0")}, False),
        ({"spec": asking("vpc.amazonaws.com/efa")}, False),
        ({"status": {"phase": "Succeeded"}}, False),
        ({"metadata": {"name": "a", "ownerReferences": [{"kind": "DaemonSet"}]}}, False),
        ({"metadata": {"name": "a", "deletionTimestamp": "2026-12-09T03:00:00Z"}}, True),
        ({"metadata": {"name": "a", "deletionTimestamp": "2026-12-09T02:00:00Z"}}, False),
    ],
)
def test_which_pods_are_a_nodes_work(parts, works):
    usual = {"metadata": {"name": "a"}, "spec": asking("nvidia.com/gpu"), "status": {"phase": "Running"}}
    pod = parse_gpu_pod(json.dumps(usual | parts).encode())
    assert bool(pod and pod.works_at(at(0))) is works
