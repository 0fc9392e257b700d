"""Play random histories against the oracle of testing/hunt: `python -m benchmarks.soak`."""

import json
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from testing.hunt.histories import play
from testing.hunt.planted_bugs import BUGS, find

_BATCH = 250
_FAILURES_SHOWN = 5


def _play_batch(seeds: range) -> tuple[Counter[str], dict[int, str]]:
    tally: Counter[str] = Counter()
    failures = {}
    for seed in seeds:
        trace: list[str] = []
        try:
            tally += play(seed, trace=trace)
        except Exception as error:  # noqa: BLE001 - a crash is a finding too
            failures[seed] = "\n".join([*trace, f"{type(error).__name__}: {error}"])
    return tally, failures


def _find(name: str, known: dict[str, int], seeds: range) -> tuple[int, str] | None:
    found: tuple[int, str] | None = find(name, [known[name], *seeds] if name in known else seeds)
    return found


def _hunt_planted_bugs(seeds: range, jobs: int, stored: Path | None) -> int:
    known = json.loads(stored.read_text()) if stored else {}
    finds: dict[str, int] = {}
    with ProcessPoolExecutor(jobs) as workers:
        for name, found in zip(BUGS, workers.map(partial(_find, known=known, seeds=seeds), BUGS), strict=True):
            finds |= {name: found[0]} if found else {}
            typer.echo(f"{name}: " + ("seed {}, {}".format(*found) if found else "MISSED"))
    if stored:
        stored.write_text(json.dumps(finds, indent=1) + "\n")
    typer.echo(f"{len(finds)} of {len(BUGS)} planted bugs were found.")
    return int(len(finds) < len(BUGS))


def soak(
    histories: Annotated[int, typer.Option(min=1, help="How many to play.")] = 20_000,
    seed: Annotated[int, typer.Option(help="The first history's seed. The others count up from it.")] = 0,
    lambdas: Annotated[bool, typer.Option("--lambdas", help="No effect: every history runs the handlers.")] = True,
    planted_bugs: Annotated[
        bool,
        typer.Option("--planted-bugs", help="Plant each known bug in turn, and stop at the history that finds it."),
    ] = False,
    stored: Annotated[
        Path | None,
        typer.Option("--seeds", exists=True, help="With --planted-bugs: try this file's seeds first, and renew it."),
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Processes.")] = os.cpu_count() or 1,
) -> None:
    """Hunt for a wrong, missed or endless removal. Exits with 1 if a history breaks a promise.

    To play one history again: python -m benchmarks.soak --seed 4711 --histories 1
    """
    seeds = range(seed, seed + histories)
    if planted_bugs:
        raise typer.Exit(_hunt_planted_bugs(seeds, jobs, stored))
    batches = [seeds[start : start + _BATCH] for start in range(0, histories, _BATCH)]
    tally: Counter[str] = Counter()
    failures: dict[int, str] = {}
    began = time.monotonic()
    with ProcessPoolExecutor(jobs) as workers:
        for done, (counted, failed) in enumerate(workers.map(_play_batch, batches), 1):
            tally += counted
            failures |= failed
            if done % max(len(batches) // 20, 1) == 0:
                played, seconds = min(done * _BATCH, histories), time.monotonic() - began
                typer.echo(f"{played:,} of {histories:,} played, {len(failures):,} broken, {seconds:.0f} s", err=True)
    for failed_seed in sorted(failures, key=lambda seed: len(failures[seed]))[:_FAILURES_SHOWN]:
        typer.echo(f"\nSeed {failed_seed}:\n{failures[failed_seed]}\n")
    typer.echo(
        f"{histories:,} histories from seed {seed}: "
        f"{len(failures):,} broke a promise. {time.monotonic() - began:.0f} s with {jobs} processes."
    )
    for what, times in tally.most_common():
        typer.echo(f"{times:>12,}  {what}")
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(soak)
