"""Bytes on disk to text, whichever editor or shell wrote them."""

import math
import sys
from pathlib import Path

from charset_normalizer import from_bytes

MEGABYTE = 1024 * 1024
STANDARD_INPUT = "-"

# With one character to judge and no limit on how odd it looks, the library goes by the byte-order mark, then takes
# UTF-8 if that is valid, and then what Notepad calls ANSI. Left to guess, it misreads short files.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


class BadInput(ValueError):
    """Something the user gave cannot be used. Each line of the message names one cause."""


def name_of(path: str | Path) -> str:
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


def read_text(path: str | Path, *, limit: int = MEGABYTE) -> str:
    """The text of a file, or of standard input for `-`, with Unix line ends. More than `limit` bytes is refused."""
    try:
        if str(path) == STANDARD_INPUT:
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{name_of(path)}: {error.strerror}") from None
    if len(data) > limit:
        raise BadInput(f"{name_of(path)}: larger than the limit of {limit / MEGABYTE:g} MB")
    match = from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise BadInput(f"{name_of(path)}: not a text file, or not in a known encoding; save it as UTF-8")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
