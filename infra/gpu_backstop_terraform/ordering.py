"""What must wait for what in Terraform, beyond what the template says. Unlike CloudFormation, it never rolls back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_backstop_terraform.properties import Json

# Terraform overwrites an alarm that exists, where CloudFormation would refuse. But it does refuse an SSM parameter.
# So all else waits for this one, and a second backstop for a cluster fails before it has touched the first.
_FIRST = "aws_ssm_parameter.rbac"

# By type or address, the types that it waits for.
_WAITS_FOR = {
    # A probe that starts before it has a way into the cluster would mail that it is blind.
    "aws_lambda_function": (
        "aws_eks_access_entry",
        "aws_eks_access_policy_association",
        "aws_vpc_security_group_egress_rule",
    ),
    # The commands take it for what the functions go by, also after an apply that failed midway.
    "aws_ssm_parameter.policy": ("aws_lambda_function",),
}

# Otherwise Terraform deletes them before it moves the functions, and waits in vain for a group that is in use.
# The flag spreads to all that they depend on, so they must never depend on the user's cluster.
_DESTROYED_LAST = ("aws_security_group", "aws_vpc_security_group_egress_rule")


@dataclass(frozen=True)
class Block:
    """One Terraform resource."""

    type: str
    label: str
    arguments: Json
    after: frozenset[str] = frozenset()
    lifecycle: frozenset[str] = frozenset()  # the flags that are set

    @property
    def address(self) -> str:
        return f"{self.type}.{self.label}"


def in_order(blocks: Sequence[Block]) -> list[Block]:
    def ordered(block: Block) -> Block:
        types = _WAITS_FOR.get(block.address) or _WAITS_FOR.get(block.type, ())
        after = block.after | {other.address for other in blocks if other.type in types} | {_FIRST}
        flags = {"create_before_destroy"} if block.type in _DESTROYED_LAST else set()
        return replace(block, after=after - {block.address}, lifecycle=block.lifecycle | flags)

    return [*map(ordered, blocks)]


def warmed_up(alarm: Block) -> list[Block]:
    """The provider has no warm-up. Instead the alarm is made once what it watches has run for all its periods."""
    seconds = alarm.arguments["period"] * alarm.arguments["evaluation_periods"]
    wait = Block("time_sleep", alarm.label, {"create_duration": f"{seconds}s"}, alarm.after)
    return [wait, replace(alarm, after=frozenset([wait.address]))]
