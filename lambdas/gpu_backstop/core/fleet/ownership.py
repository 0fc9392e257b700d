"""The EC2 tags that say an instance belongs to a cluster. The code and the IAM policy test the same ones."""

from collections.abc import Mapping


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


def carries_any(tags: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return any(tags.get(key) == value for key, value in wanted.items())
