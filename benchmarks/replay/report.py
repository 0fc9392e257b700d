"""The result as Markdown, as it stands in docs/replay.md."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product

from benchmarks.replay.contest import DEALS, POOL_SIZES, SHORT_FAULT, Entry, Guard, Luck, Score
from benchmarks.replay.trace import DAY, SERVERS, Fault


def say_hours(minutes: int) -> str:
    return f"{minutes / 60:,.0f}"


def say_length(minutes: int) -> str:
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes / 60:.0f} h" if minutes < 2 * DAY else f"{minutes / DAY:.0f} d"


_COLUMNS: dict[str, Callable[[Score], str]] = {
    "Failed node-hours billed": lambda score: say_hours(score.billed_minutes),
    "Longest bill": lambda score: say_length(score.longest_minutes),
    f"Removed, yet back within {SHORT_FAULT} min": lambda score: f"{score.removed_early:,}",
    "Mails": lambda score: f"{score.mails:,}",
}


def report(faults: Sequence[Fault], scores: Mapping[Entry, Score], luck: Mapping[int, Luck]) -> str:
    of_gpus = [fault for fault in faults if fault.of_gpu]
    paragraphs = [
        f"Modelled, for {SERVERS} servers with {_say_faults(faults)}. In the class GPU: {_say_faults(of_gpus)}.",
        f"Cells give pools of {' / '.join(map(str, POOL_SIZES))}, or one figure where all agree.",
        "### The real faults",
        _table(["Repair", "Design", *_COLUMNS], _rows(scores, storms=False)),
        "### With storms added",
        _table(["Repair", "Design", *_COLUMNS], _rows(scores, storms=True)),
        f"### The real faults, repair on, over {DEALS} random assignments of servers to pools",
        "Failed node-hours billed, and the longest bill.",
        _table(
            ["Pools of", "Karpenter alone, best", "Median", "Worst", "Worst, + gpu-backstop"],
            (
                [str(size), *map(_say_bill, (deals.best, deals.median, deals.worst, deals.worst_with_backstop))]
                for size, deals in luck.items()
            ),
        ),
    ]
    return "\n\n".join(paragraphs)


def _say_faults(faults: Sequence[Fault]) -> str:
    return f"{len(faults):,} faults that last {say_hours(sum(fault.minutes for fault in faults))} hours in all"


def _say_bill(score: Score) -> str:
    return f"{say_hours(score.billed_minutes)} ({say_length(score.longest_minutes)})"


def _rows(scores: Mapping[Entry, Score], *, storms: bool) -> Iterator[list[str]]:
    for repair, guard in product((False, True), Guard):
        by_size = [scores[Entry(storms, size, repair, guard)] for size in POOL_SIZES]
        cells = [[say(score) for score in by_size] for say in _COLUMNS.values()]
        yield ["on" if repair else "off", guard, *(" / ".join(c) if len(set(c)) > 1 else c[0] for c in cells)]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
