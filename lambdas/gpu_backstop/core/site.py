"""Where this backstop runs, and whether for real."""

from dataclasses import dataclass

from gpu_backstop.resource_names import DeployTool


@dataclass(frozen=True, slots=True)
class Site:
    cluster: str
    account: str
    region: str
    table: str
    bucket: str
    is_dry_run: bool = False
    deploy_with: DeployTool = DeployTool.CDK
