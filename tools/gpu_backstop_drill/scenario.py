"""A scenario file: the fleet, what happens to it, and what should come of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gpu_backstop.core.policy import Count, OneOrMany
from gpu_backstop.resource_names import Destination
from gpu_backstop.settings import Settings
from gpu_backstop_config.documents import Document, load_document, read_document
from gpu_backstop_config.text import BadInput
from gpu_backstop_drill.site import ACCOUNT, PARTITION, REGION

DAY = 24 * 60
MAX_MINUTES = 7 * DAY
MAX_NODES = 5000
FILLED_IN = {"cluster": "prod", "emails": ["oncall@example.com"]}


def _status(value: object) -> object:
    """Unquoted, YAML reads False as a boolean."""
    return str(value).capitalize() if isinstance(value, bool | str) else value


def _shaped(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {what}")
        return text

    return AfterValidator(check)


def _wait(value: object) -> object:
    if value == "never":
        return None
    if not str(value).isdecimal():
        raise ValueError("must be a number of minutes, or never")
    return value


Minute = Annotated[Count, Field(ge=-DAY, le=MAX_MINUTES)]
AnyMinute = Annotated[Count, Field(ge=-365 * DAY, le=365 * DAY)]
Status = Annotated[Literal["True", "False", "Unknown"], BeforeValidator(_status)]
Zone = Annotated[str, _shaped(f"{REGION}[a-f]", f"a zone from {REGION}a to {REGION}f")]
FileName = Annotated[str, _shaped(r"\w[\w.-]{0,99}", "a file's name, with no folder")]
Span = Annotated[str, _shaped(r"any|-?\d+(--?\d+)?", "a minute, a span like 45-48, or any")]
MailKind = Literal["incident", "clear", "notice", "watchdog"]
KarpenterMode = Literal["legacy", "no-capacity", "repair-off", "down"]
CheckStatus = Literal["impaired", "ok"]
# A fraction or a percentage, published as it is. Read as text, `true` is no number.
Power = Annotated[float, Field(ge=0, le=100), BeforeValidator(str)]
InstanceChange = Literal[
    "protected",
    "unprotected",
    "stopped",
    "started",
    "terminated",
    "survives-deletion",
    "hangs",
    "standby",
    "in-service",
]
Replacement = Literal["none", "healthy", "failing", "unjoined"]
Limit = Annotated[Count, Field(ge=0)]  # a NodePool's CPUs, or a static one's nodes
Marks = dict[str, str | None]  # null takes one away


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)


class Pool(Part):
    name: Annotated[str, _shaped(r"[a-z0-9]([a-z0-9.-]{0,48}[a-z0-9])?", "a name in lower case, like gpu")]
    nodes: Count = Field(ge=0, le=MAX_NODES)
    instance_type: Annotated[str, _shaped(r"(ml\.)?[a-z0-9-]+\.[a-z0-9-]+", "like p5.48xlarge")] = "p5.48xlarge"
    kind: Literal["karpenter", "auto-mode", "managed-group", "plain", "hyperpod"] = "karpenter"
    reserved: bool = False
    spot: bool = False
    zone: Zone = f"{REGION}a"
    replace: Replacement = "none"
    static: bool = False
    limit: Limit | None = None
    pods_move: bool = False

    @model_validator(mode="before")
    @classmethod
    def _give_pods_somewhere_to_go(cls, given: object) -> object:
        return {"replace": "healthy", **given} if isinstance(given, dict) and given.get("pods_move") is True else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.reserved and self.spot:
            raise ValueError("a pool cannot be both reserved and spot")
        if (self.static or self.limit is not None) and not self.has_claims:
            raise ValueError(f"static and limit are a NodePool's, and a pool of kind {self.kind} has none")
        if self.pods_move and (self.static or not self.has_claims):
            raise ValueError("pods_move needs a NodePool that is not static: no other adds nodes for pods")
        return self

    @property
    def has_claims(self) -> bool:
        return self.kind in ("karpenter", "auto-mode")


class Condition(Part):
    type: str = Field(min_length=1)
    status: Status
    reason: str | None = None
    message: str | None = None
    since: AnyMinute | None = None


class Flap(Part):
    down: Count = Field(ge=1)
    up: Count = Field(ge=1)
    until: AnyMinute


class Gpus(Part):
    capacity: Count = Field(ge=0)
    allocatable: Count = Field(ge=0)


class Launch(Part):
    pool: str
    count: Count = Field(default=1, ge=1, le=MAX_NODES)
    ready_after: Annotated[AnyMinute | None, BeforeValidator(_wait)] = 0
    joins: bool = True


class PoolChange(Part):
    name: str
    replace: Replacement | None = None
    limit: Limit | None = None  # null takes it away
    launch: Literal["suspended", "resumed"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.replace or self.launch or "limit" in self.model_fields_set):
            raise ValueError("give replace, limit or launch")
        return self


class StatusCheck(Part):
    system: CheckStatus | None = None
    instance: CheckStatus | None = None
    performance: CheckStatus | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.system or self.instance or self.performance):
            raise ValueError("give system, instance or performance, as impaired or ok")
        return self


class ZonalShift(Part):
    zone: Zone
    active: bool


class Event(Part):
    """What happens at one minute. With several effects, they apply in the order of these fields."""

    at: Minute
    nodes: Annotated[tuple[str, ...], OneOrMany] = ()

    karpenter: KarpenterMode | None = None
    admission_policy: bool | None = None
    launch: Launch | None = None
    pool: PoolChange | None = None
    waiting_pods: Annotated[Count, Field(ge=0, le=MAX_NODES)] | None = None
    zonal_shift: ZonalShift | None = None

    node_object: Literal["deleted", "registered"] | None = None
    condition: Condition | None = None
    flap: Flap | None = None
    claim_condition: Condition | None = None
    annotate: Marks | None = None
    label: Marks | None = None
    cordon: bool | None = None
    hold_until: AnyMinute | None = None
    tag: Marks | None = None
    gpus: Gpus | None = None
    device_plugin: Literal["dies", "recovers"] | None = None
    resource_slice: bool | None = None
    pods: Literal["protected", "finished"] | None = None
    console: str | None = None
    gpu_power: Power | None = None
    status_check: StatusCheck | None = None
    on_reboot: Literal["recovers"] | None = None
    instance: InstanceChange | None = None

    api: Literal["unreachable", "forbidden", "up"] | None = None
    ec2: Literal["down", "forgetful", "up"] | None = None
    s3: Literal["down", "up"] | None = None
    cloud_controller: Literal["down", "up"] | None = None
    stack: (
        Literal[
            "probe-crashes",
            "probe-works",
            "round-crashes",
            "round-times-out",
            "round-works",
            "abort-execution",
            "repeat-alarm-event",
        ]
        | None
    ) = None
    run: tuple[str, ...] | None = Field(default=None, min_length=1)

    @property
    def effects(self) -> list[str]:
        """The keys that do something. For `gpus` and `gpu_power`, null does too."""
        given = self.model_fields_set - {"at", "nodes"}
        acting = {key for key in given if key in ("gpus", "gpu_power") or getattr(self, key) is not None}
        return [key for key in Event.model_fields if key in acting]

    @model_validator(mode="after")
    def _check(self) -> Self:
        on_nodes = [key for key in self.effects if key in NODE_EFFECTS]
        if not self.effects:
            raise ValueError("this event does nothing: give it a key such as condition")
        if on_nodes and not self.nodes:
            raise ValueError(f"{on_nodes[0]} needs nodes")
        if self.nodes and not on_nodes:
            raise ValueError(f"{self.effects[0]} takes no nodes")
        return self


NODE_EFFECTS = frozenset(
    {"node_object", "condition", "flap", "claim_condition", "annotate", "label", "hold_until"}
    | {"tag", "gpus", "pods", "console", "instance", "cordon", "gpu_power", "status_check", "on_reboot"}
    | {"device_plugin", "resource_slice"}
)


class Fate(Part):
    by: Literal["backstop", "karpenter"] | None = None
    removed: Span | None = None
    stopped: Span | None = None
    cordoned: Span | None = None
    rebooted: Span | None = None


class Expectation(Part):
    mails: Annotated[
        tuple[
            Annotated[str, _shaped(r"(incident|clear|notice|watchdog) +-?\d+(--?\d+)?", "like: incident 45-48")], ...
        ],
        OneOrMany,
    ]
    ignore: Annotated[tuple[MailKind, ...], OneOrMany] = ()
    nodes: dict[str, Annotated[Fate | None, BeforeValidator(lambda fate: None if fate == "any" else fate or {})]] = {}
    removed: Count | None = None
    opened_by: Literal["alarm", "probe"] | None = None
    mentions: Annotated[tuple[str, ...], OneOrMany] = ()
    receipts: Annotated[tuple[str, ...], OneOrMany] | None = None


class Plot(Part):
    title: str | None = None
    minutes: Count = Field(ge=0, le=MAX_MINUTES)
    deployed: Minute = -5
    settings: dict[str, Any] | None = None
    karpenter: KarpenterMode = "legacy"
    admission_policy: bool = True  # False: the manifest is applied without it
    pools: Annotated[tuple[Pool, ...], OneOrMany]
    events: Annotated[tuple[Event, ...], OneOrMany] = ()
    files: dict[FileName, str] = {}
    expect: Expectation | None = None


class _FilledIn(Settings):
    """Settings as a scenario holds them. The account and region are always the drill's, and it pages nobody."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: dict[str, Any]) -> dict[str, Any]:
        settings: dict[str, Any] = {**FILLED_IN, **given}
        for key in ("account", "region", *Destination):
            settings.pop(key, None)
        for key in ("topic_arn", "kms_key_arn"):
            if isinstance(arn := settings.get(key), str):
                settings[key] = re.sub(
                    r"^arn:[\w-]+:(\w+):[\w-]+:\d+:", rf"arn:{PARTITION}:\1:{REGION}:{ACCOUNT}:", arn
                )
        return settings


@dataclass(frozen=True)
class Scenario:
    plot: Plot
    settings: Settings
    document: Document  # to name the line of a fault that shows only in play


def drill_settings(given: dict[str, Any]) -> Settings:
    """Settings that are known to be valid, moved into the drill's account."""
    return _plain(_FilledIn.model_validate(given))


def _plain(filled: _FilledIn) -> Settings:
    return Settings.model_validate(filled.model_dump(exclude_unset=True))


def read_scenario(path: str | Path) -> Scenario:
    return _validate(read_document(path))


def parse_scenario(text: str, name: str = "scenario") -> Scenario:
    return _validate(load_document(text, name))


def _validate(document: Document) -> Scenario:
    plot = document.validate(Plot)
    filled = document.validate(_FilledIn, at=("settings",)) if plot.settings else _FilledIn.model_validate({})
    if faults := [document.fault(path, problem) for path, problem in _contradictions(plot)]:
        raise BadInput("\n".join(faults[:20]))
    return Scenario(plot, _plain(filled), document)


def _contradictions(plot: Plot) -> Iterator[tuple[tuple[str | int, ...], str]]:
    pools: dict[str, Pool] = {}
    for index, pool in enumerate(plot.pools):
        if pools.setdefault(pool.name, pool) is not pool:
            yield ("pools", index, "name"), f"there is already a pool named {pool.name}"
    for name in sorted(plot.files.keys() & {"backstop.yaml", "kubeconfig"}):
        yield ("files", name), "the drill writes this file itself, for its own stack and cluster"
    yield from _impossible_events(plot, pools)


def _impossible_events(plot: Plot, pools: dict[str, Pool]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    sizes = {name: pool.nodes for name, pool in pools.items()}
    for index, event in sorted(enumerate(plot.events), key=lambda entry: entry[1].at):
        if event.launch and event.launch.pool not in pools:
            yield ("events", index, "launch", "pool"), f"no pool is named {event.launch.pool}"
        elif event.launch:
            sizes[event.launch.pool] += event.launch.count
        if event.pool and (problem := _pool_problem(event.pool, pools)):
            yield ("events", index, "pool"), problem
        elif event.pool and event.pool.replace:
            pools[event.pool.name] = pools[event.pool.name].model_copy(
                update={"replace": "healthy"}
            )  # it may have more
        for name in event.nodes:
            if problem := _node_problem(name, event, pools, sizes):
                yield ("events", index, "nodes"), problem
        if event.run and (problem := _command_problem(event.run)):
            yield ("events", index, "run"), problem
    if sum(sizes.values()) > MAX_NODES:
        yield ("pools",), f"a drill takes at most {MAX_NODES} nodes"


def _pool_problem(change: PoolChange, pools: dict[str, Pool]) -> str | None:
    if (pool := pools.get(change.name)) is None:
        return f"no pool is named {change.name}"
    if "limit" in change.model_fields_set and not pool.has_claims:
        return f"{pool.name} has no NodePool: it is of kind {pool.kind}"
    if change.launch and pool.kind != "managed-group":
        return f"{pool.name} has no Auto Scaling group: it is of kind {pool.kind}"
    return None


def _node_problem(name: str, event: Event, pools: dict[str, Pool], sizes: dict[str, int]) -> str | None:
    match = re.fullmatch(r"(.+)-([1-9][0-9]{0,5})", name)
    if not match or match[1] not in pools:
        return f"no node is named {name}: a name is its pool's and a number, and the pools are {', '.join(pools)}"
    pool = pools[match[1]]
    if int(match[2]) > sizes[pool.name] and pool.replace == "none":
        return f"there is no {name} at minute {event.at}: its pool has had {sizes[pool.name]} nodes"
    if event.claim_condition and not pool.has_claims:
        return f"{name} has no NodeClaim: its pool is of kind {pool.kind}"
    if event.instance in ("standby", "in-service") and pool.kind != "managed-group":
        return f"{name} is in no Auto Scaling group: its pool is of kind {pool.kind}"
    return None


def _command_problem(words: tuple[str, ...]) -> str | None:
    if words[0] == "drill":
        return "a drill cannot run a drill"
    if words[0] == "export":
        return "export would lead out of the drill, since it downloads the functions' dependencies"
    for word in words:
        if (flag := word.partition("=")[0]) in ("--profile", "--kubeconfig"):
            return f"{flag} would lead out of the drill; commands get the drill's own account and cluster"
    return None
