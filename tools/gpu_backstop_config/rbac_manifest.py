"""The Kubernetes RBAC that a policy needs, and no more. The manifest has the admission policy too."""

from itertools import groupby
from typing import Any

import yaml

from gpu_backstop.core.policy import Policy
from gpu_backstop.core.rbac import Actor, Resource, rights
from gpu_backstop_config.admission_policy import admission_objects

_API_GROUP = "rbac.authorization.k8s.io"
_NO_FOLDING = 1000


def rbac_objects(policy: Policy) -> list[dict[str, Any]]:
    """Roles and their bindings. A role with nothing to grant is there too, so that applying it revokes what it had."""
    namespaces = dict.fromkeys(resource.namespace for resource in Resource)
    return [found for actor in Actor for namespace in namespaces for found in _role(actor, namespace, policy)]


def manifest_objects(policy: Policy) -> list[dict[str, Any]]:
    """What Kubernetes before 1.30 does not know comes last."""
    return [*rbac_objects(policy), *admission_objects(policy)]


def rbac_manifest(policy: Policy) -> str:
    """It must fit an SSM parameter's 4 KB."""
    objects = manifest_objects(policy)
    return yaml.safe_dump_all(objects, sort_keys=False, explicit_start=True, default_flow_style=None, width=_NO_FOLDING)


def access_policy_arn(actor: Actor, policy: Policy, partition: str) -> str:
    """What `cluster_access: admin` grants instead. EKS's narrower policies cover neither Nodes nor NodeClaims."""
    only_reads = all(right.verb in ("get", "list") for right in rights(actor, policy))
    name = "AmazonEKSAdminViewPolicy" if only_reads else "AmazonEKSClusterAdminPolicy"
    return f"arn:{partition}:eks::aws:cluster-access-policy/{name}"


def _role(actor: Actor, namespace: str | None, policy: Policy) -> list[dict[str, Any]]:
    kind, name = "Role" if namespace else "ClusterRole", f"gpu-backstop-{actor}"
    granted = sorted((r.resource, r.verb) for r in rights(actor, policy) if r.resource.namespace == namespace)
    rules = [
        {"apiGroups": [resource.api_group], "resources": [resource.value], "verbs": [verb for _, verb in pairs]}
        for resource, pairs in groupby(granted, key=lambda pair: pair[0])
    ]

    def head(kind: str) -> dict[str, Any]:
        place = {"namespace": namespace} if namespace else {}
        metadata = {"name": name, **place, "labels": {"app.kubernetes.io/name": "gpu-backstop"}}
        return {"apiVersion": f"{_API_GROUP}/v1", "kind": kind, "metadata": metadata}

    binding = {
        "roleRef": {"apiGroup": _API_GROUP, "kind": kind, "name": name},
        "subjects": [{"apiGroup": _API_GROUP, "kind": "Group", "name": actor.group}],
    }
    return [head(kind) | {"rules": rules}, head(f"{kind}Binding") | binding]
