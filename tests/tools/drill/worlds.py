"""Small worlds to test in."""

import json

from gpu_backstop_cli.commands.drill import run_in_process
from gpu_backstop_drill.scenario import parse_scenario
from gpu_backstop_drill.world import open_world

SILENT = {"type": "Ready", "status": "Unknown"}


def scenario(**keys):
    """Five GPU nodes, and a stack that is deployed at minute 0."""
    return parse_scenario(json.dumps({"minutes": 60, "deployed": 0, "pools": [{"name": "gpu", "nodes": 5}], **keys}))


def outage(**keys):
    """One of them goes silent, and only the backstop will do anything about it."""
    silence = {"at": 0, "nodes": ["gpu-1"], "condition": SILENT}
    return scenario(**{"karpenter": "repair-off", "deployed": -1, **keys, "events": [silence, *keys.get("events", [])]})


def world_of(played, **options):
    return open_world(played, runner=run_in_process, **options)


def properties(template, kind, name=""):
    """Of the one resource of that type whose logical id holds `name`."""
    (found,) = (spec for key, spec in template["Resources"].items() if spec["Type"] == kind and name in key)
    return found["Properties"]
