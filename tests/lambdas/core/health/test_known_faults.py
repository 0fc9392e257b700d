"""An agent's word costs a Ready node only for a fault that is known to need repair."""

import pytest

from gpu_backstop.core.fleet.model import Impairment
from gpu_backstop.core.health.records import Identity, Quarantine
from gpu_backstop.core.removal.eligibility import needs_quarantine, spare_reasons
from tests.lambdas.core.builders import A_DAY_AGO, at, changed, condition, machine, policy, watch

GPU, CODE = "AcceleratedHardwareReady", "DCGM detected issues in health check system with error code"
RESTART = "Recommended Action=RESTART_VM"
KNOWN = [
    (GPU, "False", "NvidiaXID79Error", ""),
    (GPU, "False", "DCGMHealthCode71", f"detected XID-48 on the instance; {CODE} 71"),
    (GPU, "False", "NvidiaDoubleBitError", ""),
    (GPU, "False", "DCGMError", "detected 1 Nvidia Double Bit error(s) on location 2; failed to reach DCGM"),
    (GPU, "False", "NeuronHBMUncorrectableError", ""),
    (GPU, "False", "DCGMHealthCode120", ""),
    (GPU, "False", "DCGMHealthCode71", f"{CODE} 4; {CODE} 71"),
    ("GpuMemWatch", "True", "", f"ErrorCode:DCGM_FR_VOLATILE_DBE_DETECTED GPU:0 {RESTART}"),
    ("SysLogsXIDError", "True", "", f"ErrorCode:119 GPU:0 {RESTART}"),
    ("SysLogsGPUFallenOff", "True", "", ""),
    ("KernelDeadlock", "True", "DockerHung", ""),
    ("ReadonlyFilesystem", "True", "", ""),
    ("NeuronHealth", "True", "NeuronHasError_HBM_UNCORRECTABLE_ERROR", ""),
]
UNKNOWN = [
    (GPU, "False", "DCGMHealthCode71", f"{CODE} 71"),
    (GPU, "False", "DCGMHealthCode41", f"{CODE} 41"),
    (GPU, "False", "NvidiaXID999Error", ""),
    (GPU, "False", "NvidiaNVLinkError", "detected XID-31 on the instance; detected 2 NVLink errors on fieldId 409"),
    (GPU, "False", "NvidiaDeviceCountMismatch", ""),
    (GPU, "False", "FabricManagerNotRunning", ""),
    ("NetworkingReady", "False", "InterfaceNotUp", ""),
    ("ContainerRuntimeReady", "False", "PodStuckTerminating", "pod xid-79-KernelDeadlock is stuck"),
    ("GpuPowerWatch", "True", "", f"ErrorCode:DCGM_FR_POWER_UNREADABLE GPU:2 {RESTART}"),
    ("SysLogsXIDError", "True", "", f"ErrorCode:145 Recommended Action=NONE; ErrorCode:999 {RESTART}"),
    ("NeuronHealth", "True", "NeuronHasError_DMA_ERROR", ""),
]


def reporting(*reports):
    conditions = {name: condition(status, 0, reason, message) for name, status, reason, message in reports}
    return machine(1, "True", A_DAY_AGO, conditions=conditions)


def fate(seen, quarantine=None, **settings):
    """Its finding, why it is spared, and whether it is cordoned."""
    rules = policy(remove=["down", "degraded"], **settings)
    record = watch((0, seen), until=45, settings=rules, quarantine=quarantine)
    return record.finding, spare_reasons(record, rules, at(45)), needs_quarantine(seen, record, rules, at(45))


REMOVED, MAILED = ("degraded", set(), True), ("degraded", {"unknown-fault"}, False)


@pytest.mark.parametrize("report", KNOWN)
def test_a_known_fault_costs_the_node(report):
    assert fate(reporting(report)) == REMOVED


@pytest.mark.parametrize("report", UNKNOWN)
def test_any_other_is_only_mailed_about(report):
    assert fate(reporting(report)) == MAILED


def test_an_unknown_fault_hides_no_known_one():
    port = ("NetworkingReady", "False", "InterfaceNotUp", "")
    assert fate(reporting(port, KNOWN[0])) == REMOVED
    assert fate(changed(reporting(port), impairment=Impairment())) == REMOVED


@pytest.mark.parametrize(("reason", "expected"), [(None, REMOVED), ("IPAMDNotReady", REMOVED), ("Another", MAILED)])
def test_the_user_may_name_a_condition_or_one_of_its_reasons(reason, expected):
    own = {"type": "NetworkingReady", "status": False, "reason": reason}
    assert fate(reporting(("NetworkingReady", "False", "IPAMDNotReady", "")), conditions=own) == expected


def test_naming_one_reason_leaves_the_others_to_the_usual_rules():
    assert fate(reporting(KNOWN[0]), conditions={"type": GPU, "status": False, "reason": "Another"}) == REMOVED


@pytest.mark.parametrize(("needs_repair", "spared"), [(True, set()), (False, {"unknown-fault"})])
def test_a_quarantine_keeps_its_cordon_and_costs_the_node_only_if_its_fault_was_known(needs_repair, spared):
    quarantine = Quarantine(Identity("i"), at(0), "it was degraded", needs_repair=needs_repair)
    assert fate(reporting(), quarantine) == ("degraded", spared, True)
