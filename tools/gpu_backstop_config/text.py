"""Bytes on disk to text, whichever editor or shell wrote them."""

import codecs
import sys
from pathlib import Path

MEGABYTE = 1024 * 1024
STANDARD_INPUT = "-"

# UTF-32 first: its little-endian mark starts like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
    try:
        text = _decode(data)
    except UnicodeError:
        raise BadInput(f"{name_of(path)}: not a text file") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data.startswith(b"\0") else "utf-16-le")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252")  # what Notepad calls ANSI
