"""The EC2 tags that say an instance belongs to a cluster. The code and the IAM policy test the same ones."""

from collections.abc import Mapping

# Each names exactly one cluster. `kubernetes.io/cluster/NAME` does not: a copied launch template can carry several.
CLUSTER_NAME_TAGS = ("eks:cluster-name", "aws:eks:cluster-name", "eks:eks-cluster-name")


def owner_tags(cluster: str) -> dict[str, str]:
    """Any one of these lets the backstop terminate an instance."""
    return {
        f"kubernetes.io/cluster/{cluster}": "owned",
        "eks:cluster-name": cluster,
        "aws:eks:cluster-name": cluster,
    }


def member_tags(cluster: str) -> dict[str, str]:
    """Any one of these lets the backstop look at an instance. Auto Mode's carry the extra one."""
    return {**owner_tags(cluster), "eks:eks-cluster-name": cluster}


def other_cluster(tags: Mapping[str, str], cluster: str) -> str | None:
    """The cluster that EKS says the instance is in, if that is not ours. It outweighs every other tag."""
    return next((tags[key] for key in CLUSTER_NAME_TAGS if tags.get(key, cluster) != cluster), None)


def is_member(tags: Mapping[str, str], cluster: str) -> bool:
    return other_cluster(tags, cluster) is None and _carries_any(tags, member_tags(cluster))


def is_owned(tags: Mapping[str, str], cluster: str) -> bool:
    return other_cluster(tags, cluster) is None and _carries_any(tags, owner_tags(cluster))


def _carries_any(tags: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return any(tags.get(key) == value for key, value in wanted.items())
