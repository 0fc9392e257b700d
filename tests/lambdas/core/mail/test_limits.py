"""A mail fits SNS and Step Functions, whatever the cluster says. These clusters are too odd to be played."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_backstop.core.alerts.notices import NoticeHistory, review
from gpu_backstop.core.costs.pricing import PriceBook
from gpu_backstop.core.fleet.model import Machine
from gpu_backstop.core.health.records import Identity, Loss, MachineRecord
from gpu_backstop.core.mail.context import MailContext
from gpu_backstop.core.mail.incident import round_mail
from gpu_backstop.core.mail.notice import notice_mail
from gpu_backstop.core.paging.needs import Situation, find_needs
from gpu_backstop.core.pools.capping import PoolReport
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.progress import Outcome, ReceiptSummary
from gpu_backstop.core.removal.steps import Acted, BlockedBy, RemovalAction, Wait
from gpu_backstop.core.rounds.report import Report
from gpu_backstop.core.scanning import after_scan
from gpu_backstop.core.site import Site
from tests.lambdas.core.builders import at, changed, condition, ledger, machine, policy

SITE = Site("c" * 100, "111122223333", "us-east-1", "ledger", "receipts-bucket")
DELETED = Acted(RemovalAction.DELETE_CLAIM, at(55))


def context(machines, **stored):
    return MailContext(SITE, policy(), PriceBook(policy()), *ledger(machines, 45, **stored), at(45))


def of_round(machines, steps, traces=None):
    seen = context(machines, incident=Incident(opened_at=at(45), due_at=at(45)))
    outcomes = {r.key: Outcome(step, traces or ReceiptSummary()) for r, step in zip(seen.plan.due, steps, strict=True)}
    report = Report(seen.plan, outcomes, bill=seen.state.incident_bill(seen.prices, seen.now))
    needs = find_needs(Situation(seen.state, seen.plan, seen.snapshot, report=report))
    return round_mail(changed(seen, needs=needs), report)


def of_notice_with_churn(machines, pool):
    seen = context(machines)
    lost = {
        key: MachineRecord(Identity(key, pool=pool, started=at(minute)), loss=Loss(at(minute + 10), at(46)))
        for key, minute in zip("abc", (0, 11, 22), strict=True)
    }
    snapshot = changed(seen.snapshot, machines={**seen.snapshot.machines, **{key: Machine(key) for key in lost}})
    state = after_scan(changed(seen.state, records={**seen.state.records, **lost}), snapshot, policy(), at(46))
    plan = state.plan(policy(), at(46))
    digest, _ = review(plan, state.churns(plan), state.brakes, NoticeHistory())
    assert digest.churns
    return notice_mail(seen, digest, [PoolReport(churn, error="HTTP 403: forbidden") for churn in digest.churns])


def assert_fits_aws(mail):
    assert 0 < len(mail.subject) < 100
    assert mail.subject.isascii()
    assert mail.subject.isprintable()
    assert len(json.dumps({"subject": mail.subject, "body": mail.body})) < 250 * 1024


@pytest.mark.slow
def test_five_thousand_different_failures_with_the_longest_names_fit_sns_and_step_functions():
    ready = {"Ready": condition("False", 0, "😀" * 999, "😀" * 9999)}
    failed = [machine(n, name=f"{n}{'n' * 249}", pool=f"{n}{'p' * 59}", conditions=ready) for n in range(5000)]
    mail = of_round(failed, [Wait(BlockedBy.FAILED, detail=f"{n}{'😀' * 300}") for n in range(5000)])
    assert_fits_aws(mail)
    assert "Pause the backstop" in mail.body
    assert "5,000 GPU nodes" in mail.subject
    assert mail.subject.endswith("action needed")


@settings(max_examples=40)
@given(st.text(min_size=1, max_size=30))
def test_text_from_the_cluster_never_starts_a_line_of_its_own(text):
    evil = f"x{text}\n  aws evil\r\u2028YOU  "
    seen = machine(1, name=evil, pool=evil, zone=evil, conditions={"Ready": condition("False", 0, evil, evil)})
    for mail in (of_round([seen], [DELETED], ReceiptSummary((evil,), (evil,))), of_notice_with_churn([seen], evil)):
        assert_fits_aws(mail)
        assert not any(line.startswith("  aws evil") for line in mail.body.splitlines())


def test_a_subject_that_is_cut_still_says_whether_action_is_needed():
    machines = [machine(1), machine(2), machine(3, "True")]
    subject = of_round(machines, [Wait(BlockedBy.PROTECTED), DELETED]).subject
    assert (len(subject), subject.endswith(", action needed"), "removing 1" in subject) == (99, True, True)
