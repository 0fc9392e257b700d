"""docs/faults.md says what the code does."""

import re

from gpu_backstop.core.health.xids import XIDS
from gpu_backstop_cli.triage.cuda_errors import CUDA_ERRORS
from gpu_backstop_cli.triage.hypotheses import OUTSIDE_LIMIT_GIB, Hypothesis, Scope
from gpu_backstop_cli.triage.records import TOLERANCE_GIB, Record
from tests.paths import ROOT
from tests.tools.cli.triage.triage_command import run

PAGE = (ROOT / "docs/faults.md").read_text()


def table(first_heading):
    rows = re.search(rf"^\| {first_heading} \|.*\n\|---.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)[1]
    return [[cell.strip(" `") for cell in row.strip("|").split("|")] for row in rows.splitlines()]


def codes(cell):
    for span in cell.split(", "):
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1)


def test_the_xid_table_is_the_catalogue():
    listed = [(code, repair) for repair, cell in table("Smallest repair") for code in codes(cell)]
    assert sorted(listed) == sorted((code, xid.repair) for code, xid in XIDS.items())


def test_the_cuda_table_lists_the_errors_that_poison_a_process():
    poisonous = [[str(error.number), error.name] for error in CUDA_ERRORS.values() if error.poisons_process]
    assert table("Number") == poisonous


def test_fields_hypotheses_and_scopes_are_listed_in_order():
    assert [row[0] for row in table("Field")] == list(Record.model_fields)
    assert [row[0] for row in table("Hypothesis")] == list(Hypothesis)
    assert [row[0] for row in table("Scope")] == list(Scope)


def test_the_thresholds_are_the_codes():
    assert f"{OUTSIDE_LIMIT_GIB:g} GiB or more" in PAGE
    assert f"{TOLERANCE_GIB:f} GiB" in PAGE


def test_the_example_prints_what_the_page_shows(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    path, shown = re.search(r"\$ gpu-backstop triage (\S+)\n(.*?)```", PAGE, re.DOTALL).groups()
    assert run(ROOT / path).stdout == shown
