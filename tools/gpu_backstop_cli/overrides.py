"""`-c KEY=VALUE`, for the commands that must see the settings as `cdk deploy` does."""

from pathlib import Path
from typing import Annotated

import typer

from gpu_backstop_config.text import BadInput

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", "-c", metavar="KEY=VALUE", help="A setting, as given to cdk deploy. Overrides the file."),
]


def settings_source(
    config: Path | None, cluster: str | None, overrides: list[str] | None
) -> tuple[str | Path | None, dict[str, str]]:
    """The file to read, and the keys to lay over it."""
    from gpu_backstop_config.settings_file import find_config

    keys = dict(map(_split, overrides or ())) | ({"cluster": cluster} if cluster else {})
    return keys.pop("config", config) or find_config(), keys


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not (key and equals):
        raise BadInput(f"-c: {override!r} is not KEY=VALUE, like dry_run=true")
    return key, value
