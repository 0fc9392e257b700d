"""What each function may do in the cluster. The manifest and the self-check come from this table.

A test compares it with docs/security.md, which gives the reason for each right.
"""

from dataclasses import dataclass
from enum import StrEnum

from gpu_backstop.core.policy import Policy


class Actor(StrEnum):
    PROBE = "probe"
    ROUND = "round"

    @property
    def group(self) -> str:
        """The Kubernetes group that the function's EKS access entry puts it in."""
        return f"gpu-backstop:{self}"


class Resource(StrEnum):
    NODES = "nodes"
    NODECLAIMS = "nodeclaims"
    PODS = "pods"
    EVENTS = "events"

    @property
    def api_group(self) -> str:
        return "karpenter.sh" if self is Resource.NODECLAIMS else ""

    @property
    def namespace(self) -> str | None:
        """Where the right is needed, if not everywhere. Events about a Node are kept in `default`."""
        return "default" if self is Resource.EVENTS else None


@dataclass(frozen=True)
class Right:
    verb: str
    resource: Resource
    reason: str


def rights(actor: Actor, policy: Policy) -> tuple[Right, ...]:
    """Exactly the rights that `actor` uses under `policy`."""
    needed = [
        (True, "list", Resource.NODES, "Find the failed nodes."),
        (True, "list", Resource.NODECLAIMS, "See which of them Karpenter owns, and what it is doing about them."),
    ]
    if actor is Actor.ROUND or policy.quarantines_nodes:
        needed += [
            (True, "get", Resource.NODES, "Read a node afresh before acting, and for its receipt."),
            (True, "get", Resource.NODECLAIMS, "Read a NodeClaim afresh before acting, and for its receipt."),
            (True, "list", Resource.EVENTS, "Learn why Karpenter did not repair a node, and keep its last events."),
            (True, "list", Resource.PODS, "Name the workloads hit. Only metadata is asked for."),
        ]
    if actor is Actor.PROBE:
        needed += [(policy.quarantines_nodes, "patch", Resource.NODES, "Cordon a node to quarantine it.")]
    else:
        needed += [
            (policy.removes_nodes, "patch", Resource.NODECLAIMS, "Set the termination timestamp, bounding the drain."),
            (policy.removes_nodes, "delete", Resource.NODECLAIMS, "Remove a node the way Karpenter does."),
            (policy.removes_nodes, "delete", Resource.NODES, "Delete a Node object once its instance is gone."),
            (
                policy.drains_nodes,
                "patch",
                Resource.NODES,
                "Cordon a Ready node that has no NodeClaim, before it goes.",
            ),
        ]
    return tuple(Right(verb, resource, reason) for granted, verb, resource, reason in needed if granted)
