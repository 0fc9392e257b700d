"""Where every drill takes place, and who is there."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

Json = dict[str, Any]

ACCOUNT = "111122223333"
REGION = "us-east-1"
PARTITION = "aws"
ZONE_IDS = {f"{REGION}{letter}": f"use1-az{number}" for number, letter in enumerate("abcdef", 1)}


class DrillFailed(Exception):
    """The stack did something that AWS or the cluster would not allow, or that the drill cannot model."""


def arn(service: str, resource: str) -> str:
    return f"arn:{PARTITION}:{service}:{'' if service == 'iam' else REGION}:{ACCOUNT}:{resource}"


@dataclass(frozen=True)
class Identity:
    """Someone who calls AWS. The keys are made up, and open nothing outside the drill."""

    name: str
    role_arn: str | None = None  # None for an administrator

    @property
    def access_key(self) -> str:
        return f"drill-{self.name}"

    @property
    def secret_key(self) -> str:
        return sha256(self.access_key.encode()).hexdigest()[:40]


OPERATOR = Identity("operator")
