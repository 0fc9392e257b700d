import json

import pytest
import yaml

from gpu_backstop_cli.triage.files import LIMIT, parse_records
from gpu_backstop_cli.triage.hypotheses import triage
from gpu_backstop_config.text import BadInput
from tests.paths import ROOT
from tests.tools.cli.triage.triage_command import run

EXAMPLES = ROOT / "examples/triage"
FRAGMENTED = yaml.safe_load((EXAMPLES / "oom.yaml").read_text())
CALM = FRAGMENTED | {"cuda_error": "success", "oom_request_gib": None}
FULL = FRAGMENTED | {
    "pytorch_allocated_gib": 78,
    "pytorch_reserved_gib": 78.5,
    "inactive_split_gib": 0.25,
    "largest_inactive_split_gib": 0.25,
}
CROWDED = FRAGMENTED | {"pytorch_allocated_gib": 40, "pytorch_reserved_gib": 50}


def judged(record, **changes):
    (parsed,) = parse_records(json.dumps(record | changes), "records.json")
    return triage(parsed)


@pytest.mark.parametrize(
    ("record", "hypothesis", "outside", "relaunch", "scope"),
    [
        (FRAGMENTED, "allocator-fragmentation", 3.25, False, "process"),
        (FULL, "application-capacity", 0.25, False, "process"),
        (CROWDED, "outside-pytorch", 28.75, False, "process"),
        (CALM | {"new_uncorrectable_ecc": 1, "new_xids": [48]}, "device-memory-fault", 3.25, False, "device"),
        (CALM | {"dcgm_defects": ["nvlink"], "new_xids": [74]}, "fabric-fault", 3.25, False, "node"),
        (CALM | {"clock_event_reasons": ["sw_power_cap"]}, "clock-limited", 3.25, False, "device"),
        (CALM | {"cuda_error": "cudaErrorIllegalAddress"}, "process-corrupted", 3.25, True, "process"),
        ({"cuda_error": "cudaErrorInitializationError"}, "driver-runtime", None, False, "node"),
        (CALM | {"cuda_error": 700, "new_xids": [31]}, "xid-event", 3.25, True, "process"),
        (CALM | {"cuda_error": "contained", "new_xids": [94]}, "xid-event", 3.25, True, "process"),
        (FRAGMENTED | {"cuda_error": "success"}, "unclassified", 3.25, False, "unknown"),
        (FRAGMENTED | {"oom_request_gib": None}, "oom-unresolved", 3.25, False, "process"),
        (FRAGMENTED | {"oom_request_gib": 0}, "oom-unresolved", 3.25, False, "process"),
        (FRAGMENTED | {"allocator_backend": "cudaMallocAsync"}, "oom-unresolved", 3.25, False, "process"),
        (FRAGMENTED | {"nvml_device_used_gib": None}, "incomplete-memory", None, False, "unknown"),
    ],
)
def test_each_kind_of_failure_gets_its_hypothesis(record, hypothesis, outside, relaunch, scope):
    result = judged(record)
    assert (result.hypothesis, result.outside_gib, result.must_relaunch) == (hypothesis, outside, relaunch)
    assert result.scope == scope


def test_a_stronger_signal_takes_the_hypothesis_and_the_weaker_ones_stay_in_the_reason():
    record = dict(FRAGMENTED)
    for change, hypothesis in [
        ({"clock_event_reasons": ["hw_slowdown"]}, "clock-limited"),
        ({"dcgm_defects": ["driver"]}, "driver-runtime"),
        ({"new_xids": [13]}, "xid-event"),
        ({"dcgm_defects": ["driver", "pcie"]}, "fabric-fault"),
        ({"new_uncorrectable_ecc": 3}, "device-memory-fault"),
    ]:
        record |= change
        assert judged(record).hypothesis == hypothesis
    assert all(sign in judged(record).why for sign in ("hw_slowdown", "driver", "Xid 13", "pcie", "split blocks"))


def test_a_hardware_finding_does_not_hide_a_poisoned_process():
    result = judged(CALM, new_uncorrectable_ecc=1, cuda_error="CUDA_ERROR_LAUNCH_FAILED")
    assert (result.hypothesis, result.must_relaunch) == ("device-memory-fault", True)


@pytest.mark.parametrize(
    ("xids", "scope"),
    [([63], "none"), ([94], "process"), ([94, 95], "device"), ([13, 79], "node"), ([9999], "unknown")],
)
def test_the_scope_of_xids_is_their_largest_repair(xids, scope):
    assert judged(CALM, new_xids=xids).scope == scope


@pytest.mark.parametrize(
    ("record", "changes", "hypothesis"),
    [
        (FULL, {"nvml_device_used_gib": None}, "application-capacity"),
        (CROWDED, {"oom_request_gib": 41}, "application-capacity"),
        (FULL, {"oom_request_gib": 2.000001}, "oom-unresolved"),
        (FULL, {"oom_request_gib": 2.00001}, "application-capacity"),
        (FULL, {"cuda_error": "success"}, "unclassified"),
        (FRAGMENTED, {"pytorch_reserved_gib": 74.76}, "allocator-fragmentation"),
        (FRAGMENTED, {"pytorch_reserved_gib": 74.75}, "outside-pytorch"),
        (CROWDED, {"cuda_error": "success"}, "outside-pytorch"),
        (FRAGMENTED, {"oom_request_gib": 1.75}, "oom-unresolved"),
        (FRAGMENTED, {"oom_request_gib": 8.5}, "allocator-fragmentation"),
        (FRAGMENTED, {"oom_request_gib": 8.6}, "oom-unresolved"),
        (FRAGMENTED, {"device_free_gib": 3, "nvml_device_used_gib": 77}, "oom-unresolved"),
        (FRAGMENTED, {"allocator_backend": None}, "oom-unresolved"),
        (FRAGMENTED, {"allocator_backend": "cudaMallocAsync", "inactive_split_gib": None}, "oom-unresolved"),
        (FRAGMENTED, {"largest_inactive_split_gib": None}, "incomplete-memory"),
        (FRAGMENTED, {"capacity_gib": None}, "incomplete-memory"),
        (FRAGMENTED, {"cuda_error": None}, "unclassified"),
        ({"receipt_id": "bare"}, {}, "incomplete-memory"),
    ],
)
def test_memory_conclusions_go_no_further_than_the_readings(record, changes, hypothesis):
    assert judged(record, **changes).hypothesis == hypothesis


@pytest.mark.parametrize(
    ("label", "hypothesis"),
    [
        *((label, "allocator-fragmentation") for label in (2, 2.0, "2", "out_of_memory", "CUDA_ERROR_OUT_OF_MEMORY")),
        *((label, "driver-runtime") for label in (35, "NVML_ERROR_DRIVER_NOT_LOADED", "nvml_init_failed")),
        ("cudaErrorECCUncorrectable", "device-memory-fault"),
        ("cudaErrorNvlinkUncorrectable", "fabric-fault"),
        ("cudaErrorInvalidValue", "unclassified"),
        ("\N{FULLWIDTH DIGIT TWO}", "allocator-fragmentation"),
    ],
)
def test_the_cuda_error_alone_can_decide(label, hypothesis):
    result = judged(FRAGMENTED, cuda_error=label)
    assert (result.hypothesis, result.must_relaunch) == (hypothesis, False)


@pytest.mark.parametrize(
    ("reason", "limits"),
    [
        *((name, False) for name in ("gpu_idle", "nvmlClocksEventReasonGpuIdle", "None", "0x0000000000000003", 1)),
        *((name, False) for name in ("applications_clocks_setting", "clocks_throttle_reasons.gpu_idle")),
        *((name, True) for name in ("nvmlClocksThrottleReasonHwSlowdown", "SW Thermal Slowdown", "0x5", "newer")),
    ],
)
def test_idle_and_chosen_clocks_are_no_fault(reason, limits):
    assert (judged(CALM, clock_event_reasons=[reason]).hypothesis == "clock-limited") == limits


@pytest.mark.parametrize(
    ("defect", "hypothesis"),
    [
        *((label, "device-memory-fault") for label in ("memory", "device-memory", "DCGM_FR_VOLATILE_DBE_DETECTED")),
        *((label, "fabric-fault") for label in ("fabric", "PCIe", "DCGM_FR_NVLINK_DOWN", "nvlink_ecc")),
        ("thermal", "clock-limited"),
        *((label, "unclassified") for label in ("Fail", "Skip", "Not Run", "memory: Skip", "DCGM_FR_MEMORY_ALLOC")),
    ],
)
def test_dcgm_defects_count_by_class_and_a_raw_status_is_none(defect, hypothesis):
    assert judged(CALM, dcgm_defects=[defect]).hypothesis == hypothesis


def test_what_is_unknown_is_said_to_be_unknown():
    result = judged(CALM, cuda_error="not_illegal_address", dcgm_defects=["gremlins"], new_uncorrectable_ecc=None)
    assert not result.must_relaunch
    assert "'not_illegal_address' is unknown" in result.why
    assert "not weighed: gremlins" in result.why
    assert "Not collected: new_uncorrectable_ecc." in result.why


NUMBERS = [*(field for field in FRAGMENTED if field.endswith("_gib")), "new_uncorrectable_ecc"]


@pytest.mark.parametrize("field", NUMBERS)
def test_a_number_that_cannot_be_a_reading_is_refused_by_its_field(field):
    for value in (-1, -1e-9, float("nan"), float("inf"), 10**400, True, False, "4", [4]):
        with pytest.raises(BadInput, match=f"^records.json:1: {field}: must "):
            judged(FRAGMENTED, **{field: value})


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("receipt_id", ["", "  ", [], True]),
        ("capacity_gib", [0]),
        ("allocator_backend", [[], "", False]),
        ("cuda_error", [True, -700, 2.5, [], ""]),
        ("new_xids", [79, "79", [True], [-1], [0], [7.9], [None]]),
        ("new_uncorrectable_ecc", [0.5]),
        ("dcgm_defects", ["memory", {"memory": "Pass"}, [[]]]),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_by_its_field(field, values):
    for value in values:
        with pytest.raises(BadInput, match=f"^records.json:1: {field}"):
            judged(FRAGMENTED, **{field: value})


@pytest.mark.parametrize(
    ("changes", "whole"),
    [
        ({"largest_inactive_split_gib": 9}, "inactive_split_gib"),
        ({"inactive_split_gib": 9.6}, "pytorch_reserved_gib"),
        ({"pytorch_allocated_gib": 76}, "pytorch_reserved_gib"),
        ({"pytorch_reserved_gib": 78.750002}, "nvml_device_used_gib"),
        ({"device_free_gib": 1.26}, "capacity_gib"),
        ({"pytorch_allocated_gib": 81, "pytorch_reserved_gib": None, "nvml_device_used_gib": None}, "capacity_gib"),
    ],
)
def test_readings_that_contradict_each_other_are_refused_by_name(changes, whole):
    with pytest.raises(BadInput, match=f"{next(iter(changes))} .* cannot be more than {whole}"):
        judged(FRAGMENTED, **changes)


def test_a_rounding_difference_is_no_contradiction():
    assert judged(FRAGMENTED, pytorch_reserved_gib=78.750001).outside_gib == 0


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda records: json.dumps(records, indent="\t"),
        lambda records: "\n\n".join(map(json.dumps, records)) + "\n",
        lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
        yaml.safe_dump,
        yaml.safe_dump_all,
    ],
    ids=["json", "json-with-tabs", "json-lines", "as-jq-prints", "yaml-list", "yaml-documents"],
)
def test_every_format_gives_the_same_answers(write):
    result = run("-", "--json", stdin=write([FRAGMENTED, FULL]).replace("\n", "\r\n").encode("utf-8-sig"))
    answers = json.loads(result.stdout)
    assert [answer["hypothesis"] for answer in answers] == ["allocator-fragmentation", "application-capacity"]
    assert list(answers[0]) == ["receipt_id", "hypothesis", "outside_gib", "must_relaunch", "scope", "why"]


def test_bad_records_are_all_named_by_line_and_nothing_is_printed():
    result = run("-", stdin='{"new_xids": []}\n\n{"new_xid": [79]}\n{"capacity_gib": -1}\n{"kind": "Pod"}\n')
    assert (result.exit_code, result.stdout) == (2, "")
    typo, negative, stranger = result.stderr.splitlines()
    assert typo == "standard input:3: new_xid: unknown key; did you mean new_xids?"
    assert negative.startswith("standard input:4: capacity_gib: must be greater than")
    assert stranger.startswith("standard input:5: has none of a record's fields")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "holds no record"), ("[]", "holds no record"), ("[1]", "must be `key: value`"), (" " * LIMIT + "\n", "5 MB")],
    ids=["empty", "empty-list", "not-a-record", "too-large"],
)
def test_a_file_without_records_is_refused(text, cause):
    result = run("-", stdin=text)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_text_from_a_record_cannot_drive_the_terminal():
    result = run("-", stdin=json.dumps({"receipt_id": "[red]a\x1b[2J\nb", "dcgm_defects": ["\x1b]0;x\x07"]}))
    assert result.stdout.startswith("[red]a\\x1b[2J\\nb: incomplete-memory\n")
    assert "\x1b" not in result.stdout


def test_the_fleet_example_shows_who_must_relaunch():
    headings = [line for line in run(EXAMPLES / "fleet.jsonl").stdout.splitlines() if line[:1].isalpha()]
    assert headings == [
        "train-07: xid-event, MUST RELAUNCH the process",
        "train-08: device-memory-fault, MUST RELAUNCH the process",
        "embed-21: clock-limited",
        "embed-22: driver-runtime",
    ]


def test_a_busy_gpu_is_no_driver_mismatch():
    busy = judged(CALM, cuda_error="cudaErrorDevicesUnavailable")
    assert (busy.hypothesis, "the GPU is busy" in busy.why) == ("unclassified", True)
