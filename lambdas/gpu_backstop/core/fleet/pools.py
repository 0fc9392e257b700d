"""What launches nodes: a Karpenter NodePool, or an Auto Scaling group."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from gpu_backstop.core.fleet.model import Condition

CAP_MARK = "gpu-backstop/cap"  # a NodePool's annotation, or a group's tag


class Limit(StrEnum):
    """The one setting that stops a pool's launches and leaves its running nodes alone."""

    CPU = "cpu"  # a limit on GPUs would let other types through, and before 1.11 Karpenter ignores one on nodes
    NODES = "nodes"  # a static NodePool accepts no other
    LAUNCH = "Launch"  # a group's process. Its value is 0 while it is suspended

    @property
    def path(self) -> str:
        return "Launch" if self is Limit.LAUNCH else f"limits.{self}"


@dataclass(frozen=True, slots=True)
class Quantity:
    amount: float
    written: str | int = field(compare=False)  # `1k`, `"1000"` or `1000`: GitOps sees a difference

    @classmethod
    def of(cls, amount: int) -> "Quantity":
        return cls(amount, str(amount))


ZERO = Quantity.of(0)


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    limit: Limit
    value: Quantity | None = None  # None: there is no such limit
    mark: str | None = None  # the value of `CAP_MARK`
    in_use: float = 0  # of a NodePool, in the limit's unit
    registration: Condition | None = None  # a NodePool's NodeRegistrationHealthy
    uid: str = ""
    version: str = ""
    suspended_at: datetime | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
