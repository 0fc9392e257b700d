"""The template's roles let both functions keep a node's warning in the ledger."""

import json

import pytest

from tests.tools.cli.deployed import denied
from tests.tools.drill.worlds import SILENT, scenario, world_of


@pytest.mark.slow_after_first
@pytest.mark.parametrize("dry_run", [False, True])
def test_both_functions_store_a_warning_and_the_probe_drops_it(dry_run):
    """The probe warns of a blackout, and the round of power that it cannot read."""
    nodes = ["gpu-1", "gpu-2"]
    events = [
        {"at": 0, "nodes": nodes, "condition": SILENT},
        {"at": 46, "nodes": nodes, "condition": {"type": "Ready", "status": "True"}},
    ]
    keys = {"karpenter": "repair-off", "pools": [{"name": "gpu", "nodes": 2}], "events": events}
    with world_of(scenario(settings={"dry_run": True} if dry_run else {}, **keys)) as world:
        with world.intercept(denied("cloudwatch", "round")):
            world.finish()
        writes = [call for call in world.calls.effective if call.operation == "BatchWriteItem"]
        of_warnings = {
            (call.caller, kind)
            for call in writes
            for requests in call.params["RequestItems"].values()
            for request in requests
            for kind in request
            if '"warning"' in json.dumps(request)
        }
        assert of_warnings == {("probe", "PutRequest"), ("round", "PutRequest"), ("probe", "DeleteRequest")}
        assert world.faults == []
