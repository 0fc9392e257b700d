"""What each resource is called, in Terraform's state and in AWS. Both are released: a change replaces the resource."""

import re

from gpu_backstop_terraform.properties import Json, snake_case

KEPT = "kept_"  # starts the label of what outlives the stack, so that one pattern finds it all in the state
NAME_SUFFIX = ("terraform_data", "name_suffix")  # its id is random, and stays

_LOGICAL_ID = re.compile(r"Backstop(?P<path>.+?)(?:(?<=AllowEventRule).+)?(?P<digest>[0-9A-F]{8})")
# With these, a name has at most the 63 characters of a bucket's, which is the tightest limit.
_CLUSTER_LENGTH, _LABEL_LENGTH, _SUFFIX_LENGTH = 14, 26, 8


def is_kept(resource: Json) -> bool:
    return resource.get("DeletionPolicy") not in (None, "Delete")


def label_of(logical_id: str, resource: Json) -> str:
    """`BackstopStorageLedger0CF2037B` is `storage_ledger`."""
    parts = _LOGICAL_ID.fullmatch(logical_id)
    label = snake_case(parts["path"] if parts else logical_id)
    if parts and resource["Type"] == "AWS::SNS::Subscription":  # only the digest tells a.b@ from ab@
        label += f"_{parts['digest'].lower()}"
    return KEPT + label if is_kept(resource) else label


def made_up_name(cluster: str, label: str) -> str:
    """Where CloudFormation would make one up.

    It ends as CloudFormation's do, in characters drawn at the first apply. So a namesake in another Region gets other
    roles, and a new install does not meet the table and the bucket that an earlier one left.
    """
    stem = f"gpu-backstop-{cluster[:_CLUSTER_LENGTH]}-{label.removeprefix(KEPT)[:_LABEL_LENGTH]}"
    return f"{stem.lower().replace('_', '-')}-${{substr({'.'.join(NAME_SUFFIX)}.id, 0, {_SUFFIX_LENGTH})}}"
