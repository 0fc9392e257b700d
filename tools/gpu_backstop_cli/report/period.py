"""The stretch of time that a report covers, from its flags."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gpu_backstop.core.times import parse_time
from gpu_backstop_config.text import BadInput


@dataclass(frozen=True)
class Period:
    since: datetime
    until: datetime  # not included


ALL_TIME = Period(datetime(2000, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC))


def choose_period(month: str | None, since: str | None, until: str | None, now: datetime) -> Period:
    if since is None and until is None:
        return _month(f"{now:%Y-%m}" if month is None else month)
    if month is not None:
        raise BadInput("Give either --month, or --since and --until.")
    period = Period(
        ALL_TIME.since if since is None else _time("--since", since, timedelta()),
        now if until is None else _time("--until", until, timedelta(days=1)),
    )
    if period.until <= period.since:
        raise BadInput(f"--since must be before {'now' if until is None else '--until'}.")
    return period


def _month(text: str) -> Period:
    if not (re.fullmatch(r"2\d{3}-\d\d", text, re.ASCII) and (first := parse_time(f"{text}-01T00:00:00Z"))):
        raise BadInput(f"--month: {text[:100]!a} is not a month, like 2026-12")
    return Period(first, (first + timedelta(days=31)).replace(day=1))


def _time(flag: str, text: str, after_a_day: timedelta) -> datetime:
    """A day stands for its start in --since and its end in --until, so both days are in the report."""
    day, time = parse_time(f"{text.strip()}T00:00:00Z"), parse_time(text)
    if (found := day or time) is None or not ALL_TIME.since <= found < ALL_TIME.until:
        raise BadInput(
            f"{flag}: {text[:100]!a} is neither a day, like 2026-12-09, nor a time, like 2026-12-09T02:14:00Z"
        )
    return found + after_a_day if day else found
