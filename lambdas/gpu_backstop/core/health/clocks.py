"""The backstop's own clock. `lastTransitionTime` restarts at each flap and False/Unknown change; this does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum

# Probes come each minute, a little early or late. Any longer than this and one was missed.
_GAP = timedelta(seconds=110)


@dataclass(frozen=True, slots=True)
class ScanTimes:
    """This scan of the cluster, and the one before it."""

    now: datetime
    last: datetime | None  # None: this is the first ever

    @property
    def previous(self) -> datetime:
        return min(self.last or self.now, self.now)

    @property
    def had_gap(self) -> bool:
        return self.now - self.previous > _GAP

    def had_gap_over(self, length: timedelta) -> bool:
        return self.now - self.previous > max(length, _GAP)

    def between(self, reported: datetime | None) -> datetime | None:
        """`reported`, if a change could have happened then. Any other time is from a clock that is wrong."""
        return reported if reported and self.previous <= reported <= self.now else None


class Doubt(StrEnum):
    """Why a node may be sound although its clock has run out. It then goes only after a warning."""

    BLACKOUT = "blackout"
    GAP = "gap"  # in our sight of the cluster
    EXEMPTION = "exemption"  # one that had no end time
    RELAPSE = "relapse"  # it has recovered, and failed again
    POWER = "power"  # its GPUs' power could not be fetched


@dataclass(frozen=True, slots=True)
class Clock:
    """Failed time for one finding on one machine. It changes only when a spell starts or ends."""

    since: datetime  # when the present spell began, be it failed or well
    failing: bool = True
    banked: timedelta = timedelta()  # failed time from earlier spells
    noticed: bool = False  # a notice has said that it is not being removed
    began: datetime | None = None  # when the first spell began, if that is not the present one
    doubts: Mapping[Doubt, datetime] = field(default_factory=dict)  # a warning from before that time does not count

    @property
    def first_failed(self) -> datetime:
        return self.began or self.since

    @property
    def has_flapped(self) -> bool:
        """It has had more than one failed spell."""
        return bool(self.banked) if self.failing else self.banked < self.since - self.first_failed

    def unbroken(self, now: datetime) -> timedelta:
        return max(now - self.since, timedelta()) if self.failing else timedelta()

    def elapsed(self, now: datetime) -> timedelta:
        return self.banked + self.unbroken(now)

    def reaches(self, duration: timedelta) -> datetime:
        """When it shows `duration`, if the present failed spell lasts."""
        return self.since + duration - self.banked

    def without(self, doubt: Doubt) -> "Clock":
        return replace(self, doubts={other: since for other, since in self.doubts.items() if other is not doubt})


def after_gap(clock: Clock, times: ScanTimes, recovery: timedelta) -> Clock | None:
    """The clock of a node that cannot show that it stayed failed while we did not look. It may have been well."""
    if times.had_gap_over(recovery):
        return None
    return _stopped(clock, times.previous) if clock.failing else clock


def tick_failing(clock: Clock | None, reported: datetime | None, times: ScanTimes, recovery: timedelta) -> Clock:
    """The clock after a scan that saw the fault. `reported` is when the cluster says that it began."""
    began = times.between(reported) or times.now
    if clock is None or (not clock.failing and began - clock.since >= recovery):
        return Clock(since=began)
    return clock if clock.failing else replace(clock, since=max(began, clock.since), failing=True)


def tick_well(clock: Clock, times: ScanTimes, recovery: timedelta) -> Clock | None:
    """The clock after a scan that did not see the fault; None once it has cleared."""
    stopped = _stopped(clock, times.now) if clock.failing else clock
    return None if times.now - stopped.since >= recovery else stopped


def _stopped(clock: Clock, at: datetime) -> Clock:
    return replace(clock, since=at, failing=False, banked=clock.elapsed(at), began=clock.first_failed)
