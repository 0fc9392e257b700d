"""Exported modules, each translated once, and settings that between them use every key."""

import json
import zipfile
from functools import cache

from gpu_backstop.settings import Settings
from gpu_backstop_terraform.export import module_files
from gpu_backstop_terraform.resources import ZIP
from tests.infra.templates import BRING_YOUR_OWN, EVERYTHING, settings

ODD_ADDRESS = "a${b}%{c}$${d}$@example.com"
# The most that one stack can hold, with each id and ARN left to Terraform.
WIDEST = EVERYTHING | {
    "emails": ["oncall@example.com", ODD_ADDRESS],
    "vpc": {"id": "terraform", "subnets": "terraform", "cluster_security_group": "terraform"},
    **dict.fromkeys(("kms_key_arn", "pagerduty", "slack"), "terraform"),
    "deploy_with": "terraform",
    "account": "111122223333",
    "region": "us-east-1",
    "metrics": True,
    "churn": "cap",
    "action": "reboot",
    "conditions": [{"type": "GpuFault", "reason": "${x}"}],
}
# What WIDEST cannot have, and the keys that only the functions read.
THE_REST = BRING_YOUR_OWN | {
    "cluster": "Long_" + "c" * 95,
    "profile": "ml",
    "dry_run": True,
    "scope": "all",
    "blackout": "notify",
    "exclude": ["team=research"],
    "rules": [{"match": "pool=train", "action": "notify"}],
    "breaker": {"max_nodes": 3},
    "prices": {"p5.48xlarge": 50},
    "working_above": 30,
    "warn_after": "20m",
    **dict.fromkeys(("settle", "boot_grace", "recovery", "drain_grace"), "7m"),
    **dict.fromkeys(("remind_every", "spare_working"), "2h"),
}
VARIANTS = {"default": {}, "widest": WIDEST, "the rest": THE_REST}


def files(**keys):
    return _files(settings(**keys).model_dump_json(exclude_defaults=True))


@cache
def _files(settings_json):
    return module_files(Settings.model_validate_json(settings_json))


def section(keys, file, name):
    return json.loads(files(**keys)[f"{file}.tf.json"])[name]


def resources(keys, file="main"):
    """By address."""
    types = section(keys, file, "resource")
    return {f"{type_}.{label}": body for type_, labels in types.items() for label, body in labels.items()}


def write_module(folder, keys, code="pass"):
    """With a zip that takes no download."""
    (folder / "rbac").mkdir(parents=True, exist_ok=True)
    for path, text in files(**keys).items():
        (folder / path).write_text(text)
    with zipfile.ZipFile(folder / ZIP, "w") as archive:
        archive.writestr(zipfile.ZipInfo("handlers.py"), code)


def skip_the_warm_up(folder):
    (folder / "test_override.tf").write_text('resource "time_sleep" "alarms_probe_dead" { create_duration = "0s" }\n')
