"""Durations as people type them (`45m`, `45 min`, `1h30m`) and as they like to read them."""

import re
from datetime import timedelta

LONGEST = timedelta(days=3650)

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,6})?)\s*([a-z]+)\s*")
_MAX_LENGTH = 64


def parse_duration(text: str) -> timedelta:
    """Read a duration. A bare number is refused: 45 could as well be seconds as minutes."""
    cleaned = text.strip().lower()
    parts = _PART.findall(cleaned) if len(cleaned) <= _MAX_LENGTH else []
    if not parts or _PART.sub("", cleaned) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text[:_MAX_LENGTH]!r} is not a duration; write a number and a unit, like 45m, 2h or 1h30m")
    seconds = round(sum(float(amount) * _SECONDS[unit] for amount, unit in parts))
    if seconds > LONGEST.total_seconds():
        raise ValueError(f"{text!r} is too long; the limit is {LONGEST.days} days")
    return timedelta(seconds=seconds)


def write_duration(duration: timedelta) -> str:
    """The exact, short form that `parse_duration` reads back: `1h30m`."""
    rest, text = round(duration.total_seconds()), ""
    for unit in "dhms":
        amount, rest = divmod(rest, _SECONDS[unit])
        text += f"{amount}{unit}" if amount else ""
    return text or "0m"


def format_duration(duration: timedelta) -> str:
    """The rounded-down form for prose: `45 min`, `2 h 5 min`, `3 days`."""
    minutes = max(0, duration // timedelta(minutes=1))
    if minutes < 120:
        return f"{minutes} min"
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"
