"""How a drill tells of the backstop's marks."""

from gpu_backstop_drill import observations, story
from gpu_backstop_drill.scenario import read_scenario
from tests.paths import ROOT
from tests.tools.drill.worlds import SILENT, outage, world_of


def test_marks_are_told_and_are_neither_a_removal_nor_a_cordon():
    hold = {"at": 2, "nodes": ["gpu-1"], "hold_until": 60}
    recovery = {"at": 8, "nodes": ["gpu-1"], "condition": {"type": "Ready", "status": "True"}}
    with world_of(outage(events=[hold, recovery])) as world:
        world.advance_to(13)
        seen, told = observations.as_json(world), story.tell(world).plain
    on, off = seen["marks"]
    assert on == {"minute": 2, "node": "gpu-1", "marked": True}
    assert (off["node"], off["marked"], off["minute"] >= 8) == ("gpu-1", False, True)
    assert (seen["nodes"]["gpu-1"]["removed_by"], seen["nodes"]["gpu-1"]["cordoned_minute"]) == (None, None)
    assert (told.count("put its keep marks on gpu-1"), told.count("took its keep marks off gpu-1")) == (1, 1)


def test_nodes_that_are_marked_side_by_side_are_each_told_once():
    nodes = [f"gpu-{number}" for number in range(1, 21)]
    hold = {"at": 0, "nodes": nodes, "condition": SILENT, "hold_until": 60}
    with world_of(outage(pools=[{"name": "gpu", "nodes": 20}], events=[hold])) as world:
        world.advance_to(1)
        assert sorted(mark["node"] for mark in observations.marks(world)) == sorted(nodes)


def test_marks_go_on_before_the_first_step_and_come_off_after_the_all_clear():
    with world_of(read_scenario(ROOT / "examples/scenarios/kept-from-karpenter.yaml")) as world:
        world.finish()
        on, off = observations.marks(world)
        deeds = [deed.what for deed in observations.deeds(world)]
    assert deeds.index(observations.MARKED) < deeds.index(observations.CLAIM_DELETED)
    assert on == {"minute": 45, "node": "gpu-1", "marked": True}
    assert (off["node"], off["marked"], 70 <= off["minute"] <= 75) == ("gpu-1", False, True)
