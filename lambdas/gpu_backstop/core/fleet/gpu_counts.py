"""How many NVIDIA GPUs an instance has, whatever its Node offers."""

from gpu_backstop.core.fleet.model import Node

_LABELS = ("karpenter.k8s.aws/instance-gpu-count", "eks.amazonaws.com/instance-gpu-count")
_ONE = ("xlarge", "2xlarge", "4xlarge", "8xlarge", "16xlarge")
_UP_TO_EIGHT = {**dict.fromkeys(_ONE, 1), "12xlarge": 4, "24xlarge": 4, "48xlarge": 8, "metal": 8}
# From EC2's DescribeInstanceTypes.
_BY_FAMILY = {
    **dict.fromkeys(("g4dn", "g5", "g6", "g6e", "gr6"), _UP_TO_EIGHT),
    **dict.fromkeys(("g7", "g7e"), _UP_TO_EIGHT | {"12xlarge": 2}),
    "g5g": _UP_TO_EIGHT | {"16xlarge": 2, "metal": 2},
    **{family: {"24xlarge": 8} for family in ("p3dn", "p4d", "p4de")},
    **{family: {"4xlarge": 1, "48xlarge": 8} for family in ("p5", "p5e", "p5en", "p6-b200", "p6-b300", "p7-rubin")},
}


def installed_gpus(node: Node) -> int | None:
    """None for a type that we do not know, and for a fraction of a GPU."""
    for label in _LABELS:
        if (text := node.labels.get(label, "")).isascii() and text.isdigit():
            return int(text[:4]) or None
    family, _, size = node.instance_type.removeprefix("ml.").partition(".")
    return _BY_FAMILY.get(family, {}).get(size)


def offered_gpus(node: Node) -> int | None:
    """Whole GPUs in its capacity. None if they are cut up or shared in a way that hides their number."""
    gpus, replicas = node.accelerators.get("nvidia.com/gpu"), node.labels.get("nvidia.com/gpu.replicas", "1")
    has_others = any(one.capacity for name, one in node.accelerators.items() if name != "nvidia.com/gpu")
    is_split = "-MIG-" in node.labels.get("nvidia.com/gpu.product", "")
    return None if gpus is None or has_others or is_split or replicas not in ("0", "1") else gpus.capacity or None
