"""What a release stored, published or printed for programs is still there, under the same names."""

import json
from pathlib import Path

import pytest

from tests.released.outputs import produce

pytestmark = pytest.mark.xdist_group("released")

HERE = Path(__file__).parent
# A stored format grows only on purpose: each new field is listed here for each release that lacks it,
# and described in the docs.
IN_RECEIPTS = {
    ("body", "rule"),
    ("body", "instance", "zone_id"),
    ("body", "instance", "vcpus"),
    ("body", "identity", "vcpus"),
}
RESERVATION = ("body", "identity", "reservation")
OF_A_FAULT = {
    ("body", "fault", "source"),
    ("body", "fault", "needs_repair"),
    ("body", "instance", "reservation"),
    RESERVATION,
}
ADDED_SINCE_E6CD4DF = {
    "format-receipt-quarantine": OF_A_FAULT,
    "format-receipt-delete-nodeclaim": OF_A_FAULT,
    "format-receipt-readmit": {RESERVATION},
    "format-failure-record": {
        *(("body", key) for key in ("would_remove", "zone", "ami", "reservation", "failed_checks")),
        ("body", "xids", 0),
    },
    "format-ssm": {("resources", "deploy_with")},
    "format-alert-event": {("detail", "links", link, key) for link in range(2) for key in ("text", "href")},
}
ADDED_SINCE_B0E8AFE = {
    "format-receipt-quarantine": {*IN_RECEIPTS, *OF_A_FAULT, ("body", "signs_of_life")},
    "format-receipt-delete-nodeclaim": {
        *IN_RECEIPTS,
        *OF_A_FAULT,
        *(("body", "signs_of_life", key) for key in ("verdict", "evidence")),
    },
    "format-receipt-readmit": {("body", "identity", "vcpus"), RESERVATION},
    "format-ssm": {("resources", "forwarder_logs"), ("resources", "deploy_with")},
    "format-round-event": {
        ("detail", "churning_pools"),
        *(("detail", "nodes", node, key) for node in range(3) for key in ("rule", "verdict")),
    },
}
ADDED = {"b0e8afe": ADDED_SINCE_B0E8AFE, "e6cd4df": ADDED_SINCE_E6CD4DF}
# A value that was wrong is corrected only on purpose too, and CHANGELOG.md says so.
SUBJECT = "[prod] 2 GPU nodes down, $110/h: removing 1; others: termination protection, action needed"
NO_POWER = {("body", "signs_of_life", "evidence"): "EC2 has published no recent GPU power for it"}
CORRECTED = {
    "b0e8afe": {"format-round-event": {("detail", "subject"): SUBJECT}},
    "e6cd4df": {
        "format-receipt-delete-nodeclaim": NO_POWER,
        "format-alert-event": {("detail", "action_needed"): False},  # the notice's alert carries that pool's page
    },
}
# The drill's API server counts it up for every object that it stores, such as those of the RBAC manifest.
NOT_OURS = "resourceVersion"


def pinned(prefix):
    return pytest.mark.parametrize(
        "path", sorted(HERE.glob(f"*/{prefix}-*.json")), ids=lambda path: f"{path.parent.name}/{path.stem}"
    )


@pytest.fixture(scope="module")
def today():
    return produce()


def leaves(value, path=()):
    if value and isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(child, (*path, key))
    else:
        yield path, value


def shape(value):
    """Each path with the type of its value, whatever the position in a list. Null and empty values show no type."""
    return {
        (tuple("[]" if isinstance(key, int) else key for key in path), kind)
        for path, leaf in leaves(value)
        for kind in ("present", *([type(leaf).__name__] if leaf not in (None, [], {}) else []))
    }


@pinned("format")
def test_a_stored_format_keeps_every_field_and_value(today, path):
    released, now = dict(leaves(json.loads(path.read_text()))), dict(leaves(today[path.stem]))
    expected = released | CORRECTED[path.parent.name].get(path.stem, {})
    expected |= {key: now[key] for key in released if key[-1] == NOT_OURS}
    assert {key: now.get(key, "missing") for key in released} == expected
    assert now.keys() - released.keys() == ADDED[path.parent.name].get(path.stem, set())


@pinned("json")
def test_json_output_keeps_every_key_and_type(today, path):
    assert shape(json.loads(path.read_text())) - shape(today[path.stem]) == set()
