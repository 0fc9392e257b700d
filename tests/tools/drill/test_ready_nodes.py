"""Ready nodes that cannot work, where EC2 or ResourceSlices are the witness."""

import json
from threading import Event

import pytest

from gpu_backstop import gpu_pods
from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop_drill import observations
from gpu_backstop_drill.calls import ServerError
from gpu_backstop_drill.cluster.kinds import NODE_CLAIM
from tests.tools.drill.worlds import scenario, world_of

IMPAIRED = {"at": 0, "nodes": ["gpu-1"], "status_check": {"performance": "impaired"}}
BRISK = {"alert_after": "5m", "remove": ["down", "degraded", "no-gpu"], "drain_grace": "0m"}


def brisk(*events, **keys):
    return world_of(scenario(deployed=-1, karpenter="repair-off", settings=BRISK, events=events, **keys))


def failing(operation):
    def hook(call, proceed):
        if call.operation == operation:
            raise ServerError
        return proceed()

    return hook


def removed(world):
    return [name for name, fate in observations.fates(world).items() if fate.removed_by]


def test_an_impaired_node_goes_with_the_check_in_its_receipt_even_if_a_listing_lacks_it():
    with brisk(IMPAIRED, {"at": 2, "ec2": "forgetful"}) as world:
        world.advance_to(5)
        receipt, _ = json.loads(world.run("receipts", "gpu-1", "--json").output)["receipts"]
        assert (removed(world), receipt["status_checks"]["PerformanceStatus"]["Remediation"]) == (["gpu-1"], "reboot")


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("event", "operation", "said"),
    [
        (IMPAIRED, "DescribeInstanceStatus", "YOU     Check"),
        (
            {"at": -1, "nodes": ["gpu-1"], "gpus": {"capacity": 0, "allocatable": 0}},
            "list resourceslices",
            "ResourceSlices cannot be listed",
        ),
    ],
    ids=["performance", "slices"],
)
def test_no_node_goes_while_its_witness_cannot_be_read(event, operation, said):
    with brisk(event) as world:
        world.advance_to(2)
        with world.intercept(failing(operation)):
            world.advance_to(25)
        assert removed(world) == []
        assert ("gpu-1" in world.mails[-1].body, said in world.mails[-1].body) == (True, True)


def test_a_device_plugin_dies_in_two_steps_under_one_clock():
    with brisk({"at": 0, "nodes": ["gpu-1"], "device_plugin": "dies"}) as world:
        capacities = []
        for minute in (4, 5):
            world.advance_to(minute)
            capacities.append(world.fleet.node(world.fleet.machines["gpu-1"])["status"]["capacity"]["nvidia.com/gpu"])
        assert (capacities, removed(world)) == (["8", "0"], ["gpu-1"])


def test_a_quiet_minute_makes_the_same_calls_for_many_dra_nodes_as_for_few():
    def calls(nodes):
        dra = {"at": -1, "nodes": [f"gpu-{n + 1}" for n in range(nodes)], "gpus": None, "resource_slice": True}
        with brisk(dra, pools=[{"name": "gpu", "nodes": nodes}]) as world:
            world.advance_to(1)
            world.calls.attempted.clear()
            world.advance()
            return [call.operation for call in world.calls.attempted]

    assert calls(60) == calls(2)


def test_a_quiet_minute_makes_the_same_calls_for_many_cordoned_nodes_as_for_none():
    def calls(cordoned):
        cordon = {"at": -1, "nodes": [f"gpu-{n + 1}" for n in range(30)], "cordon": cordoned}
        with brisk(cordon, pools=[{"name": "gpu", "nodes": 30}]) as world:
            world.advance_to(1)
            world.calls.attempted.clear()
            world.advance()
            return [call.operation for call in world.calls.attempted], status(world)["nodes"]

    assert calls(True) == calls(False)


def status(world):
    return json.loads(world.run("status", "--json").output)


def findings(world):
    return [(node["finding"], node["failed_minutes"]) for node in status(world)["nodes"]]


def expire(world, *names):
    world.advance_to(0)
    world.happen(nodes=list(names), pods="protected", instance="survives-deletion")
    for name in names:
        world.fleet.store.delete(NODE_CLAIM, world.fleet.machines[name].claim_name)


def test_an_expired_node_is_no_waste_until_its_gpu_pods_end():
    with brisk() as world:
        expire(world, "gpu-1")
        world.advance_to(6)
        with world.intercept(failing("list pods")):
            world.advance_to(8)
        assert (findings(world), status(world)["cost"]["usd_per_hour"]) == ([("suspect", 8)], 0)
        assert "GPU pods still run on it" in world.mails[-1].body
        world.happen(nodes=["gpu-1"], pods="finished")
        world.advance_to(12)
        total = json.loads(world.run("report", "--json").output)["total"]
        assert (findings(world), total["node_minutes"], total["suspect_minutes"]) == ([("stuck", 3)], 3, 9)
        assert removed(world) == []


def test_a_probe_reads_the_pods_of_few_nodes_and_comes_to_all():
    with brisk(pools=[{"name": "gpu", "nodes": 50}]) as world:
        expire(world, *(f"gpu-{n + 1}" for n in range(50)))
        world.advance_to(4)
        world.calls.attempted.clear()
        world.advance()
        assert sum(call.operation == "list pods" for call in world.calls.attempted) == gpu_pods.MOST_NODES
        assert set(findings(world)) == {("suspect", 5)}


def test_a_probe_does_not_wait_for_pods_that_never_come(monkeypatch):
    over = Event()
    monkeypatch.setattr(gpu_pods, "SECONDS", 0)
    monkeypatch.setattr(Cluster, "gpu_pods_on", lambda *_: over.wait())
    try:
        with brisk() as world:
            expire(world, "gpu-1")
            world.advance_to(5)
            assert findings(world) == [("stuck", 5)]
    finally:
        over.set()
