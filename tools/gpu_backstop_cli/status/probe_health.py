"""Whether the probe runs and can see, by what it left in the ledger."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpu_backstop.core.alerts.outages import Cause
from gpu_backstop.core.durations import say_duration
from gpu_backstop.core.ledger_state import Watch
from gpu_backstop.core.mail.watchdog import fix_for
from gpu_backstop_cli.output import utc

_DEAD_AFTER = timedelta(minutes=5)  # as the heartbeat's alarm has it


@dataclass(frozen=True)
class Ailment:
    what: str
    fix: str
    cause: Cause | None = None


def ailments(watch: Watch, now: datetime) -> list[Ailment]:
    if watch.last_run is None:
        return [
            Ailment("The probe has never finished a run.", "After a deploy, give it two minutes; then read its log.")
        ]
    if now - watch.last_run >= _DEAD_AFTER:
        what = f"The probe last ran at {utc(watch.last_run, now)}, {say_duration(now - watch.last_run)} ago."
        return [Ailment(what, "Read its log, and check that its schedule is enabled.")]
    return [
        Ailment(
            f"The probe has not been able to read {system} since {utc(outage.since or now, now)}: {blindness.detail}",
            fix_for(blindness.cause),
            blindness.cause,
        )
        for system, outage in (("the cluster", watch.cluster), ("EC2", watch.ec2))
        if (blindness := outage.blindness)
    ]
