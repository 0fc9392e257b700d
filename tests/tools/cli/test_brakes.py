import pytest

from gpu_backstop_drill.calls import ServerError
from tests.tools.cli.deployed import QUICK, XID_79, denied, deployed, failing, node, ok, report, running, writes

HOLD_UNTIL = "gpu-backstop/hold-until"
OPERATOR = "arn:aws:iam::111122223333:user/operator"


def test_a_pause_keeps_an_overdue_node_until_it_is_resumed(outage):
    with outage.intercept(failing("kubernetes", ServerError())):
        assert "paused until 04:14 UTC" in ok(outage, "pause", "--for", "2h")
    outage.advance_to(8)
    assert "gpu-1" in running(outage)
    assert report(outage, "status")["pause"] == {"until": "2026-12-09T04:14:00Z", "by": OPERATOR}
    assert "has resumed" in ok(outage, "resume")
    outage.advance_to(12)
    assert "gpu-1" not in running(outage)
    assert "was not paused" in ok(outage, "resume")


def test_a_pause_needs_a_real_length(world):
    before = writes(world)
    for length in ([], ["--for", "2"], ["--for", "0m"], ["--for", "-1h"], ["--for", "9999d"]):
        assert world.run("pause", *length).exit_code == 2
    assert writes(world) == before


def test_a_tripped_breaker_is_reset_on_record(world):
    assert "nothing was reset" in ok(world, "breaker", "reset")
    world.happen(nodes=["gpu-1", "gpu-2", "gpu-3", "gpu-4"], condition=XID_79)
    world.advance()
    tripped = report(world, "breaker", "status")
    assert (tripped["tripped"], tripped["limit"], len(tripped["counted"]), tripped["last_reset"]) == (True, 3, 3, None)
    assert "at its limit of 3 nodes" in ok(world, "breaker", "status")
    assert not node(world, "gpu-4")["spec"].get("unschedulable")
    ok(world, "breaker", "reset")
    after = report(world, "breaker", "status")
    assert not after["tripped"]
    assert after["last_reset"] == {"by": OPERATOR, "at": "2026-12-09T02:15:00Z", "trip": tripped["tripped_at"]}
    world.advance()
    assert node(world, "gpu-4")["spec"]["unschedulable"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("way", ["annotation", "no cluster", "no right", "no Node"])
def test_a_hold_keeps_an_overdue_node_until_it_is_released(outage, way):
    outage.advance()
    if way == "no Node":
        outage.happen(nodes=["gpu-1"], node_object="deleted")
    obstacle = {"no cluster": "kubernetes", "no right": "patch nodes"}.get(way)
    with outage.intercept(failing(obstacle, ServerError())):
        said = ok(outage, "hold", "gpu-1", "--for", "1h")
    assert f"held until 03:15 UTC, by the {'annotation' if way == 'annotation' else 'EC2 tag'}" in said
    outage.advance_to(7)
    assert "gpu-1" in running(outage)
    assert "No hold remains" in ok(outage, "release", "gpu-1")
    outage.advance_to(11)
    assert "gpu-1" not in running(outage)


def test_a_node_can_be_named_by_its_instance_or_as_kubectl_does(world):
    ok(world, "hold", world.fleet.machines["gpu-2"].instance_id)
    ok(world, "hold", "node/gpu-3")
    for name in ("gpu-2", "gpu-3"):
        assert node(world, name)["metadata"]["annotations"][HOLD_UNTIL] == "2026-12-10T02:14:00Z"


def test_a_hold_that_cannot_be_set_is_never_reported_as_set(world):
    world.happen(nodes=["gpu-2"], node_object="deleted")
    world.fleet.machines["gpu-2"].tags.clear()
    before = writes(world)
    assert world.run("hold", "gpu-9").exit_code == 1
    assert world.run("hold", "gpu-*").exit_code == 2
    assert world.run("hold", world.fleet.machines["gpu-2"].instance_id).exit_code == 1
    with world.intercept(failing("kubernetes", ServerError())), world.intercept(denied("CreateTags")):
        command = world.run("hold", "gpu-1")
    assert (command.exit_code, "NOT held" in command.output) == (3, True)
    assert writes(world) == before


def test_an_instance_with_no_node_is_held_even_if_nodeclaims_cannot_be_read(outage):
    outage.advance()
    outage.happen(nodes=["gpu-1"], node_object="deleted")
    with outage.intercept(failing("list nodeclaims", ServerError())):
        assert "by the EC2 tag" in ok(outage, "hold", "gpu-1")
    assert HOLD_UNTIL in outage.fleet.machines["gpu-1"].tags


def test_an_auto_mode_node_cannot_be_held_without_the_cluster():
    pools = [{"name": "gpu", "nodes": 1, "kind": "auto-mode"}]
    with deployed(pools=pools) as world, world.intercept(failing("kubernetes", ServerError())):
        command = world.run("hold", next(iter(world.fleet.machines.values())).instance_id)
    assert (command.exit_code, "NOT held" in command.output) == (3, True)


def test_a_hold_survives_a_status_update_between_its_read_and_its_write(world):
    updates = [{"a": "b"}]

    def kubelet(call, proceed):
        if call.operation == "patch nodes" and updates:
            world.happen(nodes=["gpu-1"], label=updates.pop())
        return proceed()

    with world.intercept(kubelet):
        assert "by the annotation" in ok(world, "hold", "gpu-1")


def test_release_names_the_holds_that_remain_and_lifts_no_quarantine(world):
    world.happen(nodes=["gpu-1"], condition=XID_79)
    world.advance()
    world.happen(nodes=["gpu-1"], annotate={"karpenter.sh/do-not-repair": "true"}, hold_until=60, tag={HOLD_UNTIL: "x"})
    said = ok(world, "release", "gpu-1")
    assert "Took the EC2 tag and the annotation off gpu-1" in said
    assert "Held by karpenter.sh/do-not-repair" in said
    assert "stays in quarantine" in said
    world.advance()
    assert node(world, "gpu-1")["spec"]["unschedulable"]
    assert report(world, "status")["nodes"][0]["quarantined"]


def test_release_lifts_a_hold_that_outlived_its_node():
    with deployed("gpu-1", settings=QUICK, pools=[{"name": "gpu", "nodes": 2, "kind": "plain"}]) as world:
        ok(world, "hold", "gpu-1")
        world.advance()
        world.happen(nodes=["gpu-1"], node_object="deleted")
        world.advance_to(6)
        assert "the hold that its earlier Node had" in ok(world, "release", "gpu-1")
        world.advance_to(9)
        assert running(world) == {"gpu-2"}


def test_release_without_the_cluster_does_not_claim_that_the_node_is_free(world):
    world.happen(nodes=["gpu-1"], hold_until=60, tag={HOLD_UNTIL: "x"})
    with world.intercept(failing("kubernetes", ServerError())):
        command = world.run("release", "gpu-1")
    assert (command.exit_code, "may still be held" in command.output) == (3, True)
    assert HOLD_UNTIL not in world.fleet.machines["gpu-1"].tags
