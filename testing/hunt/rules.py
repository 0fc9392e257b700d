from dataclasses import dataclass

from testing.hunt.fleet import MINUTE


class Broken(AssertionError):
    pass


@dataclass(frozen=True)
class Rules:
    """The settings, with durations in seconds."""

    alert_after: int = 45 * MINUTE
    repeat_every: int = 15 * MINUTE
    settle: int = 5 * MINUTE
    boot_grace: int = 20 * MINUTE
    recovery: int = 10 * MINUTE
    drain_grace: int = 10 * MINUTE
    remove: tuple[str, ...] = ("down",)
    scope: str = "gpu"
    exclude: bool = True
    dry_run: bool = False
    quarantine: bool = False
    guards: str = "risky"
    min_nodes: int = 2
    max_nodes: int = 10
