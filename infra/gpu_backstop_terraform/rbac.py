"""The RBAC manifest as a submodule. It is apart because it needs a way into the cluster, and the rest does not."""

from gpu_backstop.core.policy import Policy
from gpu_backstop_config.rbac_manifest import manifest_objects
from gpu_backstop_terraform.expressions import literal
from gpu_backstop_terraform.module import REQUIRED_VERSION
from gpu_backstop_terraform.properties import Json, snake_case

_TYPE = "kubernetes_manifest"  # the provider has no resource of its own for an admission policy's binding
_PROVIDERS = {"kubernetes": {"source": "hashicorp/kubernetes", "version": ">= 3.1"}}


def rbac_module(policy: Policy) -> Json:
    resources = {_label(found["kind"], found): _resource(found) for found in manifest_objects(policy)}
    return {
        "terraform": {"required_version": REQUIRED_VERSION, "required_providers": _PROVIDERS},
        "resource": {_TYPE: resources},
    }


def _resource(manifest: Json) -> Json:
    # Without force, a rule that someone has changed with kubectl would fail the apply that is to put it back.
    resource = {"manifest": literal(manifest), "field_manager": {"force_conflicts": True}}
    if (bound := manifest["kind"].removesuffix("Binding")) != manifest["kind"]:
        resource["depends_on"] = [f"{_TYPE}.{_label(bound, manifest)}"]
    return resource


def _label(kind: str, manifest: Json) -> str:
    return f"{snake_case(kind)}_{manifest['metadata']['name'].removeprefix('gpu-backstop-')}"
