"""Which of the settings' rules applies to a node, and what to do when that cannot be told."""

from collections.abc import Mapping

from gpu_backstop.core.policy import DEFAULT_RULE, Action, Policy
from gpu_backstop.core.selectors import may_select, selects

# The names of the rules that may apply: one, unless the node's labels are unknown. None: nothing is known.
Candidates = tuple[str, ...] | None


def matching_rule(policy: Policy, labels: Mapping[str, str]) -> str:
    return next((rule.match for rule in policy.rules if selects(rule.match, labels)), DEFAULT_RULE)


def possible_rules(policy: Policy, some_labels: Mapping[str, str]) -> tuple[str, ...]:
    possible = []
    for rule in policy.rules:
        matches = may_select(rule.match, some_labels)
        if matches is not False:
            possible.append(rule.match)
        if matches:
            return tuple(possible)
    return (*possible, DEFAULT_RULE)


def rule_name(policy: Policy, candidates: Candidates) -> str:
    names = _names(policy, candidates)
    return names[0] if len(names) == 1 else f"the most cautious of {'; '.join(names)}"


def rule_settings(policy: Policy, candidates: Candidates) -> Policy:
    """Of several rules, the most cautious value of each setting."""
    if not policy.rules:
        return policy
    rules = [policy.by_rule[name] for name in _names(policy, candidates)]
    if len(rules) == 1:
        return rules[0]
    waits = ("alert_after", "settle", "boot_grace", "spare_working")
    cautious = {
        "action": max((rule.action for rule in rules), key=list(Action).index),
        "blackout": "notify" if any(rule.blackout == "notify" for rule in rules) else "remove",
        "churn": "cap" if all(rule.churn == "cap" for rule in rules) else "notify",
        "remove": tuple(finding for finding in rules[0].remove if all(finding in rule.remove for rule in rules)),
        "warn_after": min((rule.warn_after for rule in rules if rule.warn_after), default=None),
        "working_above": min(rule.working_above for rule in rules),
        **{key: max(getattr(rule, key) for rule in rules) for key in waits},
    }
    return rules[0].model_copy(update=cautious)


def _names(policy: Policy, candidates: Candidates) -> tuple[str, ...]:
    """A name that today's settings lack is from before a deploy, and tells nothing."""
    return candidates if candidates and all(name in policy.by_rule for name in candidates) else tuple(policy.by_rule)
