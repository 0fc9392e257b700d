"""The backstop's own clock. `lastTransitionTime` restarts at each flap and False/Unknown change; this does not."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

# Probes come each minute, a little early or late. Any longer than this and one was missed.
_GAP = timedelta(seconds=110)


@dataclass(frozen=True, slots=True)
class ScanTimes:
    """This look at the cluster, and the one before it."""

    now: datetime
    last: datetime | None  # None: this is the first ever

    @property
    def had_gap(self) -> bool:
        return self.last is not None and self.now - self.last > _GAP

    @property
    def previous(self) -> datetime:
        return min(self.last or self.now, self.now)


@dataclass(frozen=True, slots=True)
class Clock:
    """Failed time for one finding on one machine. It changes only when a spell starts or ends."""

    since: datetime  # when the present spell began, be it failed or well
    failing: bool = True
    banked: timedelta = timedelta()  # failed time from earlier spells
    noticed: bool = False  # a notice has said that it is not being removed
    warned: bool = False  # a notice has given its `warn_after` heads-up

    def unbroken(self, now: datetime) -> timedelta:
        return max(now - self.since, timedelta()) if self.failing else timedelta()

    def elapsed(self, now: datetime) -> timedelta:
        return self.banked + self.unbroken(now)

    def reaches(self, duration: timedelta) -> datetime:
        """When it shows `duration`, if the present failed spell lasts."""
        return self.since + duration - self.banked


def tick_failing(clock: Clock | None, reported: datetime | None, times: ScanTimes, recovery: timedelta) -> Clock:
    """The clock after a look that saw the fault. `reported` is when the cluster says that it began."""
    began = min(max(reported or times.now, times.previous), times.now)
    if clock is None:
        return Clock(since=began)
    if not clock.failing:
        if began - clock.since >= recovery:
            return Clock(since=began)
        return replace(clock, since=max(began, clock.since), failing=True)
    if times.had_gap and reported and began > max(times.previous, clock.since):
        # Something changed while we were blind, so the node may have been well until then.
        return replace(clock, since=began, banked=clock.elapsed(times.previous))
    return clock


def tick_well(clock: Clock, reported: datetime | None, times: ScanTimes, recovery: timedelta) -> Clock | None:
    """The clock after a look that did not see the fault; None once it has cleared."""
    if clock.failing and times.had_gap:
        recovered = min(max(reported or times.now, times.previous), times.now)
        clock = replace(clock, since=recovered, failing=False, banked=clock.elapsed(times.previous))
    elif clock.failing:
        clock = replace(clock, since=times.now, failing=False, banked=clock.elapsed(times.now))
    return None if times.now - clock.since >= recovery else clock
