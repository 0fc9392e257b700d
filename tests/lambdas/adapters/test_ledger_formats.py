"""Items as earlier releases wrote them, read by this one."""

import json

import pytest

from gpu_backstop.adapters.items import LedgerError, decode, encode
from gpu_backstop.core.health.clocks import Clock, Doubt
from gpu_backstop.core.health.exemptions import Exemption, Reporter, SpareReason
from gpu_backstop.core.health.faults import Source
from gpu_backstop.core.health.records import Loss, MachineRecord
from gpu_backstop.core.health.signs_of_life import PowerReading
from gpu_backstop.core.policy import Finding
from gpu_backstop.core.removal.brakes import Breaker
from gpu_backstop.core.removal.incidents import Incident
from gpu_backstop.core.removal.progress import Removal
from gpu_backstop.core.removal.timing import Circumstances, KeptFor, removal_time
from gpu_backstop.core.times import write_time
from tests.lambdas.core.builders import A_DAY_AGO, at, policy


def t(minute):
    return write_time(at(minute))


WHO = {"key": "i-1", "instance_id": "i-1", "kind": "karpenter", "started": t(A_DAY_AGO)}
DOWN = {"finding": "down", "evidence": "Ready=Unknown"}


def item(pk, sk, body, version=1):
    return {"pk": pk, "sk": sk, "version": version, "body": json.dumps(body)}


def record(clock=None, **fields):
    body = {"identity": WHO, "fault": DOWN, "clocks": {"down": {"since": t(0), **(clock or {})}}, **fields}
    return decode(item("node", "i-1", body), MachineRecord)


def removal(**fields):
    times = dict.fromkeys(("failed_since", "started", "drain_until", "round", "at"), t(45))
    body = {"identity": WHO, "incident": "20261209-0259", "rung": "cordon", **times, **fields}
    return decode(item("removal", "i-1", body), Removal)


def test_a_plainly_dead_node_keeps_its_clock_and_its_time():
    plain = record({"in_blackout": False, "spared_until": None}, stopped=False, lifecycle_state="", lost=False)
    assert (plain.clock, plain.exemptions, plain.exempt_until, plain.loss) == (Clock(at(0)), {}, None, None)
    assert removal_time(plain, Circumstances(), policy(), at(45)).at == at(45)


def test_a_node_of_a_blackout_is_warned_of_once_more_whatever_the_old_release_mailed():
    dark = record({"in_blackout": True, "warned": True, "blackout_warned_at": t(10)})
    time = removal_time(dark, Circumstances(), policy(), at(45))
    assert (dark.clock.doubts, time.at, time.reason) == ({Doubt.BLACKOUT: at(0)}, at(60), Doubt.BLACKOUT)


def test_a_node_of_a_blackout_is_still_only_mailed_about_where_the_settings_say_so():
    time = removal_time(record({"in_blackout": True}), Circumstances(), policy(blackout="notify"), at(45))
    assert time.reason is KeptFor.NOTIFY


def test_the_end_of_an_exemption_is_kept_and_puts_the_node_in_doubt():
    released = record({"spared_until": t(50)})
    assert (released.exempt_until, released.clock.doubts) == (at(50), {Doubt.EXEMPTION: at(50)})


@pytest.mark.parametrize(
    ("old", "reporter", "exemption"),
    [
        ({"stopped": True}, Reporter.EC2, Exemption(SpareReason.STOPPED)),
        ({"zone_shifted": True}, Reporter.ARC, Exemption(SpareReason.ZONAL_SHIFT)),
        ({"zone_tainted": True}, Reporter.TAINTS, Exemption(SpareReason.ZONAL_SHIFT)),
        ({"lifecycle_state": "Standby"}, Reporter.AUTO_SCALING, Exemption(SpareReason.SET_ASIDE, detail="Standby")),
        ({"rebooting_since": t(2)}, Reporter.NODECLAIM, Exemption(SpareReason.REBOOTING, at(32))),
    ],
)
def test_each_flag_that_spared_a_node_becomes_an_exemption(old, reporter, exemption):
    assert record(**old).exemptions == {reporter: exemption}


@pytest.mark.parametrize(
    ("evidence", "source", "needs_repair"),
    [
        ("EC2's performance check is impaired", Source.EC2, True),
        ("its Node was deleted while NotReady, and the instance runs on", Source.LAST_NODE, False),
        ("AcceleratedHardwareReady=False, Xid 79", Source.CLUSTER, False),
    ],
)
def test_a_faults_words_give_its_source(evidence, source, needs_repair):
    fault = record(fault=DOWN | {"evidence": evidence}).fault
    assert (fault.evidence, fault.source, fault.needs_repair) == (evidence, source, needs_repair)


def test_the_clock_of_any_finding_is_kept_or_else_is_the_one_that_began_first():
    clocks = {"down": {"since": t(5)}, "no-gpu": {"since": t(9), "began": t(1)}}
    assert record(clocks=clocks).any_finding.first_failed == at(1)
    assert record(clocks=clocks, any_finding={"since": t(3)}).any_finding == Clock(at(3))


def test_a_record_that_only_remembers_a_hold_has_no_fault_and_no_clock():
    held = record(fault=None, clocks={}, holds=[{"source": "tag", "value": t(90), "until": t(90)}])
    assert (held.fault, held.any_finding, held.is_held(at(89))) == (None, None, True)


@pytest.mark.parametrize(
    ("old", "loss"),
    [
        ({"lost_at": t(20), "loss_seen_at": t(21)}, Loss(at(20), at(21))),
        ({"lost_at": t(20)}, Loss(at(20), at(20))),
        ({}, Loss(at(A_DAY_AGO + 15), at(A_DAY_AGO + 15))),
    ],
)
def test_a_lost_instance_gets_the_best_times_that_were_stored(old, loss):
    assert record(lost=True, **old).loss == loss


@pytest.mark.parametrize(
    ("old", "finding"),
    [
        ({"finding": "no-gpu", "was_down": False}, Finding.NO_GPU),
        ({"finding": None, "was_down": True}, Finding.DOWN),
        ({"was_down": False, "drain_until": t(55)}, Finding.DEGRADED),
        ({"was_down": False}, Finding.UNJOINED),
    ],
)
def test_a_removal_gets_the_finding_that_it_began_on(old, finding):
    assert removal(**old).finding is finding


def test_an_incident_keeps_its_working_nodes_and_forgets_its_warnings():
    old = {"opened_at": t(45), "mails": 2, "working": ["i-1"], "warned": {"i-1": 1}, "waited_for": {"i-2": t(45)}}
    incident = decode(item("control", "incident", old), Incident)
    assert incident == Incident(opened_at=at(45), mails=2, power=PowerReading(("i-1",)))


def test_a_converted_item_is_written_in_the_new_format_and_reads_back_the_same():
    converted = record({"in_blackout": True}, rebooting_since=t(2), lost=True)
    stored = encode(("node", "i-1"), converted)
    assert (stored["version"], decode(stored, MachineRecord)) == (2, converted)


@pytest.mark.parametrize(
    "damage",
    [
        {"clocks": {}},
        {"clocks": []},
        {"clocks": {"down": {}}},
        {"clocks": {"down": {"since": "yesterday"}}},
        {"fault": {"finding": "down"}},
        {"rebooting_since": 7},
        {"lost": True, "identity": {"key": "i-1"}},
        {"identity": None},
    ],
    ids=json.dumps,
)
def test_a_malformed_old_record_is_named_in_the_error(damage):
    with pytest.raises(LedgerError, match="the ledger's item node/i-1 cannot be read: "):
        record(**damage)


@pytest.mark.parametrize("body", [[], {}, {"started": t(45), "drain_until": None}], ids=json.dumps)
def test_a_malformed_old_removal_is_named_in_the_error(body):
    with pytest.raises(LedgerError, match="the ledger's item removal/i-1 cannot be read: "):
        decode(item("removal", "i-1", body), Removal)


@pytest.mark.parametrize(
    ("key", "type_", "version", "latest"),
    [
        (("control", "incident"), Incident, 3, 2),
        (("control", "incident"), Incident, 0, 2),
        (("control", "incident"), Incident, None, 2),
        (("control", "breaker"), Breaker, 2, 1),
    ],
)
def test_an_unknown_format_is_refused(key, type_, version, latest):
    with pytest.raises(LedgerError, match=f"has format {version}, and this release reads formats up to {latest}"):
        decode(item(*key, {}, version), type_)
