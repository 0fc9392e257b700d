"""Every key of backstop.yaml: the policy, and the keys that only shape the stack."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from gpu_backstop.core.policy import Duration, Policy, Section
from gpu_backstop.resource_names import DeployTool, Destination

MAX_EMAILS = 50
MAX_TAGS = 45  # AWS allows 50, and some services count CloudFormation's own
_CDK_TOKEN = "${Token["  # stands for a value of the user's own CDK app that is unknown until deployment
_ARN_KEYS = ("topic_arn", "kms_key_arn", *map(str, Destination))
_TAG_TEXT = r"[\w .:/=+@-]"
FROM_TERRAFORM = "terraform"  # in place of an id or ARN that the Terraform module is to be given as a variable


def _shaped(pattern: str, what: str, *, quoting: bool = True) -> AfterValidator:
    def check(text: str) -> str:
        if _CDK_TOKEN not in text and not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:200]!r} is not {what}" if quoting else f"must be {what}")
        return text

    return AfterValidator(check)


@dataclass(frozen=True)
class Identifier:
    """The form of an id or ARN that Terraform may make. The module's variables are checked against it too."""

    pattern: str
    what: str

    def check(self, *, quoting: bool = True) -> AfterValidator:
        return _shaped(f"{FROM_TERRAFORM}|{self.pattern}", self.what, quoting=quoting)


def _is_known(arn: str) -> bool:
    return arn != FROM_TERRAFORM and _CDK_TOKEN not in arn


def _split(value: object) -> object:
    """A list may also be typed as one value, or as several with commas between."""
    if isinstance(value, str):
        return [part for part in re.split(r"[,;\s]+", value) if part]
    return [] if value is None else value


def _without_repeats(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))


REGION_NAME = r"[a-z]{2,4}(-[a-z]+)+-[0-9]"
_ARN = r"arn:aws[a-z-]*"
VPC_ID = Identifier(r"vpc-[0-9a-f]{8,17}", "a VPC id, like vpc-0123456789abcdef0")
SUBNET_ID = Identifier(r"subnet-[0-9a-f]{8,17}", "a subnet id, like subnet-0123456789abcdef0")
GROUP_ID = Identifier(r"sg-[0-9a-f]{8,17}", "a security group id, like sg-0123456789abcdef0")
TOPIC_ARN = Identifier(
    rf"{_ARN}:sns:{REGION_NAME}:[0-9]{{12}}:[\w-]{{1,256}}", "the ARN of a standard (not FIFO) SNS topic"
)
KEY_ARN = Identifier(
    rf"{_ARN}:kms:{REGION_NAME}:[0-9]{{12}}:key/[\w-]{{1,64}}", "the ARN of a KMS key (an alias will not do)"
)
SECRET_ARN = Identifier(
    rf"{_ARN}:secretsmanager:{REGION_NAME}:[0-9]{{12}}:secret:[\w/+=.@-]{{1,512}}-[A-Za-z0-9]{{6}}",
    "the whole ARN of a Secrets Manager secret, with its last six characters",
)

Email = Annotated[str, _shaped(r"[!#-'*+\-./0-9=?A-Z^-~]{1,64}@([A-Za-z0-9-]{1,63}\.){1,8}[\w-]{2,63}", "an address")]
Account = Annotated[
    str, _shaped(r"[0-9]{12}", "an account id of 12 digits"), WithJsonSchema({"type": ["string", "integer"]})
]
Region = Annotated[str, _shaped(REGION_NAME, "a region, like us-east-1")]
Profile = Annotated[str, _shaped(r"[^\s\x00-\x1f\x7f-][^\x00-\x1f\x7f]{0,199}", "the name of an AWS profile")]
VpcId = Annotated[str, VPC_ID.check()]
SubnetId = Annotated[str, SUBNET_ID.check()]
GroupId = Annotated[str, GROUP_ID.check()]
TopicArn = Annotated[str, TOPIC_ARN.check()]
KeyArn = Annotated[str, KEY_ARN.check()]
SecretArn = Annotated[str, SECRET_ARN.check(quoting=False)]  # what was given may be the secret itself
RolePath = Annotated[str, _shaped(r"(?a:/([\w+=,.@-]{1,64}/){1,7})", "an IAM path, like /platform/")]
RolePrefix = Annotated[
    str, _shaped(r"(?a:[\w+=,.@-]{1,24})", "a start of a role's name: up to 24 letters, digits and _+=,.@-")
]
Boundary = Annotated[
    str, _shaped(rf"({_ARN}:iam::([0-9]{{12}}|aws):policy/)?[\w+=,.@/-]{{1,640}}", "the name or ARN of an IAM policy")
]
TagKey = Annotated[
    str, _shaped(rf"(?!(?i:aws:)){_TAG_TEXT}{{1,128}}", "a tag key: up to 128 letters, digits and _.:/=+-@, not aws:")
]
TagValue = Annotated[
    str,
    _shaped(rf"{_TAG_TEXT}{{1,256}}", "a tag value: 1 to 256 letters, digits, spaces and _.:/=+-@"),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Listed = BeforeValidator(_split)
Distinct = AfterValidator(_without_repeats)


class Vpc(Section):
    subnets: Annotated[tuple[SubnetId, ...], Listed, Distinct] = Field(
        description="Private subnets for the functions, best in two zones or more."
    )
    id: VpcId | None = Field(default=None, description="The VPC, in which the stack makes a security group.")
    security_groups: Annotated[tuple[GroupId, ...], Listed, Distinct] = Field(
        default=(),
        description="Your own groups instead. They must allow port 443 out, and 53 for your own DNS servers.",
    )
    cluster_security_group: GroupId | None = Field(
        default=None, description="The cluster's group, if it needs a rule that admits the functions on port 443."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 1 <= len(self.subnets) <= 16:
            raise ValueError("subnets must list 1 to 16 subnets")
        if len(self.security_groups) > 5:
            raise ValueError("security_groups may list at most 5 groups")
        if any(FROM_TERRAFORM in ids and len(ids) > 1 for ids in (self.subnets, self.security_groups)):
            raise ValueError(f"`{FROM_TERRAFORM}` stands for a whole list, so it cannot be listed beside ids")
        if not self.security_groups and not self.id:
            raise ValueError("give security_groups, or the VPC's id so that the stack can make one")
        return self


class Settings(Policy):
    emails: Annotated[tuple[Email, ...], Listed, Distinct] = Field(
        default=(), description="Up to 50 addresses. Required unless `topic_arn` is set."
    )
    account: Account | None = Field(
        default=None, description="The cluster's account. The CDK then deploys to no other."
    )
    region: Region | None = Field(default=None, description="The cluster's region. By default, your profile's.")
    profile: Profile | None = Field(
        default=None, description="The AWS profile by which the commands reach the cluster's account."
    )
    deploy_with: DeployTool = Field(
        default=DeployTool.CDK,
        description="`terraform` makes `cdk deploy` leave the cluster out, and `doctor` ask for no CDK bootstrap.",
    )
    cluster_access: Literal["rbac", "admin", "manual"] = Field(
        default="rbac",
        description="How the functions get into the cluster: `rbac`, `admin` (EKS's broad policies) or `manual`.",
    )
    vpc: Vpc | None = Field(default=None, description="Run the functions in a VPC, to reach a private endpoint.")
    topic_arn: TopicArn | None = Field(default=None, description="Publish to this SNS topic instead of making one.")
    kms_key_arn: KeyArn | None = Field(
        default=None, description="Your KMS key for the topic, the tables and the receipts."
    )
    pagerduty: SecretArn | None = Field(
        default=None, description="The ARN of a secret that holds a PagerDuty integration key."
    )
    slack: SecretArn | None = Field(default=None, description="The ARN of a secret that holds a Slack webhook's URL.")
    role_path: RolePath | None = Field(
        default=None, description="The IAM path of every role, like `/platform/`. Leave it out in `aws-auth`."
    )
    role_name_prefix: RolePrefix | None = Field(
        default=None, description="Up to 24 characters that start every role's name."
    )
    permissions_boundary: Boundary | None = Field(
        default=None, description="The name or ARN of an IAM policy that bounds every role."
    )
    tags: dict[TagKey, TagValue] = Field(default_factory=dict, description="Tags for every resource that takes them.")
    retention: Duration = Field(
        default=timedelta(days=90), description="How long receipts are kept, in whole days. Logs are kept for 30."
    )
    metrics: bool = Field(default=False, description="Publish the metrics that dashboards show. AWS charges for each.")
    dashboard: bool = Field(default=False, description="Make a CloudWatch dashboard. AWS charges for it.")

    @field_validator("cluster", mode="before")
    @classmethod
    def _name_not_arn(cls, cluster: object) -> object:
        """kubectl's context for an EKS cluster is its ARN, so that is what gets pasted."""
        if isinstance(cluster, str) and cluster.startswith("arn:"):
            raise ValueError(f"must be the cluster's name, not its ARN: {cluster.rpartition('/')[2][:100]}")
        return cluster

    @field_validator("breaker", "prices", "tags", mode="before")
    @classmethod
    def _allow_empty_section(cls, section: object) -> object:
        return {} if section is None else section

    @field_validator("retention")
    @classmethod
    def _whole_days(cls, retention: timedelta) -> timedelta:
        if retention < timedelta(days=1) or retention % timedelta(days=1):
            raise ValueError("must be a whole number of days, like 90d")
        return retention

    @model_validator(mode="after")
    def _check_deployment(self) -> Self:
        if not self.emails and not self.topic_arn:
            raise ValueError("emails is required: nobody would hear of a failed node")
        if len(self.emails) > MAX_EMAILS:
            raise ValueError(f"emails may list at most {MAX_EMAILS} addresses; use a mailing list")
        if len(self.tags) > MAX_TAGS:
            raise ValueError(f"tags may hold at most {MAX_TAGS} tags")
        regions = self.regions
        if len({*regions.values(), self.region} - {None}) > 1:
            found = [f"{key} is in {region}" for key, region in regions.items()]
            found += [f"region is {self.region}"] if self.region else []
            raise ValueError(f"{' and '.join(found)}; they must all be in the cluster's region")
        self.check_account(self.account)
        return self

    def check_account(self, account: str | None) -> None:
        """Raises ValueError for a secret of any other: a forwarder is granted no key that could decrypt it."""
        for key, owner in self.accounts.items():
            if account not in (None, owner) and _CDK_TOKEN not in str(account):
                raise ValueError(f"{key}: the secret is in account {owner}, and must be in the stack's, {account}")

    @property
    def accounts(self) -> dict[str, str]:
        """Of each ARN that must be in the cluster's account, by its key."""
        return {str(key): arn.split(":")[4] for key, arn in self.secrets.items() if _is_known(arn)}

    @property
    def regions(self) -> dict[str, str]:
        """Of each ARN that must be in the cluster's region, by its key."""
        arns = {key: getattr(self, key) for key in _ARN_KEYS}
        return {key: arn.split(":")[3] for key, arn in arns.items() if arn and _is_known(arn)}

    @property
    def left_to_terraform(self) -> list[str]:
        """The keys whose value is `terraform`."""
        own = {key: getattr(self, key) for key in _ARN_KEYS}
        values = own | {f"vpc.{key}": value for key, value in self.vpc or ()}
        return [key for key, value in values.items() if value in (FROM_TERRAFORM, (FROM_TERRAFORM,))]

    @property
    def secrets(self) -> dict[Destination, str]:
        arns = {Destination.PAGERDUTY: self.pagerduty, Destination.SLACK: self.slack}
        return {destination: arn for destination, arn in arns.items() if arn}

    @property
    def policy(self) -> Policy:
        """The part that the functions get."""
        return Policy.model_validate(self.model_dump(include=set(Policy.model_fields), exclude_unset=True))
