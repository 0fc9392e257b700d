"""Points in time, read and written."""

import re
from datetime import UTC, datetime

_ZONED = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d(?::?\d\d)?)", re.ASCII)


def parse_time(text: str) -> datetime | None:
    """An RFC 3339 time, or one that ends `+0200` or `+02`, in UTC. None without a zone: it could be hours off."""
    cleaned = text.strip().upper()
    if not _ZONED.fullmatch(cleaned):
        return None
    try:
        return datetime.fromisoformat(cleaned).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def write_time(time: datetime) -> str:
    """`2026-12-09T02:14:00Z`."""
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def format_time(time: datetime, now: datetime) -> str:
    """`02:14`, with the date if that is not today."""
    time = time.astimezone(UTC)
    return f"{time:%H:%M}" if time.date() == now.astimezone(UTC).date() else f"{time:%Y-%m-%d %H:%M}"
