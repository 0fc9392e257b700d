from importlib.resources import files

import pytest

from gpu_backstop_drill import verdict
from gpu_backstop_drill.scenario import read_scenario
from tests.paths import ROOT
from tests.tools.drill.billing import assert_closing_costs_are_what_the_world_billed, assert_mails_have_their_alerts
from tests.tools.drill.worlds import SILENT, outage, world_of

EXAMPLES = sorted((ROOT / "examples/scenarios").glob("*.yaml"))
# `make test` plays these, and the built-in outage.
ESSENTIAL = {
    "another-clusters-instance",
    "blackout-of-one-zone",
    "breaker-guards-all",
    "churn",
    "dry-run",
    "karpenter-down",
    "quarantine",
    "reboot-in-a-group",
    "silent-but-working",
}


def case(path):
    return pytest.param(path, id=path.stem, marks=[] if path.stem in ESSENTIAL else [pytest.mark.slow])


@pytest.mark.parametrize(
    "path", [*map(case, EXAMPLES), pytest.param(files("gpu_backstop_drill") / "outage.yaml", id="outage")]
)
def test_the_outcome_is_the_expected_one(path):
    scenario = read_scenario(path)
    assert scenario.plot.expect
    with world_of(scenario) as world:
        world.finish()
        assert verdict.failures(world) == []
        assert_closing_costs_are_what_the_world_billed(world)
        assert_mails_have_their_alerts(world)


def test_each_essential_scenario_exists():
    assert ESSENTIAL - {path.stem for path in EXAMPLES} == set()


def test_every_unmet_expectation_is_named():
    expect = {
        "mails": ["incident 44"],
        "nodes": {"gpu-1": {"by": "karpenter", "removed": "45", "stopped": "any"}, "gpu-9": "any"},
        "removed": 1,
        "opened_by": "probe",
        "mentions": ["GPU-1", "unicorn"],
        "receipts": ["gpu-1"],
    }
    second = {"at": 0, "nodes": ["gpu-2"], "condition": SILENT}
    with world_of(outage(minutes=46, events=[second], expect=expect)) as world:
        world.finish()
        assert verdict.failures(world) == [
            "mails: expected incident 44; got incident 45",
            "no mail mentions 'unicorn'",
            "the first execution was started by alarm, not by the probe",
            "gpu-9: there never was such a node",
            "gpu-1: expected by karpenter, removed 45, stopped any; got by backstop, removed 45, stopped 46",
            "gpu-2: expected untouched; got by backstop, removed 45, stopped 46",
            "the backstop removed 2 nodes, not 1",
            "receipts before removal: expected ['gpu-1']; got ['gpu-1', 'gpu-2']",
        ]
