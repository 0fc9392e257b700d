"""The results of `doctor` and `test`, and how they are reported."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from gpu_backstop_cli.exits import PROBLEM, UNABLE
from gpu_backstop_cli.output import say, say_marked


class Grade(StrEnum):
    PASS = "pass"
    WARN = "warn"  # the backstop works, and something deserves a look
    FAIL = "fail"
    UNKNOWN = "unknown"  # the check could not be made
    SKIP = "skip"  # it does not apply


_STYLES = {Grade.PASS: "green", Grade.WARN: "yellow", Grade.FAIL: "bold red", Grade.UNKNOWN: "bold yellow"}


@dataclass(frozen=True)
class Result:
    name: str
    status: Grade
    detail: str = ""
    fix: Sequence[str] = ()


def exit_code(results: Sequence[Result]) -> int:
    grades = {result.status for result in results}
    return PROBLEM if Grade.FAIL in grades else UNABLE if Grade.UNKNOWN in grades else 0


def show(results: Sequence[Result]) -> None:
    for result in results:
        line = f"{result.name}: {result.detail}" if result.detail else result.name
        say_marked(result.status.upper(), _STYLES.get(result.status, "dim"), line, *(f"  {fix}" for fix in result.fix))
    counts = Counter(result.status for result in results)
    say("", ", ".join(f"{counts[grade]} {grade}" for grade in Grade if counts[grade]) + ".")
