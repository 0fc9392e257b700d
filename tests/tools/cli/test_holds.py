"""`hold` and `release` for several nodes, and with a reason."""

import pytest

from gpu_backstop_drill.calls import ServerError
from tests.tools.cli.deployed import denied, failing, node, ok, writes

HOLD_UNTIL, HOLD_REASON = "gpu-backstop/hold-until", "gpu-backstop/hold-reason"


def annotations(world, name="gpu-1"):
    return node(world, name)["metadata"].get("annotations", {})


def tags(world):
    return world.fleet.machines["gpu-1"].tags


def held(world):
    return [name for name in world.fleet.machines if HOLD_UNTIL in annotations(world, name)]


def test_nodes_are_chosen_by_name_or_by_selector(world):
    world.happen(nodes=["gpu-2", "gpu-3"], label={"team": "research"})
    assert ok(world, "hold", "gpu-1", "node/gpu-4", "gpu-1").count("is held until") == 2
    ok(world, "hold", "--selector", "team in (research)")
    assert held(world) == ["gpu-1", "gpu-2", "gpu-3", "gpu-4"]
    ok(world, "release", "-l", "!team")
    assert held(world) == ["gpu-2", "gpu-3"]
    ok(world, "release", "gpu-2", "gpu-3")
    assert held(world) == []


@pytest.mark.parametrize("command", ["hold", "release"])
def test_a_choice_of_no_node_or_by_both_ways_changes_nothing(world, command):
    world.happen(nodes=["gpu-1"], hold_until=60)
    before = writes(world)
    for words in ([], ["gpu-1", "-l", "team"], ["-l", ""], ["-l", "a=b=c"], ["gpu-1", "gpu-*"]):
        assert world.run(command, *words).exit_code == 2
    refused = world.run(command, "-l", "team=typo")
    assert (refused.exit_code, refused.output) == (1, "No Node of the cluster prod matches team=typo.\n")
    with world.intercept(failing("kubernetes", ServerError())):
        assert world.run(command, "-l", "!team").exit_code == 3
    assert writes(world) == before


def test_a_failure_stops_no_other_node_and_the_worst_sets_the_exit_code(world):
    def stuck(call, proceed):
        if call.operation == "CreateTags" or (call.operation, call.params.get("name")) == ("patch nodes", "gpu-1"):
            raise ServerError
        return proceed()

    with world.intercept(stuck):
        command = world.run("hold", "gpu-8", "gpu-1", "gpu-9", "gpu-2")
    assert (command.exit_code, held(world)) == (3, ["gpu-2"])
    lines = command.output.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["gpu-8:", "gpu-1:", "gpu-9:", "gpu-2"]
    assert "NOT held" in lines[1]
    assert (world.run("release", "gpu-9", "gpu-2").exit_code, held(world)) == (1, [])
    assert world.run("hold", "gpu-9").output == "The cluster prod has no node or instance called gpu-9.\n"


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("marks", "write"), [(annotations, "patch nodes"), (tags, "CreateTags")])
def test_a_reason_is_written_with_its_hold_and_goes_with_it(world, marks, write):
    if marks is tags:
        world.happen(nodes=["gpu-1"], node_object="deleted")
    before = writes(world)
    ok(world, "hold", "gpu-1", "--reason", "é" * 200)
    assert (marks(world)[HOLD_REASON], writes(world)) == ("é" * 200, [*before, write])
    ok(world, "hold", "gpu-1")
    assert marks(world).keys() & {HOLD_UNTIL, HOLD_REASON} == {HOLD_UNTIL}
    ok(world, "hold", "gpu-1", "--reason", "driver upgrade")
    ok(world, "release", "gpu-1")
    assert not marks(world).keys() & {HOLD_UNTIL, HOLD_REASON}


def test_release_removes_a_reason_whose_hold_was_taken_off_by_hand(world):
    world.happen(nodes=["gpu-1"], annotate={HOLD_REASON: "old"}, tag={HOLD_REASON: "old"})
    assert f"Found no {HOLD_UNTIL}" in ok(world, "release", "gpu-1")
    assert HOLD_REASON not in {**annotations(world), **tags(world)}


def test_a_hold_stands_though_an_old_reason_cannot_be_removed(world):
    world.happen(nodes=["gpu-1"], node_object="deleted", tag={HOLD_REASON: "old"})
    with world.intercept(denied("DeleteTags")):
        assert "could not be removed" in ok(world, "hold", "gpu-1")
    assert HOLD_UNTIL in tags(world)


def test_a_reason_is_one_short_printable_line(world):
    for reason in ("", " ", "x" * 201, "two\nlines", "\x1b[31m"):
        assert world.run("hold", "gpu-1", "--reason", reason).exit_code == 2
    assert held(world) == []
