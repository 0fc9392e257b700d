"""Signs that a node is out of service on purpose."""

from gpu_backstop.core.fleet.model import CORDONED_FOR, Node
from gpu_backstop.core.health.monitors import NVSENTINEL_STATE

_GPU_OPERATOR_STATE = "nvidia.com/gpu-driver-upgrade-state"
_GPU_OPERATOR_IS_IDLE = ("", "upgrade-required", "upgrade-done")
_KURED_REBOOT = "weave.works/kured-reboot-in-progress"


def cordoned_by(node: Node) -> str:
    """Who cordoned it, if that was not the backstop. The tools' marks only name them: a stuck tool leaves its marks."""
    if not node.cordoned or CORDONED_FOR in node.annotations:
        return ""
    if _KURED_REBOOT in node.annotations:
        return "kured"
    if node.labels.get(NVSENTINEL_STATE):
        return "NVSentinel"
    return "the GPU Operator" if driver_upgrade(node) else "someone else"


def has_failed_its_upgrade(node: Node) -> bool:
    return node.labels.get(_GPU_OPERATOR_STATE) == "upgrade-failed"


def driver_upgrade(node: Node) -> str:
    """What the GPU Operator is doing to it, if anything."""
    if (state := node.labels.get(_GPU_OPERATOR_STATE, "")) in _GPU_OPERATOR_IS_IDLE:
        return ""
    if has_failed_its_upgrade(node):
        return "the GPU Operator's driver upgrade has failed"
    return f"the GPU Operator is in the middle of a driver upgrade ({state[:63]})"


def is_set_aside(lifecycle_state: str) -> bool:
    """Its Auto Scaling group keeps it in a warm pool or in Standby, where it need have no working Node."""
    return lifecycle_state.startswith("Warmed:") or lifecycle_state.endswith("Standby")
