"""Today's code takes over each incident that a release began. Only what a user could see is asserted."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpu_backstop_drill import observations
from gpu_backstop_drill.clock import minute_of
from tests.released.handover import printed, upgraded
from tests.tools.cli.deployed import report

pytestmark = [pytest.mark.slow_after_first, pytest.mark.xdist_group("handover")]

# The only nodes on which a step may be taken after the upgrade, each with the minute at which e6cd4df took it.
DUE = {
    "kept": {"gpu-5": 75, "gpu-7": 75, "boot-2": 75},
    "warned": {"gpu-2": 75, "gpu-3": 75, "serve-2": 75, "serve-3": 90, **{f"dark-{n}": 90 for n in range(1, 5)}},
    "rehearsed": {"gpu-1": 75, "gpu-2": 60},
    "capped": {},
    "on-trial": {"group-2": 180},
    "resumed": {},
    "braked": {"gpu-1": 75, "gpu-2": 75, "gpu-3": 75, "gpu-4": 105},
    "blind": {"gpu-1": 75},
    "young": {},
}
LATER_BY_AT_MOST = 30  # minutes: a later release may warn first, and then wait for a round
LIMITS = {"capped": [(153, "8"), (168, None)], "on-trial": [(168, None)]}
KARPENTER_STAYS_DOWN = {"blind"}
OF_A_NODE = ("finding", "failed_minutes", "quarantined", "spared_for")


@pytest.fixture(
    scope="module",
    params=sorted(Path(__file__).parent.glob("*/handover-*.json")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def played(request):
    release = json.loads(request.param.read_text())
    with upgraded(release) as world:
        at_the_upgrade = printed(world)
        receipts = [report(world, "receipts", node) for node in {key.split("/")[1] for key in release["receipts"]}]
        taken_over = world.executions[0]
        while taken_over.status == "RUNNING" and world.minute < release["story"]["minutes"]:
            world.advance()
        return SimpleNamespace(
            story=request.param.stem.removeprefix("handover-"),
            release=release,
            at_the_upgrade=at_the_upgrade,
            receipts=receipts,
            execution_status=taken_over.status,
            drill=observations.as_json(world),
            deeds=observations.deeds(world),
            rows=report(world, "report")["rows"],
        )


def test_status_shows_each_node_as_the_release_knew_it(played):
    def nodes(status):
        return {node["name"]: [node[key] for key in OF_A_NODE] for node in status["nodes"]}

    before, after = played.release["printed"]["status"], played.at_the_upgrade["status"]
    assert nodes(after) == nodes(before)
    assert (after["pause"], after["breaker"]) == (before["pause"], before["breaker"])


def test_the_report_has_every_failure_that_the_release_had_counted(played):
    before, after = played.release["printed"]["report"]["rows"], played.at_the_upgrade["report"]["rows"]
    # A failure that had no receipt gets one from the first probe.
    assert [{key: row[key] for key in before[0]} for row in after] == [
        old | {"receipt": old["receipt"] or new["receipt"]} for old, new in zip(before, after, strict=True)
    ]
    assert {(row["node"], row["from"]) for row in before} <= {(row["node"], row["from"]) for row in played.rows}


def test_the_releases_receipts_are_listed_and_read(played):
    listed = {receipt["key"] for receipt in played.at_the_upgrade["receipts"]["receipts"]}
    assert {key for key in listed if "-evidence-" not in key} == played.release["receipts"].keys()
    shown = {receipt["key"]: receipt for of_a_node in played.receipts for receipt in of_a_node["receipts"]}
    shown = {key: receipt for key, receipt in shown.items() if "-evidence-" not in key}
    assert shown == {key: {"key": key, **json.loads(body)} for key, body in played.release["receipts"].items()}


def test_the_nodes_that_were_due_go_no_sooner_than_they_would_have_and_no_others_go(played):
    due, steps = DUE[played.story], {}
    for deed in played.deeds:
        if deed.what in (*observations.REMOVALS, observations.REBOOTED):
            steps.setdefault(deed.node, minute_of(deed.moment))
    assert steps.keys() == due.keys()
    assert {node: at for node, at in steps.items() if not due[node] <= at <= due[node] + LATER_BY_AT_MOST} == {}
    assert [node for node in due if played.drill["nodes"][node]["state"] == "running"] == []
    assert observations.REBOOTED not in {deed.what for deed in played.deeds}


def test_a_cap_is_tried_and_lifted_on_time(played):
    changes = [(change["minute"], change["value"]) for change in played.drill["pool_changes"]]
    assert changes == LIMITS.get(played.story, [])


def test_the_incident_ends_with_one_all_clear_that_resolves_the_releases_alert(played):
    kinds = [mail["kind"] for mail in played.drill["mails"] if mail["kind"] in ("incident", "clear")]
    assert (kinds.count("clear"), kinds[-1], played.execution_status) == (1, "clear", "SUCCEEDED")
    opened = [alert for alert in played.release["alerts"] if alert["kind"] == "incident"][-1]
    last = [alert for alert in played.drill["alerts"] if alert["key"] == opened["key"]][-1]
    assert last["state"] == ("open" if played.story in KARPENTER_STAYS_DOWN else "resolved")
    assert played.drill["crashes"] == []
