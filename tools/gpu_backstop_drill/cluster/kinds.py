"""The kinds of object that the model serves, and their discovery documents."""

from dataclasses import dataclass

from gpu_backstop_drill.site import Json

KARPENTER = "karpenter.sh"
RBAC = "rbac.authorization.k8s.io"
ADMISSION = "admissionregistration.k8s.io"


@dataclass(frozen=True)
class Kind:
    name: str
    group: str = ""
    namespaced: bool = False
    fields: tuple[str, ...] = ()  # what a field selector may name, besides the name and namespace

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s".replace("policys", "policies")

    @property
    def api_version(self) -> str:
        return f"{self.group}/v1" if self.group else "v1"

    @property
    def is_custom(self) -> bool:
        return self.group == KARPENTER


NODE = Kind("Node", fields=("spec.unschedulable",))
POD = Kind("Pod", namespaced=True, fields=("spec.nodeName", "status.phase"))
EVENT = Kind(
    "Event",
    namespaced=True,
    fields=("reason", "type", "involvedObject.kind", "involvedObject.name", "involvedObject.uid"),
)
NODE_CLAIM = Kind("NodeClaim", KARPENTER)
NODE_POOL = Kind("NodePool", KARPENTER)
RESOURCE_SLICE = Kind("ResourceSlice", "resource.k8s.io", fields=("spec.nodeName",))
CLUSTER_ROLE = Kind("ClusterRole", RBAC)
CLUSTER_ROLE_BINDING = Kind("ClusterRoleBinding", RBAC)
ROLE = Kind("Role", RBAC, namespaced=True)
ROLE_BINDING = Kind("RoleBinding", RBAC, namespaced=True)
ADMISSION_POLICY = Kind("ValidatingAdmissionPolicy", ADMISSION)
ADMISSION_BINDING = Kind("ValidatingAdmissionPolicyBinding", ADMISSION)

KINDS = (
    *(NODE, POD, EVENT, NODE_CLAIM, NODE_POOL, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ROLE, ROLE_BINDING),
    *(RESOURCE_SLICE, ADMISSION_POLICY, ADMISSION_BINDING),
    Kind("Deployment", "apps", namespaced=True),
    Kind("DaemonSet", "apps", namespaced=True),
)


def kind_of(manifest: Json) -> Kind:
    return next(kind for kind in KINDS if kind.name == manifest["kind"])


def discovery(kinds: list[Kind]) -> dict[str, Json]:
    """What the server says about itself, by path."""
    groups = {kind.group: {"groupVersion": kind.api_version, "version": "v1"} for kind in kinds}
    documents: dict[str, Json] = {
        "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0-drill"},
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
        "/apis": {
            "kind": "APIGroupList",
            "apiVersion": "v1",
            "groups": [
                {"name": group, "versions": [version], "preferredVersion": version}
                for group, version in groups.items()
                if group
            ],
        },
    }
    for group, version in groups.items():
        documents[f"/apis/{group}/v1" if group else "/api/v1"] = {
            "kind": "APIResourceList",
            "groupVersion": version["groupVersion"],
            "resources": [
                {
                    "name": kind.plural,
                    "singularName": kind.name.lower(),
                    "kind": kind.name,
                    "namespaced": kind.namespaced,
                    "verbs": ["create", "delete", "get", "list", "patch"],
                }
                for kind in kinds
                if kind.group == group
            ],
        }
    return documents
