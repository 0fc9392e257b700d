import pytest
from pydantic import ValidationError

from gpu_backstop.core.alerts.notices import NoticeHistory, review
from gpu_backstop.core.fleet.model import Machine
from gpu_backstop.core.policy import Action, Finding
from gpu_backstop.core.removal.eligibility import longest_failure
from gpu_backstop.core.removal.steps import RemovalAction
from gpu_backstop.core.rules import matching_rule, possible_rules, rule_name, rule_settings
from tests.lambdas.core.builders import (
    at,
    changed,
    instance,
    instance_id,
    ledger,
    machine,
    minutes,
    policy,
    probed,
    removal,
    watch,
)

TRAIN, DEV = "karpenter.sh/nodepool=train", "tier in (dev)"
RULES = policy(
    settle="4m",
    rules=[
        {"match": TRAIN, "action": "notify", "blackout": "notify", "working_above": 20, "warn_after": "30m"},
        {"match": DEV, "alert_after": "20m", "remove": ["down", "no-gpu"], "spare_working": "9h"},
    ],
)


@pytest.mark.parametrize(
    ("labels", "rule"),
    [({"karpenter.sh/nodepool": "train", "tier": "dev"}, TRAIN), ({"tier": "dev"}, DEV), ({}, "default")],
)
def test_the_first_rule_that_matches_applies(labels, rule):
    assert matching_rule(RULES, labels) == rule


def test_what_a_rule_leaves_out_comes_from_the_top_level_and_not_from_another_rule():
    dev = rule_settings(RULES, (DEV,))
    assert (dev.alert_after, dev.settle, dev.action, dev.warn_after) == (minutes(20), minutes(4), Action.REMOVE, None)


@pytest.mark.parametrize(
    ("some_labels", "rules"),
    [
        ({}, (TRAIN, DEV, "default")),
        ({"karpenter.sh/nodepool": "train"}, (TRAIN,)),
        ({"karpenter.sh/nodepool": "serve"}, (DEV, "default")),
        ({"tier": "dev"}, (TRAIN, DEV)),
    ],
)
def test_known_labels_narrow_the_rules_down(some_labels, rules):
    assert possible_rules(RULES, some_labels) == rules


@pytest.mark.parametrize("candidates", [None, (TRAIN, DEV, "default"), ("a rule of an earlier deploy",)])
def test_in_doubt_each_setting_takes_its_most_cautious_value(candidates):
    rule = rule_settings(RULES, candidates)
    assert (rule.action, rule.blackout, rule.remove) == (Action.NOTIFY, "notify", (Finding.DOWN,))
    assert (rule.alert_after, rule.spare_working, rule.warn_after) == (minutes(45), minutes(540), minutes(30))
    assert rule.working_above == 20
    assert rule_name(RULES, candidates).startswith("the most cautious of")


def test_a_rule_follows_a_node_whose_node_object_has_gone():
    seen = machine(labels={"tier": "dev"})
    record = watch((0, seen), (3, changed(seen, node=None, claim=None)), until=30, settings=RULES)
    assert record.rules == (DEV,)


def test_an_instance_that_never_joined_is_placed_by_its_tags():
    tags = {"kubernetes.io/cluster/prod": "owned", "karpenter.sh/nodepool": "train"}
    record = watch(
        (0, changed(machine(), node=None, claim=None, instance=instance(tags=tags))), until=1, settings=RULES
    )
    assert record.rules == (TRAIN,)


def test_the_alarms_metric_reaches_its_one_threshold_at_the_earliest_deadline():
    records = [watch((0, machine(labels=labels)), until=20, settings=RULES) for labels in ({}, {"tier": "dev"})]
    assert longest_failure(records[:1], RULES, at(20)) == minutes(20)
    assert longest_failure(records, RULES, at(20)) == RULES.alert_after


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"rules": [{"match": "a"}, {"match": "a"}]}, "only the first would apply"),
        ({"rules": [{"match": "default"}]}, "at the top level"),
        ({"rules": [{"match": "a in ("}]}, "match"),
        ({"rules": [{"action": "notify"}]}, "match"),
        ({"rules": [{"match": "a", "dry_run": True}]}, "dry_run"),
        ({"rules": [{"match": "a", "remove": "suspect"}]}, "never removed"),
        ({"rules": [{"match": "a", "alert_after": "20m"}], "warn_after": "30m"}, "in the rule for 'a'"),
        ({"rules": [{"match": f"a{number}"} for number in range(21)]}, "at most 20"),
        ({"working_above": 0}, "greater than 0"),
    ],
)
def test_rules_that_cannot_mean_what_was_wanted_are_refused(settings, problem):
    with pytest.raises(ValidationError, match=problem):
        policy(**settings)


def test_a_rule_stands_until_a_node_that_registered_again_without_its_label_has_recovered():
    spells = (0, machine(pool="train")), (5, machine(uid="new")), (10, machine(ready="True", uid="new"))
    assert watch(*spells, until=9, settings=RULES).rule(RULES).action is Action.NOTIFY
    assert watch(*spells, (25, machine(since=25, uid="new")), until=25, settings=RULES).rules == ("default",)


@pytest.mark.parametrize(("launched", "rules"), [(-600, {DEV, "default"}), (-5, {"default"})])
def test_an_old_instance_with_a_new_node_may_have_had_labels_that_were_never_seen(launched, rules):
    again = changed(machine(ready="False", created=at(0)), instance=instance(launched=launched))
    assert set(watch((0, again), until=40, settings=RULES).rules) == rules


def test_an_instance_that_was_seen_without_a_node_since_its_launch_has_had_no_other_labels():
    booting = Machine(instance_id(1), instance=instance(type="p5.48xlarge", launched=0))
    late = changed(machine(ready="False", since=22, created=at(22)), instance=booting.instance)
    assert watch((0, booting), (22, late), until=40, settings=RULES).rules == ("default",)


def test_a_node_of_a_blackout_stays_one_through_a_gap_in_which_it_has_no_node():
    settings, pair = policy(blackout="notify"), [machine(1), machine(2)]
    _, state = ledger(pair, 0, settings)
    for minute in (1, 40):
        state = probed(state, [changed(one, node=None) for one in pair], minute, settings)
    assert [record.in_blackout for record in state.failed] == [True, True]


def test_of_reboot_and_remove_dead_the_second_is_more_cautious():
    settings = policy(action="reboot", rules=[{"match": TRAIN, "action": "remove-dead"}])
    assert rule_settings(settings, None).action is Action.REMOVE_DEAD


def test_a_removal_that_has_begun_gets_the_blackouts_warning_that_it_waits_for():
    _, state = ledger([machine(n) for n in range(1, 7)], 60, removals=[removal(RemovalAction.DELETE_CLAIM)])
    digest, _ = review(state.plan(policy(), at(60)), (), state.brakes, NoticeHistory(installed=True))
    assert instance_id(1) in {record.key for record in digest.silent}
