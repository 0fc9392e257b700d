from dataclasses import dataclass, replace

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
    action: str = "remove"
    blackout: str = "remove"
    churn: str = "notify"
    warn_after: int | None = None
    spare_working: int = 8 * 60 * MINUTE
    dev_rule: tuple = ()  # pairs of key and value, for the servers that have the label `DEV`

    def of(self, server):
        return replace(self, **dict(self.dev_rule)) if self.dev_rule and server.is_dev else self

    @property
    def longest_deadline(self):
        return max(self.alert_after, dict(self.dev_rule).get("alert_after", 0))

    @property
    def long_wait(self):
        return max(self.settle, self.alert_after - self.repeat_every)

    @property
    def removes_nodes(self):
        return not self.dry_run and {self.action, dict(self.dev_rule).get("action", self.action)} != {"notify"}
