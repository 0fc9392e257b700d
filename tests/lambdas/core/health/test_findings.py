import pytest

from gpu_backstop.core.fleet.model import Accelerators
from gpu_backstop.core.health.findings import needs_a_look
from tests.lambdas.core.builders import changed, claim, condition, gpu_fault, machine, node, watch


def finding(**fields):
    record = watch((0, machine(ready=fields.pop("ready", "True"), **fields)), until=0)
    return record.finding if record else None


def xid(code):
    return f"detected XID-{code} on the instance, review kernel logs for additional information."


@pytest.mark.parametrize("ready", ["False", "Unknown", None])
def test_a_node_that_is_not_ready_is_down_whatever_else_it_shows(ready):
    assert finding(ready=ready, conditions=gpu_fault(), gpus=(8, 0)) == "down"


def test_a_healthy_node_has_no_finding():
    healthy = {
        "AcceleratedHardwareReady": condition("True"),
        "KernelReady": condition("Unknown"),
        "GpuMemWatch": condition("False"),
        "DCGMError": condition("False"),
        "DiskPressure": condition("True"),
        "MemoryPressure": condition("False"),
    }
    assert finding(conditions=healthy) is None


@pytest.mark.parametrize(
    ("reason", "message", "expected"),
    [
        ("NvidiaXID79Error", "", "degraded"),
        ("NvidiaXID999Error", "", "degraded"),
        ("NvidiaDoubleBitError", "", "degraded"),
        ("DCGMHealthCode31", "", "degraded"),
        ("NeuronHBMUncorrectableError", "", "degraded"),
        ("", "", "degraded"),
        ("NvidiaXID31Error", f"{xid(79)}; {xid(31)}", "degraded"),
        ("DCGMError", f"{xid(79)}; failed to connect to DCGM", "degraded"),
        ("NvidiaXID13Error", f"detected 2 Nvidia Double Bit error(s) on location 1; {xid(13)}", "degraded"),
        ("NvidiaNVLinkError", xid(13), "degraded"),
        ("DCGMError", "failed to connect to DCGM", "suspect"),
        ("DCGMError", xid(13), "suspect"),
        ("NvidiaXID31Error", f"{xid(13)}; {xid(31)}", "suspect"),
        ("NvidiaXID94Error", "", "suspect"),
        ("", xid(13), "suspect"),
    ],
)
def test_the_agents_gpu_condition_is_judged_by_reason_and_message(reason, message, expected):
    assert finding(conditions=gpu_fault(reason, message)) == expected


@pytest.mark.parametrize("name", ["KernelReady", "NetworkingReady", "StorageReady", "ContainerRuntimeReady"])
def test_the_agents_system_faults_are_degraded(name):
    assert finding(conditions={name: condition("False")}) == "degraded"


@pytest.mark.parametrize(
    ("name", "message", "expected"),
    [
        ("GpuNvlinkWatch", "", "degraded"),
        ("GpuMemWatch", "ErrorCode:13 GPU:0 bad Recommended Action=NONE;", "degraded"),
        ("SysLogsGPUFallenOff", "", "degraded"),
        ("SysLogsXIDError", "", "degraded"),
        ("SysLogsXIDError", "ErrorCode:79 PCI:0000:10:00 fell off Recommended Action=RESTART_BM;", "degraded"),
        ("SysLogsXIDError", "ErrorCode:13 PCI:0000:10:00 exception Recommended Action=NONE;", "suspect"),
        ("DCGMError", "", "suspect"),
        ("CSPMaintenance", "", "suspect"),
    ],
)
def test_nvsentinels_conditions_are_faults_when_true(name, message, expected):
    assert finding(conditions={name: condition("True", message=message)}) == expected


@pytest.mark.parametrize(
    ("state", "expected"), [("remediation-failed", "degraded"), ("drain-failed", "degraded"), ("draining", None)]
)
def test_a_node_that_nvsentinel_gave_up_on_is_degraded(state, expected):
    assert finding(labels={"dgxc.nvidia.com/nvsentinel-state": state}) == expected


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [((8, 0), "no-gpu"), ((1, 0), "no-gpu"), ((8, 7), "suspect"), ((8, 1), "suspect"), ((0, 0), None)],
)
def test_missing_gpus(gpus, expected):
    assert finding(gpus=gpus) == expected


def test_gpus_cut_into_mig_slices_are_not_missing():
    mig = {"nvidia.com/gpu": Accelerators(8, 0), "nvidia.com/mig-1g.10gb": Accelerators(56, 56)}
    assert finding(accelerators=mig) is None


def test_a_hardware_fault_outranks_missing_gpus_which_outrank_a_doubt():
    assert finding(conditions=gpu_fault(), gpus=(8, 0)) == "degraded"
    assert finding(conditions=gpu_fault("DCGMError"), gpus=(8, 0)) == "no-gpu"


@pytest.mark.parametrize(
    ("status", "reason", "message", "gpus", "expected"),
    [
        ("Unknown", "ResourceNotRegistered", 'Resource "nvidia.com/gpu" was requested', None, "no-gpu"),
        ("Unknown", "ResourceNotRegistered", "", None, "no-gpu"),
        ("Unknown", "ResourceNotRegistered", 'Resource "vpc.amazonaws.com/efa" was requested', None, None),
        ("Unknown", "ResourceNotRegistered", "", (8, 8), None),
        ("Unknown", "StartupTaintsExist", "", None, None),
        ("True", "ResourceNotRegistered", "", None, None),
    ],
)
def test_a_nodeclaim_that_never_got_its_gpus(status, reason, message, gpus, expected):
    waiting = claim(conditions={"Initialized": condition(status, 0, reason, message)})
    record = watch((0, changed(machine(ready="True", gpus=gpus), claim=waiting)), until=0)
    assert (record.finding if record else None) == expected


def test_an_uninitialised_karpenter_node_is_looked_at_though_it_shows_nothing():
    assert needs_a_look(node(labels={"karpenter.sh/initialized": "false"}))
    assert not needs_a_look(node())
    assert not needs_a_look(node(pool=""))


def test_a_node_that_cannot_be_read_is_only_ever_suspect():
    assert finding(ready=None, legible=False) == "suspect"


def test_a_cpu_node_that_waits_for_some_resource_has_no_gpu_to_miss():
    waiting = claim(conditions={"Initialized": condition("Unknown", 0, "ResourceNotRegistered")})
    assert watch((0, changed(machine(ready="True", type="m6i.large", gpus=None), claim=waiting)), until=0) is None


@pytest.mark.parametrize(
    ("reason", "evidence"),
    [
        ("NvidiaNVLinkError", "AcceleratedHardwareReady=False, NvidiaNVLinkError"),
        ("", "AcceleratedHardwareReady=False"),
    ],
)
def test_the_evidence_names_the_reason(reason, evidence):
    assert watch((0, machine(ready="True", conditions=gpu_fault(reason))), until=0).fault.evidence == evidence
