"""What an organization may demand of every resource and role: tags, a boundary, a path and a name."""

import hashlib

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from constructs import Construct

from gpu_backstop.settings import Settings


def apply_governance(scope: Construct, settings: Settings) -> None:
    for key, value in settings.tags.items():
        cdk.Tags.of(scope).add(key, value)
    if boundary := settings.permissions_boundary:
        is_arn = boundary.startswith("arn:") or cdk.Token.is_unresolved(boundary)
        find = iam.ManagedPolicy.from_managed_policy_arn if is_arn else iam.ManagedPolicy.from_managed_policy_name
        iam.PermissionsBoundary.of(scope).apply(find(scope, "Boundary", boundary))
    for role in (child for child in scope.node.find_all() if isinstance(child, iam.CfnRole)):
        if settings.role_path:
            role.path = settings.role_path
        if settings.role_name_prefix:
            role.role_name = f"{settings.role_name_prefix}{_name(scope, role, settings)}"


def _name(scope: Construct, role: iam.CfnRole, settings: Settings) -> str:
    """Unique in the account, and within 40 characters. A new path replaces a role, which then needs a new name."""
    place = role.node.path.removeprefix(f"{scope.node.path}/")
    digest = hashlib.sha256(f"{settings.cluster} {place} {settings.role_path}".encode()).hexdigest()[:8]
    return f"{place.partition('/')[0].lower()}-{cdk.Stack.of(scope).region}-{digest}"
