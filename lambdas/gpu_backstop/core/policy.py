"""The settings that decide what happens to a node. `gpu_backstop.settings` adds those that shape the stack."""

import re
from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from gpu_backstop.core.durations import parse_duration, write_duration
from gpu_backstop.core.selectors import parse_selector

# The alarm fires this much early, to absorb CloudWatch's delay; the execution waits out the rest.
ALARM_LEAD = timedelta(minutes=2)
# Those of the EKS node monitoring agent.
AGENT_CONDITIONS = frozenset(
    {"AcceleratedHardwareReady", "ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady"}
)


class Finding(StrEnum):
    """What is wrong with a node. When several fit, the first applies."""

    DOWN = "down"
    DEGRADED = "degraded"
    NO_GPU = "no-gpu"
    STUCK = "stuck"
    SUSPECT = "suspect"
    UNJOINED = "unjoined"

    @property
    def may_be_working(self) -> bool:
        """The node is Ready, so its pods get `drain_grace` before it goes."""
        return self not in (Finding.DOWN, Finding.UNJOINED)


NEVER_REMOVED = {
    Finding.SUSPECT: "this signal does not show that the node is useless",
    Finding.STUCK: "it is Ready, and what already runs on it may still work",
}


class Action(StrEnum):
    """What is done about a node that is due, the most cautious last."""

    REMOVE = "remove"
    REBOOT = "reboot"
    REMOVE_DEAD = "remove-dead"
    NOTIFY = "notify"


def _read_duration(value: object) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


def _as_list(value: object) -> object:
    """People write `key: value` for a list of one, and leave `key:` empty for a list of none."""
    if value is None:
        return []
    return [value] if isinstance(value, str | dict) else value


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _refuse_never_removed(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    if finding := next((finding for finding in findings if finding in NEVER_REMOVED), None):
        raise ValueError(f"{finding} nodes are never removed: {NEVER_REMOVED[finding]}")
    return findings


def _check_selector(text: str) -> str:
    parse_selector(text)
    return text


Duration = Annotated[
    timedelta,
    BeforeValidator(_read_duration),
    PlainSerializer(write_duration, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["45m", "45 min", "1h30m"]}),
]
OneOrMany = BeforeValidator(_as_list)
Count = Annotated[int, BeforeValidator(_refuse_boolean)]
Price = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_refuse_boolean)]
Selector = Annotated[str, AfterValidator(_check_selector)]

Findings = Annotated[tuple[Finding, ...], AfterValidator(_refuse_never_removed)]
Percent = Annotated[float, Field(gt=0, le=100), BeforeValidator(_refuse_boolean)]
InBlackout = Literal["remove", "notify"]
OnChurn = Literal["notify", "cap"]

_LONGEST = timedelta(days=30)


def _at_least(minutes: int) -> AfterValidator:
    def check(duration: timedelta) -> timedelta:
        if not (shortest := timedelta(minutes=minutes)) <= duration <= _LONGEST:
            raise ValueError(f"must be between {write_duration(shortest)} and {write_duration(_LONGEST)}")
        return duration

    return AfterValidator(check)


Grace = Annotated[Duration, _at_least(0)]
Interval = Annotated[Duration, _at_least(1)]
Deadline = Annotated[Duration, _at_least(5)]

DEFAULT_RULE = "default"  # the name of the top-level settings, which apply where no rule matches
CLUSTER_NAME = r"^[0-9A-Za-z][A-Za-z0-9_-]{0,99}$"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)


class BreakerPolicy(Section):
    enabled: bool = Field(default=True, description="At the limit, start no more removals until a person resets it.")
    guards: Literal["risky", "all"] = Field(
        default="risky", description="`risky` counts reserved capacity and every finding but `down`; `all` counts all."
    )
    percentage: Count = Field(default=50, ge=1, le=100, description="The limit, as a share of in-scope nodes.")
    min_nodes: Count = Field(default=2, ge=1, description="The limit is never below this.")
    max_nodes: Count = Field(default=10, ge=0, description="The limit is never above this; 0 for no ceiling.")
    window: Duration = Field(default=timedelta(hours=1), description="How long a node that was acted on counts.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.window < timedelta(minutes=1):
            raise ValueError("window must be at least 1m")
        if "min_nodes" in self.model_fields_set and 0 < self.max_nodes < self.min_nodes:
            raise ValueError(f"min_nodes ({self.min_nodes}) is above max_nodes ({self.max_nodes})")
        return self


class OwnCondition(Section):
    """A Node condition that shows a fault. It may be written as `Type` or `Type=False`."""

    type: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_./-]{0,315}$", description="The condition's type.")
    status: Literal["True", "False", "Unknown"] = Field(default="True", description="The status that is a fault.")
    reason: str | None = Field(
        default=None, pattern=r"^\S{1,316}$", description="The exact reason that is meant. By default, any."
    )
    finding: Literal["degraded", "suspect"] = Field(
        default="degraded", description="What the node then is: `degraded` or `suspect`."
    )

    @model_validator(mode="before")
    @classmethod
    def _allow_text(cls, given: object) -> object:
        return dict(zip(("type", "status"), given.split("=", 1), strict=False)) if isinstance(given, str) else given

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        schema = handler(core_schema)
        handler.resolve_ref_schema(schema)["type"] = ["object", "string"]
        return schema

    @field_validator("status", mode="before")
    @classmethod
    def _allow_any_case(cls, status: object) -> object:
        """Unquoted, YAML reads False as a boolean."""
        return str(status).strip().capitalize()

    @field_validator("type")
    @classmethod
    def _refuse_ready(cls, type_: str) -> str:
        if type_ == "Ready":
            raise ValueError("Ready is always watched, and makes a node `down`")
        return type_

    @model_validator(mode="after")
    def _refuse_health(self) -> Self:
        if self.type in AGENT_CONDITIONS and self.status == "True":
            raise ValueError(f"{self.type} is True on a healthy node; write {self.type}=False")
        return self


class Rule(Section):
    """Settings for some nodes. What it leaves out is taken from the top level."""

    match: Selector = Field(description="A label selector. The first rule that matches a node applies.")
    action: Action | None = None
    blackout: InBlackout | None = None
    churn: OnChurn | None = None
    remove: Annotated[Findings | None, OneOrMany] = None
    alert_after: Deadline | None = None
    settle: Grace | None = None
    warn_after: Interval | None = None
    boot_grace: Grace | None = None
    spare_working: Grace | None = None
    working_above: Percent | None = None

    @property
    def overrides(self) -> dict[str, object]:
        return {key: value for key, value in self if key != "match" and value is not None}


class Policy(Section):
    cluster: str = Field(description="The EKS cluster's name.", json_schema_extra={"pattern": CLUSTER_NAME})
    scope: Literal["gpu", "all"] = Field(
        default="gpu", description="`gpu` watches accelerator nodes, and `all` every node."
    )
    remove: Annotated[Findings, OneOrMany] = Field(
        default=(Finding.DOWN,),
        description="The findings for which a node is removed: any of `down`, `degraded`, `no-gpu` and `unjoined`.",
    )
    exclude: Annotated[tuple[Selector, ...], OneOrMany] = Field(
        default=(), description="Label selectors, as for `kubectl -l`. A node that matches one is held."
    )
    conditions: Annotated[tuple[OwnCondition, ...], OneOrMany] = Field(
        default=(), max_length=50, description="Up to 50 Node conditions of your own that show a fault."
    )
    action: Action = Field(
        default=Action.REMOVE,
        description="What is done about a due node: `remove`, `reboot`, `remove-dead` or `notify`.",
    )
    blackout: InBlackout = Field(default="remove", description="`notify` only mails about the nodes of a blackout.")
    churn: OnChurn = Field(default="notify", description="`cap` also caps a pool whose new instances keep failing.")
    dry_run: bool = Field(default=False, description="Mail what would happen, and hold no right to do it.")
    quarantine: bool = Field(default=False, description="Cordon a node with a known fault, until it is readmitted.")
    alert_after: Deadline = Field(
        default=timedelta(minutes=45), description="Failed time before the mail and the removal. At least 5m."
    )
    repeat_every: Interval = Field(
        default=timedelta(minutes=15), description="Time between rounds, and from a warning to the removal."
    )
    settle: Grace = Field(
        default=timedelta(minutes=5),
        description="A node that has been `down` this long goes along with an overdue node of its pool.",
    )
    boot_grace: Grace = Field(default=timedelta(minutes=20), description="A node younger than this is left to boot.")
    recovery: Interval = Field(default=timedelta(minutes=10), description="Healthy time that clears a node's clock.")
    drain_grace: Grace = Field(default=timedelta(minutes=10), description="Time that a Ready node gets to drain.")
    remind_every: Interval = Field(
        default=timedelta(hours=4), description="Time between reminders. At least `repeat_every`."
    )
    warn_after: Interval | None = Field(
        default=None, description="Failed time before a heads-up. Shorter than `alert_after`."
    )
    spare_working: Grace = Field(
        default=timedelta(hours=8),
        description="How long an overdue node is kept while it works. `0m` keeps none, even on reserved capacity.",
    )
    working_above: Percent = Field(
        default=40, description="The GPU power that counts as working, in percent even if CloudWatch gives fractions."
    )
    rules: Annotated[tuple[Rule, ...], OneOrMany] = Field(
        default=(), max_length=20, description="Up to 20 sets of other settings, for nodes chosen by label."
    )
    breaker: BreakerPolicy = Field(default=BreakerPolicy(), description="The limit on risky actions.")
    prices: dict[str, Price] = Field(
        default_factory=dict, description="Your own dollars an hour, like `{p5.48xlarge: 31.5}`."
    )

    @field_validator("cluster")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(CLUSTER_NAME, name):
            raise ValueError(
                "must be a cluster's name (not its ARN): up to 100 letters, digits, hyphens and underscores"
            )
        return name

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        matches = [rule.match for rule in self.rules]
        if twice := next((match for match in matches if matches.count(match) > 1), None):
            raise ValueError(f"two rules match {twice!r}, and only the first would apply")
        if DEFAULT_RULE in matches:
            raise ValueError(f"a rule cannot match {DEFAULT_RULE!r}: put the settings for all nodes at the top level")
        for name, rule in reversed([*self.by_rule.items()]):
            where = "" if name == DEFAULT_RULE else f", in the rule for {name!r}"
            alert_after = f"alert_after ({write_duration(rule.alert_after)}){where}"
            if rule.warn_after is not None and rule.warn_after >= rule.alert_after:
                raise ValueError(f"warn_after ({write_duration(rule.warn_after)}) must be shorter than {alert_after}")
            if rule.settle > rule.alert_after:
                raise ValueError(f"settle ({write_duration(rule.settle)}) must not be longer than {alert_after}")
        if "remind_every" in self.model_fields_set and self.remind_every < self.repeat_every:
            raise ValueError(
                f"remind_every ({write_duration(self.remind_every)}) must not be shorter than "
                f"repeat_every ({write_duration(self.repeat_every)})"
            )
        return self

    @property
    def by_rule(self) -> "Mapping[str, Policy]":
        """The settings under each rule, by its selector, and last those of `DEFAULT_RULE`. These have no rules."""
        return self._by_rule if self.rules else {DEFAULT_RULE: self}

    @cached_property
    def _by_rule(self) -> "Mapping[str, Policy]":
        overrides = {**{rule.match: rule.overrides for rule in self.rules}, DEFAULT_RULE: {}}
        return {name: self.model_copy(update={**keys, "rules": ()}) for name, keys in overrides.items()}

    @property
    def removes_nodes(self) -> bool:
        """The round may change the cluster and EC2."""
        return any(rule.remove for rule in self._acting)

    @property
    def drains_nodes(self) -> bool:
        """The round may cordon a Ready node before it removes it."""
        return any(finding.may_be_working for rule in self._acting for finding in rule.remove)

    @property
    def reboots_nodes(self) -> bool:
        return any(rule.action is Action.REBOOT and Finding.DOWN in rule.remove for rule in self._acting)

    @property
    def caps_its_pool(self) -> bool:
        """Of one rule, and in a dry run too."""
        return self.churn == "cap" and self.action is not Action.NOTIFY

    @property
    def caps_pools(self) -> bool:
        return any(rule.caps_its_pool for rule in self._acting)

    @property
    def _acting(self) -> "list[Policy]":
        return [rule for rule in self.by_rule.values() if rule.action is not Action.NOTIFY and not self.dry_run]

    @property
    def quarantines_nodes(self) -> bool:
        """The probe may cordon."""
        return self.quarantine and bool(self._acting)
