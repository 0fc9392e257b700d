"""Rewrites the parts of the manual that come from the code: `python docs/generate.py`.

The settings' descriptions and the commands' help are the one source. In a page, what stands between
`<!--generated:NAME-->` and `<!--end-->` is replaced by the table of that name.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

from gpu_backstop.core.durations import write_duration
from gpu_backstop.core.policy import BreakerPolicy, OwnCondition, Policy
from gpu_backstop.settings import Settings, Vpc
from gpu_backstop_cli.main import app
from gpu_backstop_config.schema import file_schema

DOCS = Path(__file__).parent

# Where a key or a command is explained. These stay out of the descriptions, which editors and --help show too.
SETTING_LINKS = {
    "remove": "nodes.md",
    "action": "nodes.md#actions",
    "blackout": "nodes.md#blackouts",
    "churn": "churn.md",
    "spare_working": "nodes.md#signs-of-life",
    "exclude": "brakes.md#holds",
    "conditions": "#your-own-conditions",
    "rules": "#rules",
    "dry_run": "dry-run.md",
    "quarantine": "brakes.md#quarantine",
    "prices": "costs.md#prices",
    "breaker.enabled": "brakes.md#the-breaker",
    "cluster_access": "#cluster-access",
    "vpc.subnets": "#a-private-endpoint",
    "topic_arn": "#your-own-topic-or-key",
    "kms_key_arn": "#your-own-topic-or-key",
    "pagerduty": "paging.md",
    "slack": "paging.md",
    "profile": "clusters.md",
    "deploy_with": "terraform.md",
    "metrics": "grafana.md",
}
COMMAND_LINKS = {
    "explain": "#explain",
    "drill": "drill.md",
    "doctor": "#doctor",
    "confirm": "deploy.md",
    "rbac": "security.md#in-the-cluster",
    "test": "#test",
    "hold": "#hold-and-release",
    "release": "#hold-and-release",
    "uncap": "churn.md",
    "report": "costs.md",
    "receipts": "receipts.md",
    "triage": "faults.md#triage",
    "readmit": "#readmit",
    "breaker status": "brakes.md#the-breaker",
    "export terraform": "terraform.md",
}
_SHARED_PANEL = "Where"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _linked(name: str, link: str | None) -> str:
    return f"[`{name}`]({link})" if link else f"`{name}`"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    match field.get_default(call_default_factory=True):
        case None | () | {} as empty if not empty:
            return ""
        case timedelta() as duration:
            return f"`{write_duration(duration)}`"
        case tuple() as values:
            return f"`[{', '.join(values)}]`"
        case bool() as flag:
            return f"`{str(flag).lower()}`"
        case value:
            return f"`{value}`"


def _keys(model: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    return {prefix + key: field for key, field in model.model_fields.items()}


def _settings(fields: Mapping[str, FieldInfo]) -> str:
    rows = ((_linked(key, SETTING_LINKS.get(key)), _default(f), f.description or "") for key, f in fields.items())
    return _table(("Key", "Default", "Meaning"), rows)


def _settings_tables() -> dict[str, str]:
    policy = {key: field for key, field in _keys(Policy).items() if key != "breaker"}
    timing = {key: field for key, field in policy.items() if "timedelta" in str(field.annotation)}
    stack = {key: field for key, field in _keys(Settings).items() if key not in (*Policy.model_fields, "vpc")}
    return {
        "policy": _settings({key: field for key, field in policy.items() if key not in timing}),
        "timing": _settings(timing),
        "breaker": _settings(_keys(BreakerPolicy, "breaker.")),
        "conditions": _settings(_keys(OwnCondition)),
        "deployment": _settings(stack),
        "vpc": _settings(_keys(Vpc, "vpc.")),
    }


def leaves(group: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each command that can be run, by the words that name it."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name: str = (parameter.metavar or parameter.name.upper()).strip("[].")
        return f"{name}..." if parameter.nargs == -1 else name
    flag: str = parameter.opts[0]
    return flag if parameter.is_flag else f"{flag} {parameter.metavar or 'VALUE'}"


def _taken_by(flag: str, commands: Mapping[str, Any]) -> str:
    takers = [name for name, command in commands.items() if any(flag in option.opts for option in command.params)]
    others = [name for name in commands if name not in takers]
    if len(takers) <= len(others):
        return ", ".join(takers)
    return f"all but {', '.join(others)}" if others else "all"


def _command_tables() -> dict[str, str]:
    commands = dict(leaves(get_command(app)))
    shared: dict[str, Any] = {}
    for command in commands.values():
        for option in command.params:
            if getattr(option, "rich_help_panel", None) == _SHARED_PANEL:
                shared.setdefault(option.opts[0], option)

    def row(name: str, command: Any) -> tuple[str, str]:
        own = [p for p in command.params if p.opts[0] not in shared and not getattr(p, "hidden", False)]
        usage = " ".join([name, *(_usage(p) if p.required else f"[{_usage(p)}]" for p in own)])
        return _linked(usage, COMMAND_LINKS.get(name)), " ".join(command.help.partition("\n\n")[0].split())

    options = [(f"`{_usage(option)}`", option.help, _taken_by(flag, commands)) for flag, option in shared.items()]
    return {
        "commands": _table(("Command", "Purpose"), (row(name, command) for name, command in commands.items())),
        "options": _table(("Option", "Meaning", "Commands"), sorted(options)),
    }


def _filled(page: str, tables: Mapping[str, str]) -> str:
    text = (DOCS / page).read_text()
    for name, table in tables.items():
        start = f"<!--generated:{name}-->"
        if not (region := re.search(rf"{start}.*?<!--end-->", text, re.DOTALL)):
            raise LookupError(f"docs/{page} lacks the lines {start} and <!--end-->")
        text = text.replace(region[0], f"{start}\n\n{table}\n\n<!--end-->")
    return text


def generated() -> dict[Path, str]:
    """What each file should hold."""
    return {
        DOCS / "settings.md": _filled("settings.md", _settings_tables()),
        DOCS / "cli.md": _filled("cli.md", _command_tables()),
        DOCS / "backstop.schema.json": json.dumps(file_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, content in generated().items():
        if path.read_text() != content:
            path.write_text(content)
            print(f"Rewrote docs/{path.name}")
