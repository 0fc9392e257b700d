"""The admission policy that keeps Karpenter's repair off a NodeClaim with our label.

Up to 1.14 a repair ignores `do-not-repair`. But it begins by patching the termination timestamp onto the NodeClaim, and
gives up if that is refused. Deletions, and every other write, go through.
"""

from typing import Any

from gpu_backstop.core.fleet.marks import ADMISSION_POLICY, KEEP
from gpu_backstop.core.fleet.model import TERMINATION_TIMESTAMP
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.rbac import Resource

_TIMESTAMP = f'metadata.?annotations["{TERMINATION_TIMESTAMP}"].orValue("")'
_ALLOWED = (
    "has(oldObject.metadata.deletionTimestamp)",
    f'!object.metadata.?labels["{KEEP}"].hasValue()',
    f'object.{_TIMESTAMP} in ["", oldObject.{_TIMESTAMP}]',  # a removal that fails takes its timestamp back
)
# Karpenter logs this each minute. Taking the label off would not do: the backstop puts it back.
_MESSAGE = "gpu-backstop keeps this node. Run `gpu-backstop status` to see why, or delete the NodeClaim to give it up."


def admission_objects(policy: Policy) -> list[dict[str, Any]]:
    """The policy and its binding; nothing for settings that never mark a node."""
    if not policy.removes_nodes:
        return []
    claims = Resource.NODECLAIMS
    rule = {
        "apiGroups": [claims.api_group],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": [claims.value],
    }
    spec = {
        "failurePolicy": "Ignore",  # a fault in it must never stop Karpenter
        "matchConstraints": {
            "objectSelector": {"matchExpressions": [{"key": KEEP, "operator": "Exists"}]},
            "resourceRules": [rule],
        },
        "validations": [{"expression": " || ".join(_ALLOWED), "message": _MESSAGE}],
    }
    binding = {"policyName": ADMISSION_POLICY, "validationActions": ["Deny"]}
    return [_object("ValidatingAdmissionPolicy", spec), _object("ValidatingAdmissionPolicyBinding", binding)]


def _object(kind: str, spec: dict[str, Any]) -> dict[str, Any]:
    metadata = {"name": ADMISSION_POLICY, "labels": {"app.kubernetes.io/name": "gpu-backstop"}}
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}
