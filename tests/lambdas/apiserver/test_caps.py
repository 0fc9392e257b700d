"""Caps and the out-of-service taint, as a real API server takes them."""

import pytest

from testing.kube_apiserver.admin import NODES, POOLS
from tests.lambdas.apiserver.worlds import FIRST_ROUND, churn

pytestmark = pytest.mark.xdist_group("apiserver")

GPU = f"{POOLS}/gpu"


def capped(deploy, limits=None, **pool):
    world = deploy(pools=[{"name": "gpu", "nodes": 2, **pool}], settings={"churn": "cap"})
    if limits:
        world.admin.patch(GPU, {"spec": {"limits": limits}})
    churn(world, "gpu")
    return world


def limits_and_mark(world):
    pool = world.admin.find(GPU)
    return pool["spec"].get("limits"), pool["metadata"].get("annotations", {}).get("gpu-backstop/cap")


def test_the_schema_refuses_a_cpu_limit_on_a_static_pool(deploy):
    world = deploy(pools=[{"name": "gpu", "nodes": 2, "static": True}])
    world.admin.request("PATCH", GPU, {"spec": {"limits": {"cpu": "0"}}}).expect(422)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("pool", "before", "during", "mark"),
    [
        ({}, {"cpu": "1k", "memory": "4Ti"}, {"cpu": "0", "memory": "4Ti"}, "limits.cpu was 1k"),
        ({}, {"cpu": 1000}, {"cpu": "0"}, "limits.cpu was 1000"),
        ({"static": True}, {}, {"nodes": "0"}, "limits.nodes was not set"),
    ],
)
def test_a_cap_is_set_and_uncap_puts_back_exactly_what_was_there(deploy, pool, before, during, mark):
    world = capped(deploy, before, **pool)
    assert limits_and_mark(world) == (during, mark)
    assert world.run("uncap", "gpu").exit_code == 0
    assert limits_and_mark(world) == (before, None)


def test_a_limit_that_gitops_put_back_is_left_and_loses_our_mark(deploy):
    world = capped(deploy, {"cpu": 1000})
    world.admin.patch(GPU, {"spec": {"limits": {"cpu": 2000}}})
    world.advance(10)
    assert limits_and_mark(world) == ({"cpu": 2000}, None)
    assert "perhaps GitOps" in world.mail("incident").body


def test_a_node_that_a_finalizer_keeps_is_marked_out_of_service_and_keeps_its_other_taints(deploy):
    world = deploy()
    theirs = {"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"}
    world.admin.patch(f"{NODES}/gpu-1", {"spec": {"taints": [theirs]}})
    world.admin.request("DELETE", f"{NODES}/gpu-1").expect(200)
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND + 9)
    assert (world.state("gpu-1"), world.node("gpu-1")["spec"]["taints"]) == ("terminated", [theirs])
    world.advance(1)
    ours = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}
    assert world.node("gpu-1")["spec"]["taints"] == [theirs, ours]


def test_only_gpu_pods_that_cannot_be_scheduled_count_as_waiting(deploy):
    world = deploy(pools=[{"name": "gpu", "nodes": 2, "kind": "plain"}])
    for name, limits, reason in (
        ("gpu", {"nvidia.com/gpu": 1}, "Unschedulable"),
        ("cpu", {"cpu": 1}, "Unschedulable"),
        ("queued", {"nvidia.com/gpu": 1}, "SchedulingGated"),
    ):
        spec = {"containers": [{"name": "main", "image": "a", "resources": {"limits": limits}}]}
        status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}
        metadata = {"namespace": "default", "name": name}
        world.admin.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        world.admin.patch(f"/api/v1/namespaces/default/pods/{name}/status", {"status": status})
    world.fail("gpu-1")
    world.advance_to(FIRST_ROUND + 5)
    assert "Waiting for a GPU node: default/gpu (1)." in world.mail("clear").body
