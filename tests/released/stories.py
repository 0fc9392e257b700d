"""Incidents that between them leave every kind of item in the ledger. A release plays each up to its `upgrade`."""

from tests.tools.cli.deployed import XID_79
from tests.tools.drill.worlds import SILENT

READY = {"type": "Ready", "status": "True"}
NOT_READY = {"type": "Ready", "status": "False"}
KURED = {"weave.works/kured-reboot-in-progress": "now"}


def _at(minute, nodes, **effects):
    return {"at": minute, "nodes": nodes.split(), **effects}


def _pool(name, nodes, **keys):
    return {"name": name, "nodes": nodes, **keys}


def _rule(pool, **settings):
    return {"match": f"karpenter.sh/nodepool={pool}", **settings}


# Nodes that the release has kept, each for another reason.
KEPT = {
    "upgrade": 50,
    "minutes": 180,
    "karpenter": "repair-off",
    "settings": {
        "quarantine": True,
        "exclude": ["team=research"],
        "rules": [_rule("boot", action="reboot"), _rule("train", action="notify")],
    },
    "pools": [
        _pool("gpu", 14),
        _pool("boot", 4),
        _pool("train", 3),
        _pool("group", 5, kind="managed-group"),
        _pool("east", 3, zone="us-east-1b", reserved=True),
    ],
    "events": [
        {"at": 0, "zonal_shift": {"zone": "us-east-1b", "active": True}},
        _at(
            0,
            "gpu-1 gpu-2 gpu-3 gpu-4 gpu-5 gpu-6 gpu-7 boot-1 boot-2 train-1 group-1 group-2 east-1",
            condition=SILENT,
        ),
        _at(0, "gpu-2", gpu_power=85),
        _at(0, "gpu-3", hold_until=200, annotate={"gpu-backstop/hold-reason": "a core dump"}),
        _at(0, "gpu-4", label={"team": "research"}),
        _at(0, "gpu-5", instance="protected"),
        _at(0, "gpu-7", tag={"gpu-backstop/hold-until": "2026-12-09T03:19:00Z"}),  # minute 65
        _at(0, "group-1", instance="standby"),
        _at(2, "gpu-8", condition=XID_79),
        _at(2, "gpu-9", status_check={"performance": "impaired"}),
        _at(12, "gpu-6", condition=READY),
        _at(20, "gpu-3", node_object="deleted"),  # only the ledger knows of its hold
        _at(20, "train-1", node_object="deleted"),
        _at(30, "group-2", instance="stopped"),
        _at(30, "train-1", node_object="registered", condition=SILENT),
        _at(38, "gpu-10", cordon=True, annotate=KURED, condition=SILENT),
        _at(39, "gpu-11", claim_condition={"type": "Rebooting", "status": "True"}, condition=SILENT),
        _at(55, "gpu-10", cordon=False, annotate=dict.fromkeys(KURED), condition=READY),
        _at(65, "gpu-11", claim_condition={"type": "Rebooting", "status": "False"}, condition=READY),
        _at(65, "boot-1", condition=READY),
        _at(70, "gpu-5", instance="unprotected"),
        _at(80, "gpu-2 train-1", condition=READY),
    ],
}

# Nodes whose removal time a mail has given, or is about to.
WARNED = {
    "upgrade": 65,
    "minutes": 180,
    "karpenter": "repair-off",
    "settings": {"rules": [_rule("serve", warn_after="20m")]},
    "pools": [_pool("gpu", 6), _pool("serve", 8), _pool("dark", 5, zone="us-east-1b")],
    "events": [
        _at(0, "gpu-1 serve-1", condition=SILENT),
        _at(10, "gpu-2", flap={"down": 3, "up": 1, "until": 200}),
        _at(0, "gpu-3", condition=SILENT, annotate={"karpenter.sh/do-not-repair": "true"}),
        _at(42, "serve-2", condition=SILENT),
        _at(46, "dark-1 dark-2 dark-3 dark-4 dark-5", condition=SILENT),
        _at(50, "serve-3", condition=SILENT),
        _at(57, "gpu-4", condition=SILENT),
        _at(59, "gpu-4", condition=READY),
        _at(62, "gpu-3", annotate={"karpenter.sh/do-not-repair": None}),
        _at(68, "dark-5", condition=READY),
    ],
}

# A dry run, which the upgrade also makes live. All its warnings said "would".
REHEARSED = {
    "upgrade": 50,
    "minutes": 180,
    "karpenter": "repair-off",
    "settings": {"warn_after": "20m", "dry_run": True},
    "settings_after": {"warn_after": "20m"},
    "pools": [_pool("gpu", 6)],
    "events": [
        _at(0, "gpu-1", condition=SILENT),
        _at(35, "gpu-2", condition=SILENT),
    ],
}

# A bad image, in a pool that has been capped and is mended after the upgrade.
CAPPED = {
    "upgrade": 112,
    "minutes": 270,
    "settings": {"churn": "cap"},
    "pools": [_pool("gpu", 4, replace="failing")],
    "events": [
        _at(0, "gpu-1 gpu-2 gpu-3 gpu-4", condition=NOT_READY),
        {"at": 120, "pool": {"name": "gpu", "replace": "healthy"}},
    ],
}

# The same pool in its trial, while nodes of another fail in the incident that it keeps open.
ON_TRIAL = {
    **CAPPED,
    "upgrade": 166,
    "pools": [*CAPPED["pools"], _pool("group", 5, kind="managed-group")],
    "events": [*CAPPED["events"], _at(80, "group-1", condition=SILENT), _at(135, "group-2", condition=SILENT)],
}

# More hardware faults than the breaker allows, and a pause. Pods that cannot be evicted hold up the drains.
BRAKED = {
    "upgrade": 50,
    "minutes": 180,
    "karpenter": "repair-off",
    "settings": {"remove": ["down", "degraded"]},
    "pools": [_pool("gpu", 6, kind="managed-group", spot=True)],
    "events": [
        _at(0, "gpu-1 gpu-2 gpu-3 gpu-4", condition=XID_79, pods="protected"),
        {"at": 48, "run": ["pause", "--for", "20m"]},
        {"at": 80, "run": ["breaker", "reset"]},
    ],
}

# The release has lost sight of the cluster twice, and has half removed a node, as Karpenter is dead.
BLIND = {
    "upgrade": 65,
    "minutes": 180,
    "karpenter": "down",
    "settings": {"remove": ["down", "unjoined"], "exclude": ["team=research"]},
    "pools": [_pool("gpu", 5), _pool("group", 2, kind="managed-group")],
    "events": [
        _at(0, "gpu-1", condition=SILENT),
        {"at": 10, "api": "unreachable"},
        {"at": 17, "api": "up"},
        {"at": 30, "launch": {"pool": "group", "joins": False}},
        _at(43, "gpu-2", condition=SILENT),
        {"at": 48, "api": "forbidden"},
        {"at": 65, "api": "up"},
        _at(66, "gpu-2", condition=READY),
    ],
}

# A young failure alone keeps the incident open.
YOUNG = {
    "upgrade": 63,
    "minutes": 180,
    "karpenter": "repair-off",
    "pools": [_pool("gpu", 5)],
    "events": [
        _at(0, "gpu-1", condition=SILENT),
        _at(59, "gpu-2", condition=SILENT),
        _at(66, "gpu-2", condition=READY),
    ],
}

STORIES = {
    "kept": KEPT,
    "warned": WARNED,
    "rehearsed": REHEARSED,
    "capped": CAPPED,
    "on-trial": ON_TRIAL,
    "resumed": {**ON_TRIAL, "upgrade": 183},
    "braked": BRAKED,
    "blind": BLIND,
    "young": YOUNG,
}
