"""The options that several commands share."""

import re
import shlex
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpu_backstop.core.durations import parse_duration
from gpu_backstop.core.selectors import parse_selector

MAX_REASON = 200
_WHERE = "Where"
_NODE_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


def a_node(text: str) -> str:
    """`kubectl get nodes -o name` puts `node/` before it."""
    name = text.strip().removeprefix("node/")
    if not _NODE_NAME.fullmatch(name):
        raise typer.BadParameter(f"{text[:100]!a} is neither a node's name nor an instance id")
    return name


def a_selector(text: str) -> str:
    try:
        parse_selector(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text


def a_reason(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= MAX_REASON):
        raise typer.BadParameter(f"must be 1 to {MAX_REASON} printable characters, on one line")
    return text.strip()


Cluster = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The EKS cluster. By default backstop.yaml's, or else the only one with a backstop in the Region. "
        "If the file repeats the name, add --region or --profile.",
        rich_help_panel=_WHERE,
    ),
]
Region = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The AWS Region. By default backstop.yaml's, or else your profile's.",
        rich_help_panel=_WHERE,
    ),
]
Profile = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The AWS profile. By default the cluster's in backstop.yaml, or else your usual credentials.",
        rich_help_panel=_WHERE,
    ),
]
All = Annotated[
    bool,
    typer.Option(
        "--all",
        help="A line for each cluster: those of backstop.yaml if it lists several, or else every backstop in the "
        "Region. --region and --profile leave out the clusters that name another.",
        rich_help_panel=_WHERE,
    ),
]
Context = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Reach the cluster through this kubeconfig context.", rich_help_panel=_WHERE),
]
Kubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Reach the cluster through this kubeconfig.", rich_help_panel=_WHERE)
]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The settings file. By default backstop.yaml, if this folder has one."),
]
ClusterInConfig = Annotated[str | None, typer.Option(metavar="NAME", help="Which one, if that file has several.")]
NodeName = Annotated[str, typer.Argument(metavar="NODE", parser=a_node, help="A node's name, or its instance id.")]
NodeNames = Annotated[
    list[str] | None, typer.Argument(metavar="[NODE]...", parser=a_node, help="Nodes' names, or their instance ids.")
]
Selector = Annotated[
    str | None,
    typer.Option(
        "--selector", "-l", parser=a_selector, metavar="LABELS", help="The Nodes that match, as for kubectl -l."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class GroupBy(StrEnum):
    POOL = "pool"
    TYPE = "type"
    FINDING = "finding"
    OUTCOME = "outcome"
    NODE = "node"
    ZONE = "zone"
    AMI = "ami"
    XID = "xid"


@dataclass(frozen=True)
class Target:
    """Which backstop a command is for, as far as the user has said."""

    cluster: str | None = None
    region: str | None = None
    profile: str | None = None
    context: str | None = None
    kubeconfig: Path | None = None

    @property
    def uses_kubeconfig(self) -> bool:
        return self.context is not None or self.kubeconfig is not None

    @property
    def flags(self) -> str:
        """For a command that is printed as advice."""
        given = {"--cluster": self.cluster, "--region": self.region, "--profile": self.profile}
        return shlex.join(word for flag, value in given.items() if value is not None for word in (flag, value))

    def aws_command(self, *words: str) -> str:
        profile = ("--profile", self.profile) if self.profile else ()
        return shlex.join(("aws", *words, *profile, "--region", str(self.region)))


def a_while(text: str) -> timedelta:
    try:
        duration = parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if duration < timedelta(minutes=1):
        raise typer.BadParameter("must be at least 1m")
    return duration
