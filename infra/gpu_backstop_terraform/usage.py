"""The blocks that call an exported module, for the user to copy."""

import json
import os
from pathlib import Path

from gpu_backstop.settings import Settings
from gpu_backstop_terraform.export import RBAC
from gpu_backstop_terraform.expressions import literal
from gpu_backstop_terraform.variables import CLUSTER_NAME, variables_of


def how_to_call(settings: Settings, folder: Path) -> str:
    name, source = f"gpu_backstop_{settings.cluster}", f"./{Path(os.path.relpath(folder)).as_posix()}"
    arguments = {
        "source": _quoted(source),
        CLUSTER_NAME: f"{_quoted(settings.cluster)} # better: the name of your cluster's resource",
        **{
            variable.name: f"{'[]' if variable.is_list else _quoted('')} # {variable.description}"
            for variable in variables_of(settings)
            if variable.key in settings.left_to_terraform
        },
    }
    return "\n\n".join(
        (
            "# The module is exported. Call it like this, with an `aws` and a `kubernetes` provider for the cluster.",
            _block(name, arguments),
            _block(f"{name}_{RBAC}", {"source": _quoted(f"{source}/{RBAC}")}),
        )
    )


def _block(name: str, arguments: dict[str, str]) -> str:
    width = max(map(len, arguments))
    return "\n".join((f'module "{name}" {{', *(f"  {key:{width}} = {value}" for key, value in arguments.items()), "}"))


def _quoted(text: str) -> str:
    return json.dumps(literal(text))
