"""What the probe publishes, what that costs, and that the Grafana dashboard asks for nothing else."""

import json
import re
from collections import defaultdict

import pytest

from gpu_backstop.core.fleet.pools import ZERO, Limit
from gpu_backstop.core.ledger_state import LedgerState
from gpu_backstop.core.metrics import of_the_backstop
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.pools.caps import Cap, CapState
from gpu_backstop.resource_names import METRIC_NAMESPACE, Metric
from gpu_backstop_drill.clock import minute_of, moment_of
from tests.paths import ROOT
from tests.tools.drill.worlds import SILENT, scenario, world_of

pytestmark = pytest.mark.xdist_group("metrics")

PANELS = json.loads((ROOT / "examples/grafana/dashboard.json").read_text())["panels"]
SEARCH = re.compile(r"""SEARCH\('\{(?P<namespace>\w+),(?P<dimensions>[\w,]+)\} MetricName="(?P<name>\w+)"', .*\)""")
ALWAYS = {"Heartbeat", "LongestFailure", "BreakerTripped"}
WELL = {"FailedNodes": 0, "FailedUsdPerHour": 0, "Blind": 0, "Paused": 0, "DryRun": 0, "CappedPools": 0}
BLIND = {"Blind": 1, "Paused": 0, "DryRun": 0, "CappedPools": 0}


def published(**keys):
    with world_of(scenario(**keys)) as world:
        world.finish()
        return {one: points for one, points in world.aws.metrics.points.items() if one.namespace == METRIC_NAMESPACE}


def by_minute(series):
    minutes = defaultdict(dict)
    for one, points in series.items():
        for moment, value in points if one.name not in ALWAYS else ():
            minutes[minute_of(moment)][one.name] = value
    return minutes


@pytest.fixture(scope="module")
def troubles():
    return published(
        minutes=10,
        settings={"metrics": True, "prices": {"p5.48xlarge": 50}},
        pools=[{"name": "gpu", "nodes": 2}, {"name": "new", "nodes": 1, "instance_type": "p9.48xlarge"}],
        events=[
            {"at": 2, "api": "unreachable"},
            {"at": 3, "api": "up", "ec2": "down"},
            {"at": 4, "nodes": ["gpu-1"], "condition": SILENT},
            {"at": 5, "ec2": "up"},
            {"at": 6, "nodes": ["new-1"], "condition": SILENT},
            {"at": 7, "api": "unreachable", "run": ["pause", "--for", "1m"]},
            {"at": 9, "stack": "probe-crashes"},
        ],
    )


@pytest.mark.parametrize(
    ("minute", "expected"),
    [
        pytest.param(1, WELL, id="all is well"),
        pytest.param(2, BLIND, id="blind to the cluster"),
        pytest.param(3, BLIND, id="blind to EC2"),
        pytest.param(4, BLIND | {"FailedNodes": 1, "FailedUsdPerHour": 50}, id="a failure, blind to EC2"),
        pytest.param(5, WELL | {"FailedNodes": 1, "FailedUsdPerHour": 50}, id="a failure"),
        pytest.param(6, BLIND | {"Blind": 0, "FailedNodes": 2}, id="a node with no price"),
        pytest.param(7, BLIND | {"Paused": 1}, id="paused while blind"),
        pytest.param(8, BLIND, id="the pause has run out"),
        pytest.param(9, {}, id="a dead probe"),
    ],
)
def test_what_is_not_known_is_not_sent(troubles, minute, expected):
    assert by_minute(troubles)[minute] == expected


def test_a_dry_run_shows_and_so_does_each_cap_until_it_is_lifted():
    now = moment_of(0)
    caps = {one: Cap(one, one, Limit.CPU, None, ZERO, one, now, now, "incident", done=True) for one in CapState}
    figures = of_the_backstop(LedgerState(caps=caps), Policy(cluster="prod", dry_run=True), now, is_blind=False)
    assert (figures[Metric.DRY_RUN], figures[Metric.CAPPED_POOLS]) == (1, 2)  # one capped, and one on trial


@pytest.mark.parametrize(
    ("settings", "billed"),
    [({}, ALWAYS), ({"dashboard": True}, ALWAYS | {"FailedNodes", "FailedUsdPerHour"})],
    ids=["default", "dashboard"],
)
def test_nobody_pays_for_a_metric_that_they_did_not_ask_for(settings, billed):
    assert sorted(one.name for one in published(minutes=2, settings=settings)) == sorted(billed)


def test_the_dashboard_asks_for_what_the_probe_sends_and_keeps_namesakes_apart(troubles):
    sent = {(one.namespace, one.name, ",".join(sorted(dict(one.dimensions)))) for one in troubles}
    targets = [target for panel in PANELS for target in panel["targets"]]
    asked = {SEARCH.fullmatch(target["expression"]).group("namespace", "name", "dimensions") for target in targets}
    assert asked == {one for one in sent if one[1] != "LongestFailure"}
    assert {target["label"] for target in targets} == {"${PROP('AccountId')} ${PROP('Dim.Cluster')}"}


def test_no_panel_shows_a_last_value_for_a_probe_that_has_gone_silent():
    for panel in PANELS:
        shown = panel["fieldConfig"]["defaults"]
        if panel["type"] == "stat":
            assert panel["timeFrom"] == "5m"
            assert shown["noValue"] in ("no data", "dead")
            assert shown["thresholds"]["steps"][0]["color"] != "green"  # what no value is painted in
        else:  # CloudWatch sends no nulls, and Grafana would draw a line across the gap
            assert shown["custom"]["insertNulls"] == int(panel["targets"][0]["period"]) * 1000


def test_the_manual_lists_every_metric():
    rows = re.findall(r"^\|(`.*?)\|", (ROOT / "docs/grafana.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == set(Metric)
