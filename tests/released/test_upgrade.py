import json
from functools import partial
from pathlib import Path

import pytest

from gpu_backstop_drill import observations
from gpu_backstop_drill.clock import Turn, moment_of
from tests.released.mid_incident import UPGRADE_MINUTE, outage, restore
from tests.tools.cli.deployed import report
from tests.tools.drill.worlds import world_of

CAPTURES = sorted(Path(__file__).parent.glob("*/mid-incident.json"))


@pytest.mark.slow_after_first
@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.parent.name)
def test_an_incident_that_a_release_began_is_played_to_its_all_clear(path):
    with world_of(outage(deployed=UPGRADE_MINUTE)) as world:
        world.clock.at(moment_of(UPGRADE_MINUTE), Turn.EVENTS, partial(restore, world, json.loads(path.read_text())))
        world.advance_to(UPGRADE_MINUTE)
        status = report(world, "status")
        world.finish()
        account = report(world, "report", "--incident", "20261209-0259")
        deeds = [(deed.moment, deed.what, deed.node) for deed in observations.deeds(world)]

    nodes = {
        node["name"]: (node["failed_minutes"], node["quarantined"], node["spared_for"]) for node in status["nodes"]
    }
    assert nodes == {"gpu-1": (50, False, []), "gpu-2": (45, True, ["finding"]), "gpu-3": (50, False, ["held"])}
    assert (status["pause"]["until"], len(status["breaker"]["counted"])) == ("2026-12-09T03:22:00Z", 1)
    assert [deed for deed in deeds if deed[1] != observations.EVIDENCE_KEPT] == [
        (moment_of(50), observations.MARKED, "gpu-3"),  # by the first probe that finds it held
        (moment_of(75), observations.TERMINATED, "gpu-1"),  # not at 60, in the pause; and with no second receipt
        (moment_of(80), observations.UNMARKED, "gpu-3"),  # its hold runs out, and with no Node it is safe from repair
        (moment_of(90), observations.RECEIPT, "gpu-3"),
        (moment_of(90), observations.CLAIM_DELETED, "gpu-3"),
        (moment_of(90), observations.TAINTED, "gpu-1"),
        (moment_of(105), observations.TERMINATED, "gpu-3"),
    ]
    rounds = [mail for mail in world.mails if mail.kind != "notice"]
    assert [mail.minute for mail in rounds] == [60, 75, 90, 105, 120]
    assert rounds[-1].subject == "[prod] Closed, but Karpenter is stuck, action needed"
    assert "incident 20261209-0259, mail 6" in rounds[-1].body
    assert [(row["node"], row["outcome"]) for row in account["rows"]] == [("gpu-1", "removed"), ("gpu-3", "removed")]
    assert f"COST    ${account['total']['usd']:.0f} was billed" in rounds[-1].body
    ran_rounds = {run.event["execution"] for run in world.invocations if run.event.get("step") == "round"}
    assert (ran_rounds, world.executions[0].status) == ({world.executions[0].arn}, "SUCCEEDED")
    assert observations.crashes(world) == []
