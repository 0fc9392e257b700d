import pytest

from gpu_backstop.core.health.maintenance import cordoned_by, is_set_aside
from gpu_backstop.core.health.signs_of_life import GpuPower, Verdict, judge
from tests.lambdas.core.builders import at, node


@pytest.mark.parametrize(
    ("impaired", "power", "failed", "verdict"),
    [
        ((), GpuPower(at(35), 40, 8), 0, Verdict.WORKING),
        ((), GpuPower(at(35), 39.9, 8), 0, Verdict.IDLE),
        ((), GpuPower(at(25), 90, 8), 0, Verdict.WORKING),
        ((), GpuPower(at(24), 90, 8), 0, Verdict.UNKNOWN),
        ((), GpuPower(at(35), 90, 8), 36, Verdict.UNKNOWN),
        ((), "no metric", 0, Verdict.UNKNOWN),
        (("instance",), GpuPower(at(35), 90, 8), 0, Verdict.DEAD),
    ],
)
def test_the_verdict_at_minute_45(impaired, power, failed, verdict):
    assert judge(impaired, power, at(failed), 40, at(45)).verdict is verdict


def test_a_dead_nodes_evidence_names_the_checks():
    signs = judge(("system", "instance"), "no metric", at(0), 40, at(45))
    assert signs.evidence == "EC2's system and instance status checks are impaired"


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
