"""An incident that one release begins and a later one must finish."""

import json
import re

from gpu_backstop_drill.cluster.kinds import NODE, NODE_CLAIM
from tests.released.handover import resume
from tests.tools.cli.deployed import XID_79
from tests.tools.drill.worlds import SILENT, scenario, world_of

UPGRADE_MINUTE = 50
_STACK_SUFFIX = re.compile(r"drill\d+")
_EVENTS = [
    {"at": 0, "nodes": ["gpu-1", "gpu-3"], "condition": SILENT},
    {"at": 5, "nodes": ["gpu-2"], "condition": XID_79},
    {"at": 10, "nodes": ["gpu-2"], "condition": {**XID_79, "status": "True"}},  # only the ledger knows of the fault
    {"at": 10, "nodes": ["gpu-3"], "hold_until": 80},
    {"at": 20, "nodes": ["gpu-3"], "node_object": "deleted"},  # and of the hold
    {"at": 100, "nodes": ["gpu-2"], "instance": "terminated"},
]


def outage(deployed):
    """Karpenter is dead, so each removal takes two rounds."""
    return scenario(minutes=125, deployed=deployed, karpenter="down", settings={"quarantine": True}, events=_EVENTS)


def capture():
    """The ledger, the objects that the backstop changed, and the execution that waits for the second round."""
    with world_of(outage(deployed=-5)) as world:
        world.advance_to(48)
        world.run("pause", "--for", "20m")
        world.advance_to(UPGRADE_MINUTE - 1)
        [execution] = world.executions
        return {
            "ledger": world.client("dynamodb").scan(TableName=_table(world))["Items"],
            "objects": [
                world.cluster.store.get(NODE_CLAIM, world.fleet.machines["gpu-1"].claim_name),
                world.cluster.store.get(NODE, "gpu-2"),
            ],
            "execution": {
                "name": execution.name,
                "definition": json.loads(world.aws.executions.machine.definition),
                "payload": [run.result for run in world.invocations if run.function == "round"][-1],
                "waiting_since_minute": 45,
            },
        }


def restore(world, captured):
    """Put what was captured into a new stack."""
    table = _table(world)
    captured = json.loads(_STACK_SUFFIX.sub(_STACK_SUFFIX.search(table)[0], json.dumps(captured)))
    for item in captured["ledger"]:
        world.client("dynamodb").put_item(TableName=table, Item=item)
    for manifest in captured["objects"]:
        world.cluster.store.put(manifest)
    resume(world, captured["execution"])


def _table(world):
    return world.aws.functions.by_role["round"].variables["BACKSTOP_TABLE"]
