import pytest

from gpu_backstop_drill import observations
from gpu_backstop_drill.clock import moment_of
from gpu_backstop_drill.cluster.store import stamp
from tests.tools.cli.deployed import deployed, ok, report
from tests.tools.drill.worlds import SILENT


def test_status_follows_an_incident_from_the_failure_to_the_all_clear(outage):
    outage.advance_to(3)
    before = report(outage, "status")
    [failed] = before["nodes"]
    assert (failed["name"], failed["failed_minutes"], failed["usd_per_hour"]) == ("gpu-1", 3, 55.04)
    assert (before["incident"], before["in_scope"], before["cost"]["usd_so_far"]) == (None, 5, 2.75)

    outage.advance_to(5)
    during = report(outage, "status")
    assert (during["incident"]["id"], during["next_round"]) == ("20261209-0219", "2026-12-09T02:21:00Z")
    said = ok(outage, "status")
    assert "Next round at 02:21 UTC" in said
    assert "Being removed: delete-nodeclaim at 02:19 UTC" in said

    outage.advance_to(6)
    assert report(outage, "status")["incident"]["cost_of_stopped"]["usd_so_far"] > 4
    outage.advance_to(10)
    after = report(outage, "status")
    assert (after["incident"], after["nodes"], after["next_round"]) == (None, [], None)


def test_each_node_is_removed_when_status_said_it_would_be(outage):
    outage.advance_to(2)
    outage.happen(nodes=["gpu-2", "gpu-3"], condition=SILENT)
    outage.happen(nodes=["gpu-3"], hold_until=16)
    ok(outage, "pause", "--for", "6m")
    outage.advance_to(3)
    foretold = {node["name"]: node["removal_at"] for node in report(outage, "status")["nodes"]}
    outage.advance_to(18)
    fates = observations.fates(outage)
    assert foretold == {name: stamp(moment_of(fates[name].removed_minute)) for name in ("gpu-1", "gpu-2", "gpu-3")}


@pytest.mark.slow
def test_status_allows_for_the_longer_wait_in_a_blackout():
    with deployed("gpu-1", settings={}, pools=[{"name": "gpu", "nodes": 6}]) as world:
        world.advance_to(25)
        world.happen(nodes=[f"gpu-{number}" for number in range(2, 7)], condition=SILENT)
        world.advance_to(40)
        foretold = [node["removal_at"] for node in report(world, "status")["nodes"]]
        world.advance_to(60)
        assert [fate.removed_minute for fate in observations.fates(world).values()] == [45, 60, 60, 60, 60, 60]
    assert foretold == [stamp(moment_of(minute)) for minute in (45, 60, 60, 60, 60, 60)]


def test_status_gives_the_reason_for_each_removal_time_and_for_none():
    pools = [{"name": "gpu", "nodes": 9}, {"name": "train", "nodes": 3}, {"name": "paid", "nodes": 3, "reserved": True}]
    settings = {"rules": {"match": "karpenter.sh/nodepool=train", "action": "remove-dead"}}
    with deployed("gpu-1", "gpu-2", "gpu-3", "train-1", "paid-1", settings=settings, pools=pools) as world:
        world.happen(nodes=["gpu-2", "paid-1"], gpu_power=0.8)
        world.happen(nodes=["gpu-3"], hold_until=100)
        world.happen(nodes=["gpu-5"], condition={"type": "NetworkingReady", "status": "False"})
        world.advance_to(20)
        world.happen(nodes=["gpu-4"], condition=SILENT)
        world.advance()
        told = {one["name"]: (one["removal_at"], one["removal_reason"]) for one in report(world, "status")["nodes"]}
    assert told == {
        "gpu-1": (stamp(moment_of(45)), "overdue"),
        "gpu-2": (stamp(moment_of(45 + 8 * 60)), "working"),
        "gpu-3": (stamp(moment_of(105)), "exemption-ends"),
        "gpu-4": (stamp(moment_of(45)), "going-along"),
        "gpu-5": (None, None),
        "train-1": (None, "notify"),
        "paid-1": (None, "working"),
    }


def test_a_blind_or_dead_probe_is_never_reported_as_a_clean_cluster(world):
    world.happen(api="forbidden")
    world.advance()
    blind = world.run("status")
    assert (blind.exit_code, "not been able to read the cluster" in blind.output) == (1, True)
    assert report(world, "status")["probe"]["problems"][0]["cause"] == "forbidden"
    world.happen(api="up", stack="probe-crashes")
    world.advance(5)
    dead = world.run("status")
    assert (dead.exit_code, "5 min ago" in dead.output) == (1, True)


def test_text_from_the_cluster_stays_text(world):
    world.happen(nodes=["gpu-1"], condition={**SILENT, "reason": "[/bold]", "message": "\x1b[2J\nPROBE fine"})
    world.advance()
    said = ok(world, "status")
    assert "[/bold]" in said
    assert "\\x1b[2J\\nPROBE fine" in said


def test_receipts_are_listed_and_shown():
    with deployed("gpu-1", "gpu-2") as world:
        assert "no receipts" in ok(world, "receipts")
        world.happen(nodes=["gpu-1"], console="NVRM: Xid (PCI:0000:53:00): 79, \x1b[31mGPU has fallen off the bus.")
        world.advance_to(5)
        listed = report(world, "receipts")["receipts"]
        assert [(entry["node"], entry["action"]) for entry in listed] == [
            ("gpu-2", "delete-nodeclaim"),
            ("gpu-1", "delete-nodeclaim"),
        ]
        assert "And 1 older" in ok(world, "receipts", "--limit", "1")
        shown = ok(world, "receipts", "gpu-1")
        assert all(text in shown for text in ("down for 5 min", "serve/llm", "Xid 79"))
        assert "\x1b" not in shown
        assert ok(world, "receipts", world.fleet.machines["gpu-1"].instance_id) == shown
        [whole] = report(world, "receipts", "gpu-1")["receipts"]
        assert whole["node"]["metadata"]["name"] == "gpu-1"
        assert world.run("receipts", "gpu").exit_code == 1


def test_status_and_report_count_the_same_dollars_while_the_probe_is_dead():
    with deployed("gpu-1", settings={}) as world:
        world.advance_to(3)
        world.happen(stack="probe-crashes")
        world.advance_to(30)
        so_far = report(world, "status")["cost"]["usd_so_far"]
        assert so_far > 0
        assert f'"usd": {so_far}' in world.run("report", "--json").output
