"""The mail that ends an incident. It says "all clear" only when no in-scope node is failed."""

from collections.abc import Mapping

from gpu_backstop.core.durations import say_duration
from gpu_backstop.core.mail import commands
from gpu_backstop.core.mail.context import Situation
from gpu_backstop.core.mail.incident import reference
from gpu_backstop.core.mail.message import Mail, MailKind, compose, section
from gpu_backstop.core.removal.eligibility import Ground, grounds
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.steps import Removal
from gpu_backstop.core.wording import cost_lines, count, dollars, estimate, hourly, nodes, some, unpriced_lines


def closing_mail(situation: Situation, incident: Incident, removals: Mapping[str, Removal]) -> Mail:
    policy, now = situation.policy, situation.now
    failed = situation.failed()
    bill = situation.prices.bill_for(failed, now)
    stopped = [removal for removal in removals.values() if removal.ended]
    survivors = [removal for removal in removals.values() if not removal.ended]
    loose_ends = [line for removal in survivors[:5] for line in _loose_end(situation, removal)]
    trip = situation.breaker.trip if policy.breaker.enabled else None
    settled = {Ground.BOOTING, Ground.HELD, Ground.STOPPED}
    unattended = [record for record in failed if not grounds(record, policy, now) & settled]
    action_needed = bool(unattended or trip or loose_ends)

    if failed:
        subject = f"Closed: {nodes(len(failed), policy)} still failed or booting{hourly(bill)}"
        lead = "The incident is closed: nothing is left to remove now. Some nodes are still failed or booting."
    else:
        subject = f"All clear: {count(len(stopped), 'instance')} stopped" if stopped else "All clear"
        lead = f"All clear. The cluster has {nodes(situation.snapshot.census.in_scope, policy)}, and none is failed."
    requests = [
        *(["Look at the nodes below: the backstop is not removing them."] if unattended else ()),
        *([f"{situation.say_breaker()} It stays so until you reset it."] if trip else ()),
        *loose_ends,
    ]
    cordoned = next(
        (r.identity for r in survivors if r.cordoned and r.identity.key in situation.snapshot.machines), None
    )
    return compose(
        MailKind.CLEAR,
        situation.site,
        f"{subject}, {'' if action_needed else 'no '}action needed",
        [
            [lead, f"The incident was open for {say_duration(now - (incident.opened_at or now))}."],
            [
                *section("DONE", _fates(situation, stopped, survivors)),
                *section("YOU", requests or ["Nothing."]),
                *section("COST", _wasted(situation, stopped)),
                *section("STILL", cost_lines(bill)),
            ],
            situation.list_with_fates("STILL FAILED", failed),
            situation.out_of_scope(),
            [
                *(commands.reset_breaker(situation.site, trip) if trip else ()),
                *(commands.uncordon(cordoned) if cordoned else ()),
                *(commands.receipts(situation.site) if any(r.traces.receipt for r in removals.values()) else ()),
            ],
        ],
        action_needed=action_needed,
        ref=reference(incident),
    )


def _fates(situation: Situation, stopped: list[Removal], survivors: list[Removal]) -> list[str]:
    lines = []
    if last := max((removal.ended for removal in stopped if removal.ended), default=None):
        which = some([removal.identity.name for removal in stopped])
        lines.append(f"EC2 confirms {count(len(stopped), 'instance')} stopped by {situation.at(last)} ({which}).")
    if survivors:
        which = some([removal.identity.name for removal in survivors])
        lines.append(f"Still running, and now recovered, held or otherwise spared: {which}.")
    return lines or ["We removed nothing. The nodes recovered, were held, or were replaced by other means."]


def _loose_end(situation: Situation, removal: Removal) -> list[str]:
    machine = situation.snapshot.machines.get(removal.identity.key)
    if machine and machine.claim and machine.claim.deleting_since:
        return [f"{removal.identity.name}: its NodeClaim stays deleted, so Karpenter will still terminate it."]
    if removal.cordoned and machine and machine.node and machine.node.cordoned:
        return [f"{removal.identity.name} still has our cordon. Lift it if you trust the node."]
    return []


def _wasted(situation: Situation, stopped: list[Removal]) -> list[str]:
    bill = situation.prices.bill((r.identity, r.ended - r.failed_since) for r in stopped if r.ended)
    lines = []
    if bill.usd_per_hour:
        spent, rate = dollars(bill.usd_so_far), dollars(bill.usd_per_hour)
        lines.append(f"{spent} was billed while failed; {rate}/h has stopped {estimate(bill)}.")
    if bill.idle_usd_per_hour:
        idle = dollars(bill.idle_usd_so_far)
        lines.append(f"{idle} of reserved capacity stood idle {estimate(bill)}. The reservation goes on billing.")
    return [*lines, *unpriced_lines(bill)]
