"""`doctor --all`: a line for each cluster. It prints no repairs, as kubectl would apply them all to one cluster."""

from dataclasses import dataclass

from gpu_backstop.core.wording import join_first
from gpu_backstop_cli.checks import Grade, Result, exit_code
from gpu_backstop_cli.connect.deployment import Place
from gpu_backstop_cli.doctor.examination import examination_json, examine, subject_at
from gpu_backstop_cli.exits import UNABLE
from gpu_backstop_cli.options import Target
from gpu_backstop_cli.output import columns, say, say_json
from gpu_backstop_cli.survey import WHERE_COLUMNS, Visit, visit_all, worst_exit_code

_HEADING = (*map(str.upper, WHERE_COLUMNS), "RESULT", "NOTE")
_WORST_FIRST = (Grade.FAIL, Grade.UNKNOWN, Grade.WARN)


@dataclass(frozen=True)
class Examined:
    results: list[Result]
    as_json: dict[str, object]


def show_all(target: Target, *, as_json: bool) -> int:
    """Returns the exit code."""
    visits = visit_all(target, _look)
    code = worst_exit_code(map(_exit_code, visits))
    if as_json:
        say_json({"ok": not code, "clusters": [*map(_json, visits)]})
        return code
    say(*columns([_HEADING, *([*one.cells, _grade(one).upper(), _note(one)] for one in visits)]))
    if unwell := [one for one in visits if one.answer and _grade(one) is not Grade.PASS]:
        say("", "For the details and repairs:", *(f"  gpu-backstop doctor {one.target.flags}" for one in unwell))
    return code


def _look(place: Place) -> tuple[Examined, str | None]:
    subject = subject_at(place)
    results = examine(subject)
    return Examined(results, examination_json(subject, results)), None if subject.found else "No backstop is deployed."


def _results(visit: Visit[Examined]) -> list[Result]:
    return visit.answer.results if visit.answer else []


def _exit_code(visit: Visit[Examined]) -> int:
    return exit_code(_results(visit)) or (UNABLE if visit.error else 0)


def _grade(visit: Visit[Examined]) -> Grade:
    grades = {result.status for result in _results(visit)} | ({Grade.UNKNOWN} if visit.error else set())
    return next((grade for grade in _WORST_FIRST if grade in grades), Grade.PASS)


def _note(visit: Visit[Examined]) -> str:
    """One cause usually keeps several checks from being made, so the first one's is given."""
    by_grade = {grade: [one for one in _results(visit) if one.status is grade] for grade in _WORST_FIRST}
    named = (
        f"{grade.title()}: {join_first([one.name for one in results])}."
        for grade, results in by_grade.items()
        if results
    )
    causes = (one.detail for one in by_grade[Grade.UNKNOWN][:1])
    return " ".join(filter(None, (visit.error, *named, *causes))) or "-"


def _json(visit: Visit[Examined]) -> dict[str, object]:
    examined = visit.answer.as_json if visit.answer else {"deployed": None, "checks": []}
    return {**visit.as_json(), **examined, "ok": not _exit_code(visit)}
