"""The backstop's ValidatingAdmissionPolicy. The model runs no CEL: a test compares its answers with a real server's."""

from collections.abc import Iterable

from gpu_backstop_drill.site import Json

KEEP = "gpu-backstop/keep"
TERMINATION_TIMESTAMP = "karpenter.sh/nodeclaim-termination-timestamp"


def denial(policies: Iterable[Json], bindings: Iterable[Json], before: Json, after: Json) -> str | None:
    """Why this update of a NodeClaim is refused, if it is."""
    old, new = before["metadata"], after["metadata"]
    if "deletionTimestamp" in old or KEEP not in new.get("labels", {}) or _timestamp(new) in ("", _timestamp(old)):
        return None
    ours = {
        policy["metadata"]["name"]: validation["message"]
        for policy in policies
        for validation in policy["spec"]["validations"]
        if KEEP in validation["expression"]
    }
    for binding in bindings:
        name, policy = binding["metadata"]["name"], binding["spec"]["policyName"]
        if policy in ours and "Deny" in binding["spec"]["validationActions"]:
            return f"ValidatingAdmissionPolicy '{policy}' with binding '{name}' denied request: {ours[policy]}"
    return None


def _timestamp(metadata: Json) -> object:
    return metadata.get("annotations", {}).get(TERMINATION_TIMESTAMP, "")
