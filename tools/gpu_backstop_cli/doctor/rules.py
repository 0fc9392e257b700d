"""Whether the settings mean for this cluster what they seem to: its selectors, and what counts as working."""

from datetime import UTC, datetime

from gpu_backstop.adapters.cloudwatch import Metrics
from gpu_backstop.core.rules import matching_rule
from gpu_backstop.core.wording import count, grouped, join_first
from gpu_backstop_cli.checks import Grade
from gpu_backstop_cli.doctor.subject import Subject, Verdict
from gpu_backstop_cli.output import utc
from gpu_backstop_cli.selectors import unused_selectors

_MOST_TYPES = 10


def selectors(subject: Subject) -> Verdict:
    policy = subject.policy
    if not (policy.rules or policy.exclude):
        return Verdict(Grade.SKIP, "The settings have no `rules` and no `exclude`.")
    if unused := unused_selectors(policy, subject.nodes):
        fix = ["Unless its pool is empty now, compare it with: kubectl get nodes --show-labels"]
        return Verdict(Grade.WARN, " ".join(unused), fix)
    return Verdict(Grade.PASS, "Each selector in `rules` and `exclude` matches a node.")


def gpu_power(subject: Subject) -> Verdict:
    """One Ready node of each type, since AWS does not say which types have the metric."""
    policy, now = subject.policy, datetime.now(UTC)
    live = (node for node in subject.nodes if node.is_ready and node.is_accelerated and node.instance_id)
    samples = [nodes[0] for nodes in grouped(live, lambda node: node.instance_type).values()][:_MOST_TYPES]
    if not samples or not any(rule.spare_working for rule in policy.by_rule.values()):
        return Verdict(Grade.SKIP, "`spare_working` is off." if samples else "No GPU node is Ready now.")
    power = Metrics(subject.aws).gpu_power({node.key for node in samples}, now)
    lines = []
    for node in (node for node in samples if node.key in power):
        point, threshold = power[node.key][-1], policy.by_rule[matching_rule(policy, node.labels)].working_above
        over = f" over {count(point.gpus, 'GPU')}" if point.gpus else ""
        reading = f"CloudWatch gives {point.value:.3g}{over} at {utc(point.at, now)}, read as {point.percent:.0f}%"
        verdict = "working" if point.percent >= threshold else "idle"
        lines.append(f"{node.name} ({node.instance_type}): {reading}, which counts as {verdict}.")
    if missing := [node.instance_type or node.name for node in samples if node.key not in power]:
        lines.append(
            f"No GPUPowerUtilization for {join_first(missing)}: such a node is removed even if it still works."
        )
        fix = ["To keep such nodes, give their pool a rule with `action: remove-dead` or `action: notify`."]
        return Verdict(Grade.WARN, " ".join(lines), fix)
    return Verdict(Grade.PASS, " ".join(lines))
