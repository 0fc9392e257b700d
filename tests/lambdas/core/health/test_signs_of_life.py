import pytest

from gpu_backstop.core.health.maintenance import cordoned_by, is_set_aside
from gpu_backstop.core.health.signs_of_life import GpuPower, Verdict, judge
from tests.lambdas.core.builders import at, node


def judged(points, impaired=(), failed=0):
    """At minute 45. `points` are by minute."""
    return judge(impaired, [GpuPower(at(minute), value, 8) for minute, value in points.items()], at(failed), 40, at(45))


@pytest.mark.parametrize(
    ("points", "verdict"),
    [
        ({35: 40}, Verdict.WORKING),
        ({35: 39.9}, Verdict.IDLE),
        ({25: 90, 30: 5, 35: 5}, Verdict.WORKING),
        ({20: 90, 25: 5, 30: 5, 35: 5}, Verdict.IDLE),
        ({24: 90}, Verdict.UNKNOWN),
        ({}, Verdict.UNKNOWN),
        ({35: 0.55}, Verdict.WORKING),
        ({35: 1}, Verdict.WORKING),
        ({35: 0.01}, Verdict.IDLE),
        ({35: 1.5}, Verdict.IDLE),
    ],
)
def test_a_node_is_idle_only_if_every_point_of_the_last_20_minutes_is_low(points, verdict):
    assert judged(points).verdict is verdict


@pytest.mark.parametrize(
    ("earlier_dip", "last_high", "verdict"),
    [
        (0, 20, Verdict.IDLE),
        (10, 15, Verdict.WORKING),
        (10, 10, Verdict.IDLE),
        (20, 5, Verdict.WORKING),
        (25, 20, Verdict.IDLE),
    ],
)
def test_a_dip_that_it_has_come_back_from_is_added_to_those_20_minutes(earlier_dip, last_high, verdict):
    busy = set(range(-60, last_high + 1)) - set(range(-50, -50 + earlier_dip))
    assert judged({minute: 90 if minute in busy else 5 for minute in range(-60, 40, 5)}).verdict is verdict


@pytest.mark.parametrize(
    ("impaired", "power", "verdict"),
    [(["system"], 90, Verdict.DEAD), (["instance"], 90, Verdict.WORKING), (["instance"], 5, Verdict.DEAD)],
)
def test_only_the_system_check_outweighs_power(impaired, power, verdict):
    assert judged({35: power}, impaired).verdict is verdict


@pytest.mark.parametrize(
    ("points", "impaired", "was_busy"),
    [({10: 90}, [], True), ({10: 90}, ["instance"], True), ({10: 90}, ["system"], False), ({5: 90, 10: 5}, [], False)],
)
def test_a_last_reading_is_busy_however_old(points, impaired, was_busy):
    assert judged(points, impaired).was_busy is was_busy


def test_the_evidence_says_when_a_reading_is_from_before_the_failure():
    assert judged({35: 0.9}, failed=36).evidence == "GPU power was 90% at 02:49, before it failed"


def test_a_dead_nodes_evidence_names_the_checks():
    assert judged({}, ["system", "instance"]).evidence == "EC2's system and instance status checks are impaired"


@pytest.mark.parametrize(
    ("fields", "who"),
    [
        ({}, "someone else"),
        ({"annotations": {"weave.works/kured-reboot-in-progress": "now"}}, "kured"),
        ({"labels": {"dgxc.nvidia.com/nvsentinel-state": "remediating"}}, "NVSentinel"),
        ({"labels": {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"}}, "the GPU Operator"),
        ({"labels": {"nvidia.com/gpu-driver-upgrade-state": "upgrade-done"}}, "someone else"),
        ({"annotations": {"gpu-backstop/cordoned-for": "quarantine"}}, ""),
    ],
)
def test_a_cordon_is_put_down_to_the_tool_whose_marks_it_has(fields, who):
    assert cordoned_by(node(cordoned=True, **fields)) == who
    assert cordoned_by(node(**fields)) == ""


def test_only_a_warm_pool_and_standby_set_an_instance_aside():
    states = ["InService", "Pending:Wait", "Terminating", "Warmed:Running", "Standby", "EnteringStandby"]
    assert list(filter(is_set_aside, states)) == ["Warmed:Running", "Standby", "EnteringStandby"]
