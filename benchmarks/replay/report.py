"""The result as Markdown. docs/replay.md holds the tables that come before "Other measures"."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from benchmarks.replay.assumed import MENDED_AFTER
from benchmarks.replay.contest import SHARES, Outcome
from benchmarks.replay.designs import Entrant
from benchmarks.replay.episodes import OF_WORKING_NODES, Kind
from benchmarks.replay.play import Score
from benchmarks.replay.targets import BACKSTOPS, Scores, page_targets
from benchmarks.replay.trace import HOUR, Fault, Symptom
from benchmarks.results import Result

_Say = Callable[[Score], str]
_BILLED, _DESTROYED = "Failed node-hours billed", "Working nodes destroyed"


def say_hours(minutes: int) -> str:
    return f"{minutes / HOUR:,.0f}" if minutes >= 10 * HOUR or not minutes else f"{minutes / HOUR:.1f}"


def report(faults: Sequence[Fault], outcome: Outcome, results: Mapping[Kind, Result]) -> str:
    symptoms, scores = Counter(fault.symptom for fault in faults), outcome.scores
    of_failed = {kind: one for kind, one in scores.items() if kind not in OF_WORKING_NODES}
    of_working = {kind: one for kind, one in scores.items() if kind in OF_WORKING_NODES}
    paragraphs = [
        f"Modelled. Of the trace's {len(faults):,} faults, {symptoms[Symptom.SILENT]:,} are taken as silent nodes and "
        f"{symptoms[Symptom.BROKEN_GPU]:,} as broken GPUs (model-labelled).",
        _by_kind(of_failed, _BILLED, _billed),
        _by_kind(of_working, _DESTROYED, _destroyed),
        "### What the results depend on",
        *_sweeps(outcome),
        "### Other measures",
        _table(["Kind", "Target, over the count alarm"], ([kind, _target(one)] for kind, one in results.items())),
        _pages(scores),
        _checkpoints(outcome),
        _by_kind(of_working, _BILLED, _billed),
        _by_kind(of_failed, _DESTROYED, _destroyed),
        _by_kind(scores, "Mails that ask for action (all mails)", _mails),
        _by_kind(scores, "Node-hours with no usable node", lambda score: say_hours(score.lacking_minutes)),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _sweeps(outcome: Outcome) -> list[str]:
    rebooted = outcome.by_reboot_cure.values()
    return [
        _table(
            ["Defaults, by the share of nodes that", *(f"{share:.0%}" for share in SHARES)],
            [
                ["Have the power metric: destroyed in partitions", *map(_destroyed, outcome.by_power_metric.values())],
                ["Draw power though failed: hours in storms", *map(_billed, outcome.by_busy_when_silent.values())],
                ["`action: reboot` cures: hours in storms", *map(_billed, rebooted)],
                ["`action: reboot` cures: instances replaced", *(f"{score.removed:,}" for score in rebooted)],
            ],
        ),
        _table(
            ["Hours, recommended over the count alarm, if mended after", *(f"{at // HOUR} h" for at in MENDED_AFTER)],
            ([kind, *(f"{one:.2f}" for one in ratios.values())] for kind, ratios in outcome.by_time_to_mend.items()),
        ),
    ]


def _checkpoints(outcome: Outcome) -> str:
    return _table(
        ["Defaults, by the length of a checkpoint", *(f"{minutes} min" for minutes in outcome.by_checkpoint)],
        [["Partitions: working nodes destroyed", *map(_destroyed, outcome.by_checkpoint.values())]],
    )


def _pages(scores: Scores) -> str:
    """A kind that never pages has no row."""
    results = page_targets(scores)
    rows = (
        [kind, *(f"{of_kind[entrant].pages:,}" for entrant in BACKSTOPS), _target(results[kind])]
        for kind, of_kind in scores.items()
        if any(of_kind[entrant].pages for entrant in BACKSTOPS)
    )
    return _table(["Pages", *BACKSTOPS, "Target"], rows)


def _target(result: Result) -> str:
    return f"{result.verdict}: {result.measure} {result.measured}, {result.target}"


def _by_kind(scores: Scores, measure: str, say: _Say) -> str:
    """A kind in which every design scores 0 has no row."""
    rows = ([kind, *map(say, of_kind.values())] for kind, of_kind in scores.items())
    shown = [row for row in rows if set(row[1:]) != {"0"}]
    return _table([measure, *Entrant], shown) if shown else ""


def _billed(score: Score) -> str:
    return say_hours(score.billed_minutes)


def _destroyed(score: Score) -> str:
    return f"{score.destroyed:,}"


def _mails(score: Score) -> str:
    return f"{score.calls_for_action:,}" + (f" ({score.mails:,})" if score.mails != score.calls_for_action else "")


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
