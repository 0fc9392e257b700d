"""Failures that open no incident still reach a person, in one digest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu_backstop.core.health.mass_failures import Blackout, Churn, churns
from gpu_backstop.core.health.records import MachineRecord
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.removal.brakes import Breaker
from gpu_backstop.core.removal.eligibility import SpareReason, is_removable, spare_reasons

BLACKOUT_AFTER = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class NoticeHistory:
    """What people have heard. Which nodes they have heard of is on each node's clock."""

    installed: bool = False
    last_digest: datetime | None = None
    blackout_since: datetime | None = None
    topics: frozenset[str] = frozenset()  # the blackout, churn and breaker trip that were mailed, while they last


@dataclass(frozen=True, slots=True)
class Digest:
    spared: tuple[MachineRecord, ...] = ()  # failed for `alert_after`, and not removable
    found_at_install: tuple[MachineRecord, ...] = ()
    heads_up: tuple[MachineRecord, ...] = ()
    blackouts: tuple[Blackout, ...] = ()
    churns: tuple[Churn, ...] = ()
    breaker: Breaker | None = None  # if it is tripped

    @property
    def topics(self) -> frozenset[str]:
        topics = {f"churn {churn.pool}" for churn in self.churns}
        if self.blackouts:
            topics.add("blackout")
        if self.breaker:
            topics.add(f"breaker {self.breaker.trip}")
        return frozenset(topics)


def review(
    records: Mapping[str, MachineRecord],
    blackouts: tuple[Blackout, ...],
    breaker: Breaker,
    told: NoticeHistory,
    policy: Policy,
    now: datetime,
) -> tuple[Digest | None, NoticeHistory]:
    """The digest that is due, if any, and what to remember whether or not it can be sent."""
    blackout_since = (told.blackout_since or now) if blackouts else None
    failed = [record for record in records.values() if record.fault]
    digest = Digest(
        spared=tuple(r for r in failed if r.failed_for(now) >= policy.alert_after and not is_removable(r, policy, now)),
        found_at_install=tuple(
            r for r in failed if not told.installed and SpareReason.BOOTING not in spare_reasons(r, policy, now)
        ),
        heads_up=tuple(r for r in failed if _deserves_heads_up(r, policy, now)),
        blackouts=blackouts if blackout_since and now - blackout_since >= BLACKOUT_AFTER else (),
        churns=tuple(churns(records.values())),
        breaker=breaker if breaker.tripped_at and policy.breaker.enabled else None,
    )
    told = replace(
        told,
        installed=not digest.found_at_install,
        blackout_since=blackout_since,
        topics=told.topics & digest.topics,
    )
    return digest if _is_due(digest, told, policy, now) else None, told


def _deserves_heads_up(record: MachineRecord, policy: Policy, now: datetime) -> bool:
    return (
        policy.warn_after is not None
        and policy.warn_after <= record.failed_for(now) < policy.alert_after
        and is_removable(record, policy, now)
    )


def _is_due(digest: Digest, told: NoticeHistory, policy: Policy, now: datetime) -> bool:
    new_topics = digest.topics - told.topics
    new_trip = any(topic.startswith("breaker") for topic in new_topics)
    if digest.found_at_install or (new_trip and digest.breaker and not digest.breaker.mailed):
        return True
    news = (
        len(new_topics) > new_trip
        or any(record.clock and not record.clock.noticed for record in digest.spared)
        or any(record.clock and not record.clock.warned for record in digest.heads_up)
    )
    if told.last_digest is None:
        return news or bool(digest.spared)  # a probe may have died between marking the nodes and noting its digest
    quiet_for = now - told.last_digest
    standing = bool(digest.spared or told.topics)
    return quiet_for >= policy.repeat_every and (news or (standing and quiet_for >= policy.remind_every))


def after_sending(
    digest: Digest, records: Mapping[str, MachineRecord], told: NoticeHistory, now: datetime
) -> tuple[dict[str, MachineRecord], NoticeHistory]:
    marked = dict(records)
    for listed, mark in ((digest.spared, {"noticed": True}), (digest.heads_up, {"warned": True})):
        for record in listed:
            if record.finding and record.clock:
                clocks = {**record.clocks, record.finding: replace(record.clock, **mark)}  # type: ignore[arg-type]
                marked[record.key] = replace(record, clocks=clocks)
    return marked, replace(told, installed=True, last_digest=now, topics=digest.topics)
