"""Selectors in the settings that do nothing. A typo in one leaves its pool to the top-level settings, silently."""

from collections.abc import Sequence

from gpu_backstop.core.fleet.model import Node
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.rules import matching_rule
from gpu_backstop.core.selectors import selects


def unused_selectors(policy: Policy, nodes: Sequence[Node]) -> list[str]:
    """`nodes` are those in scope."""

    def matches_any(selector: str) -> bool:
        return any(selects(selector, node.labels) for node in nodes)

    applied = {matching_rule(policy, node.labels) for node in nodes}
    lines = [
        f'The `exclude` selector "{one}" matches no node in scope.' for one in policy.exclude if not matches_any(one)
    ]
    for match in (rule.match for rule in policy.rules if rule.match not in applied):
        why = "only nodes that an earlier rule takes" if matches_any(match) else "no node in scope"
        lines.append(f'The rule "{match}" matches {why}.')
    return lines
