"""Planted bugs for each rule of a node's removal time."""

from dataclasses import replace
from datetime import timedelta

from gpu_backstop import outside_evidence
from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop.core import scanning
from gpu_backstop.core.alerts import notices
from gpu_backstop.core.fleet import marks
from gpu_backstop.core.fleet.model import WHOLE_CLUSTER
from gpu_backstop.core.health import blackouts, holds, monitors, observation, signs_of_life
from gpu_backstop.core.health.clocks import Clock, Doubt
from gpu_backstop.core.health.signs_of_life import GpuPower, PowerReading, Verdict
from gpu_backstop.core.policy import Action
from gpu_backstop.core.removal import keeping, timing
from gpu_backstop.core.removal.doubt import Warned
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.core.removal.timing import KeptFor
from gpu_backstop.probe import marking
from gpu_backstop.round import marker, run
from testing.hunt.planting import always, wrapped

_DAY = timedelta(days=1)


def _along_as_if(change):
    """`change` gets a node's record and circumstances, and returns them as they are to seem."""
    return [wrapped(timing, "_may_go_along", lambda real, record, given, now: real(*change(record, given), now))]


def _unreserved(record):
    return replace(record, identity=replace(record.identity, reserved=False))


def _with_any_pools_step(real, plan, record):
    return replace(real(plan, record), last_step=max(plan.last_steps.values(), default=None))


def _before_any_step(real, plan, record):
    return replace(real(plan, record), last_step=plan.incident.opened_at)


def _no_warning_for(cause):
    return [wrapped(timing, "_warnings", lambda real, *a: (one for one in real(*a) if one[0] is not cause))]


def _with_half_the_lead(real, *arguments):
    return ((why, since, lead / 2) for why, since, lead in real(*arguments))


def _with_a_new_doubt_at_each_flap(real, *arguments):
    record = real(*arguments)
    if record.clock and Doubt.RELAPSE in record.clock.doubts:
        return record.with_clock(
            replace(record.clock, doubts=record.clock.doubts | {Doubt.RELAPSE: record.clock.since})
        )
    return record


def _dark_only_if(counts):
    return [
        wrapped(
            blackouts, "_silent_since", lambda real, node, record: real(node, record) if counts(node, record) else None
        )
    ]


def _blackouts_only_of(prefixes):
    def find(real, *arguments):
        return tuple(one for one in real(*arguments) if one.where.startswith(prefixes))

    return [wrapped(scanning, "find_blackouts", find)]


def _kept_for(reason, change):
    """`change` gets the time until which a node is kept for this reason, and returns another or None."""

    def kept_until(real, *arguments):
        times = ((change(at) if why is reason else at, why) for at, why in real(*arguments))
        return (pair for pair in times if pair[0])

    return [wrapped(timing, "_kept_until", kept_until)]


def _remove_dead_takes(verdict):
    def is_only_mailed(real, record, found, policy):
        return real(record, verdict if record.rule(policy).action is Action.REMOVE_DEAD else found, policy)

    return [wrapped(timing, "is_only_mailed", is_only_mailed)]


def _any_check_is_the_systems(real, impaired, *rest):
    return real(["system"] if impaired else [], *rest)


RULE_BUGS = {
    # 1. Overdue
    "a clock runs out early": [wrapped(Clock, "reaches", lambda real, clock, length: real(clock, length * 0.7))],
    "a flap restarts the clock": [(Clock, "elapsed", Clock.unbroken)],
    # 2. Going along
    "another pool's step takes a node along": [wrapped(Plan, "_circumstances", _with_any_pools_step)],
    "nodes go along with one that stays": [wrapped(Plan, "_circumstances", _before_any_step)],
    "a step takes nodes along for ever": [(timing, "ALONG_WITHIN", _DAY)],
    "someone else's cordon is overlooked": [(observation, "cordoned_by", always(""))],
    "a reserved node goes along": _along_as_if(lambda record, given: (_unreserved(record), given)),
    "a node that was never Ready goes along": _along_as_if(
        lambda record, given: (replace(record, was_ready=True), given)
    ),
    "a busy node goes along": _along_as_if(lambda record, given: (record, replace(given, signs=None))),
    "no node goes along": [(timing, "_may_go_along", always(False))],
    "blips keep the incident open": [(Plan, "_followed_a_step", always(True))],
    # 3. Doubt
    "a blackout is no doubt": _no_warning_for(Doubt.BLACKOUT),
    "a gap is no doubt": _no_warning_for(Doubt.GAP),
    "the end of an exemption is no doubt": _no_warning_for(Doubt.EXEMPTION),
    "a relapse is no doubt": _no_warning_for(Doubt.RELAPSE),
    "unread power is no doubt": _no_warning_for(Doubt.POWER),
    "warn_after needs no warning": _no_warning_for(KeptFor.WARN_AFTER),
    "a warning gives half the time": [wrapped(timing, "_warnings", _with_half_the_lead)],
    "a warning from before the doubt counts": [(Warned, "answers", always(True))],
    "a warning is never remembered": [(Warned, "answers", always(False))],
    "each flap needs a new warning": [wrapped(scanning, "with_doubts", _with_a_new_doubt_at_each_flap)],
    # 4. Blackouts
    "a blackout takes five nodes": [(blackouts, "_FEWEST_NODES", 5)],
    "a pool has no blackout": _blackouts_only_of((WHOLE_CLUSTER, "zone")),
    "a zone has no blackout": _blackouts_only_of((WHOLE_CLUSTER, "pool")),
    "Ready=False is no blackout": _dark_only_if(lambda node, _: not node or node.ready_status == "Unknown"),
    "a vanished Node is no blackout": _dark_only_if(lambda _, record: not record or record.fault.since),
    "a blackout is not told when it is ten minutes old": [(notices, "_is_lasting", always(False))],
    "a blackout's mails ask for nothing": [
        wrapped(run, "round_mail", lambda real, *a: replace(real(*a), action_needed=False))
    ],
    "our removals end a blackout": [
        wrapped(scanning, "find_blackouts", lambda real, seen, known, _, now: real(seen, known, (), now))
    ],
    # 5. Working
    "a working node is not kept": _kept_for(KeptFor.WORKING, lambda _: None),
    "a working node is kept too long": _kept_for(KeptFor.WORKING, lambda at: min(at, timing.NEVER - _DAY) + _DAY),
    "a working reserved node goes in the end": [
        wrapped(timing, "_kept_until", lambda real, record, *rest: real(_unreserved(record), *rest))
    ],
    "only the last power point counts": [
        wrapped(outside_evidence, "judge", lambda real, checks, points, *rest: real(checks, points[-1:], *rest))
    ],
    "old power points count": [(signs_of_life, "IDLE_AFTER", _DAY)],
    "a fraction is taken for a percentage": [(GpuPower, "percent", property(lambda point: point.value))],
    "the instance check outweighs power": [wrapped(outside_evidence, "judge", _any_check_is_the_systems)],
    "unread power ends a node's work": [(PowerReading, "signs", property(lambda _: {}))],
    # 6. Marks
    "nothing is marked before a step": [(marker.Marker, "before_step", always(None))],
    "a timed hold is not marked": [(keeping, "has_timed_hold", always(False))],
    "a missing admission policy goes unnoticed": [(Cluster, "refuses_repair", always(True))],
    "a pool does not wait for its marks": [(marker, "is_repair_blocked", always(False))],
    "marks never come off": [(marking, "is_to_be_unmarked", always(False))],
    "marks come off a node that is kept": [(marking, "is_to_be_unmarked", always(True))],
    "a user's annotation comes off with ours": [
        (marks, "our_annotations", always(frozenset(marks.KARPENTER_ANNOTATIONS)))
    ],
    "our own mark is taken for a hold": [(holds, "our_annotations", always(frozenset()))],
    # 7. An agent's word
    "any fault is known to need repair": [
        wrapped(monitors, "shown_by", lambda real, *a, **_: real(*a, needs_repair=True))
    ],
    # Actions
    "notify removes": _kept_for(KeptFor.NOTIFY, lambda _: None),
    "remove-dead removes the living": _remove_dead_takes(Verdict.DEAD),
    "remove-dead leaves the dead": _remove_dead_takes(Verdict.UNKNOWN),
    "a reboot gets no time": [(timing, "REBOOT_TAKES", timedelta(minutes=1))],
}
