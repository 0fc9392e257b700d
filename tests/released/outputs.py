"""Everything that programs read from the backstop, produced by one short outage."""

import json
import re
import shutil

from gpu_backstop.resource_names import failures_table
from gpu_backstop_drill import observations
from tests.paths import ROOT
from tests.tools.cli.deployed import XID_79, deployed, report
from tests.tools.cli.readmit.dcgm_reports import dcgm4
from tests.tools.cli.surroundings import furnish

EXAMPLES = ROOT / "examples"
_STACK_SUFFIX = re.compile(r"drill\d+")


def produce():
    """By file name: `format-` for what is stored or published, `json-` for what a command prints."""
    with deployed("gpu-1", "gpu-3") as world:
        furnish(world)
        world.happen(nodes=["gpu-1"], console="NVRM: Xid (PCI:0000:53:00): 79, GPU has fallen off the bus.")
        world.happen(nodes=["gpu-2"], condition=XID_79)
        world.happen(nodes=["gpu-3"], instance="protected")
        printed = {"doctor": report(world, "doctor"), "test": report(world, "test")}
        world.advance_to(5)
        world.run("pause", "--for", "1h")
        printed |= {"status": report(world, "status"), "breaker": report(world, "breaker", "status")}
        world.happen(nodes=["gpu-2"], condition={**XID_79, "status": "True", "reason": "NvidiaGPUIsReady"})
        (world.folder / "diag.json").write_text(json.dumps(dcgm4(memory=["Pass"] * 8)))
        for example in ("nodes.json", "triage/oom.yaml"):
            shutil.copy(EXAMPLES / example, world.folder)
        printed |= {
            "readmit": report(world, "readmit", "gpu-2", "--dcgm", "diag.json", "--require", "memory"),
            "receipts": report(world, "receipts"),
            "receipts-of-a-node": report(world, "receipts", "gpu-1"),
            "explain": report(world, "explain", "nodes.json", "--now", "2026-12-09T03:00:00Z"),
            "triage": report(world, "triage", "oom.yaml"),
        }
        world.happen(api="forbidden")
        world.advance()
        printed["status-when-blind"] = report(world, "status")
        del world.commands[1:]  # their output is pinned already
        printed["drill"] = observations.as_json(world)
        stored = _stored(world, printed["receipts"])
        world.happen(api="up")
        world.advance()
        printed["report"] = report(world, "report")
        printed["report-by-pool"] = report(world, "report", "--by", "pool")
        printed["report-of-an-incident"] = report(world, "report", "--incident", "20261209-0219")
        stored["failure-record"] = _failure_record(world)
        outputs = {f"json-{name}": value for name, value in printed.items()}
        outputs |= {f"format-{name}": value for name, value in stored.items()}
    return json.loads(_STACK_SUFFIX.sub("drill", json.dumps(outputs)))


def _stored(world, listing):
    def receipt(key):
        return json.load(world.client("s3").get_object(Bucket=listing["bucket"], Key=key)["Body"])

    def parameter(name):
        return json.loads(world.client("ssm").get_parameter(Name=f"/gpu-backstop/prod/{name}")["Parameter"]["Value"])

    def event(detail_type, having=None):
        events = (one for one in world.aws.rules.events if one["detail-type"] == detail_type)
        first = next(one for one in events if (having or {}).items() <= one["detail"].items())
        return {key: first[key] for key in ("source", "detail-type", "detail")}

    alert = event("GPU Backstop Alert", {"kind": "incident"})
    alert["detail"] = {**alert["detail"], "body": type(alert["detail"]["body"]).__name__}  # a mail, for people to read
    return {
        **{f"receipt-{one['action']}": {"key": one["key"], "body": receipt(one["key"])} for one in listing["receipts"]},
        "round-event": event("GPU Backstop Round"),
        "alert-event": alert,
        "ssm": {name: parameter(name) for name in ("resources", "policy")},
    }


def _failure_record(world):
    table = failures_table(world.aws.functions.by_role["round"].variables["BACKSTOP_TABLE"])
    items = world.client("dynamodb").scan(TableName=table)["Items"]
    records = ({**item, "body": json.loads(item["body"]["S"])} for item in items)
    return next(record for record in records if record["body"]["node"] == "gpu-1")
