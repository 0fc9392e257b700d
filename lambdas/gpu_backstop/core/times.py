"""Points in time, read and written."""

import re
from datetime import UTC, datetime

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)", re.ASCII)


def parse_time(text: str) -> datetime | None:
    """An RFC 3339 time, in UTC. None for anything else: without a zone, a time could be hours off."""
    cleaned = text.strip().upper()
    if not _RFC_3339.fullmatch(cleaned):
        return None
    try:
        return datetime.fromisoformat(cleaned).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def write_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def format_time(time: datetime, now: datetime) -> str:
    """`02:14`, with the date if that is not today."""
    time = time.astimezone(UTC)
    return f"{time:%H:%M}" if time.date() == now.astimezone(UTC).date() else f"{time:%Y-%m-%d %H:%M}"
