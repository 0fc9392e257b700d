"""Just enough of Karpenter's custom resources: the names, the status subresource, and the rules on their specs."""

_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_FROZEN = {"x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "spec is immutable"}]}
_QUANTITY = {"x-kubernetes-int-or-string": True, "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[numkMGTPE])?$"}
_LIMITED = {
    "properties": {"replicas": {"type": "integer"}, "limits": {"type": "object", "additionalProperties": _QUANTITY}},
    "x-kubernetes-validations": [
        {"rule": "has(self.replicas) == has(oldSelf.replicas)", "message": "a pool stays static, or dynamic"},
        {
            "rule": "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
            "message": "a static pool limits only nodes",
        },
    ],
}


def _definition(kind, spec):
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "properties": {"spec": spec, "status": _ANYTHING}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.karpenter.sh"},
        "spec": {
            "group": "karpenter.sh",
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{**version, "schema": {"openAPIV3Schema": schema}}],
        },
    }


KARPENTER_CRDS = (
    _definition("NodeClaim", {**_ANYTHING, **_FROZEN}),
    _definition("NodePool", {**_ANYTHING, **_LIMITED}),
)
