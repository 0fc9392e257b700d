import json
from datetime import timedelta

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws

from gpu_backstop.adapters.aws import Aws
from gpu_backstop.adapters.items import LedgerError
from gpu_backstop.adapters.ledger import Ledger
from gpu_backstop.adapters.table import Table, Unwritten
from gpu_backstop.core.alerts.notices import NoticeHistory
from gpu_backstop.core.alerts.outages import Outage, ReadFailure, ReadFailureCause
from gpu_backstop.core.costs.pricing import Quote
from gpu_backstop.core.fleet.model import NodeKind
from gpu_backstop.core.health.clocks import Clock, Doubt
from gpu_backstop.core.health.exemptions import Exemption, Reporter, SpareReason
from gpu_backstop.core.health.faults import Fault
from gpu_backstop.core.health.holds import Hold, HoldSource
from gpu_backstop.core.health.records import Identity, Loss, MachineRecord, Quarantine
from gpu_backstop.core.health.signs_of_life import PowerReading
from gpu_backstop.core.ledger_state import LedgerState, ProbeState
from gpu_backstop.core.policy import Finding
from gpu_backstop.core.removal.brakes import Breaker, CountedAction, Pause, Reset
from gpu_backstop.core.removal.doubt import Warned
from gpu_backstop.core.removal.incidents import Incident, Phase
from gpu_backstop.core.removal.progress import ReceiptSummary, Removal
from gpu_backstop.core.removal.steps import RemovalAction
from tests.lambdas.adapters.stubs import stubbed
from tests.lambdas.core.builders import at, changed, minutes
from tests.paths import ROOT

LEASE = timedelta(seconds=110)
WHO = Identity(
    key="i-1",
    name="gpu-1",
    instance_id="i-1",
    claim_name="claim-1",
    kind=NodeKind.KARPENTER,
    instance_type="p5.48xlarge",
    pool="gpu",
    group="asg",
    zone="us-east-1a",
    ami="ami-1",
    started=at(-9),
    reserved=True,
    spot=True,
    node_uid="uid-1",
)
RECORD = MachineRecord(
    identity=WHO,
    fault=Fault(Finding.DOWN, "Ready=False", "détail", at(0)),
    clocks={Finding.DOWN: Clock(at(0), True, minutes(1.5), True), Finding.NO_GPU: Clock(at(1), failing=False)},
    holds=(Hold(HoldSource.TAG, "2026-12-09T03:44:00Z", at(90), outlived=True),),
    flaws=("odd",),
    any_finding=Clock(at(0), True, minutes(1.5), True),
    exemptions={
        Reporter.EC2: Exemption(SpareReason.STOPPED),
        Reporter.NODECLAIM: Exemption(SpareReason.REBOOTING, at(32)),
    },
    quarantined=True,
    never_well=True,
    loss=Loss(at(6), at(6)),
)
REMOVAL = Removal(
    identity=WHO,
    incident="20261209-0259",
    failed_since=at(0),
    started=at(45),
    drain_until=at(55),
    rung=RemovalAction.DELETE_CLAIM,
    round=at(45),
    at=at(45),
    done=True,
    cordoned=True,
    finding=Finding.DOWN,
    ended=at(56),
    traces=ReceiptSummary(("a/b",), ("clue",), "receipts/x", "error"),
)
OUTAGE = Outage(at(1), ReadFailure(ReadFailureCause.FORBIDDEN, "403"), at(11), at(11))
STATE = LedgerState(
    probe=ProbeState(
        at(46), at(45), 5, 1234, NoticeHistory(True, at(3), at(4), frozenset({"blackout"})), OUTAGE, OUTAGE
    ),
    records={"i-1": RECORD},
    incident=Incident(
        holder="arn:execution",
        claimed_at=at(44),
        steps=3,
        opened_at=at(45),
        due_at=at(60),
        phase=Phase.BACKLOG,
        mails=1,
        backlog=("i-2",),
    ),
    removals={"i-1": REMOVAL},
    quarantines={"i-1": Quarantine(WHO, at(0), "Xid 79", "receipts/y")},
    breaker=Breaker({"i-1": CountedAction("removal", at(45))}, at(45), 2, True),
    reset=Reset("2026-12-01T00:00:00Z", "arn:someone", "2026-12-01T01:00:00Z"),
    pause=Pause("2026-12-09T05:00:00Z", "arn:someone"),
    quotes={"p5.48xlarge": Quote(55.04, at(0))},
)


@pytest.fixture(scope="module")
def aws():
    with mock_aws():
        yield Aws(boto3.Session())


@pytest.fixture
def table(aws):
    client = aws.client("dynamodb")
    client.create_table(
        TableName="ledger",
        KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
        BillingMode="PAY_PER_REQUEST",
    )
    yield Table(aws, "ledger")
    client.delete_table(TableName="ledger")


@pytest.fixture
def ledger(table):
    return Ledger(table)


def write_everything(ledger):
    ledger.release_lease(ledger.take_lease(at(0), LEASE), STATE.probe)
    ledger.save_records({}, STATE.records)
    ledger.change_incident(lambda _: STATE.incident)
    ledger.save_removal(REMOVAL)
    ledger.save_quarantine(STATE.quarantines["i-1"])
    ledger.change_breaker(lambda _: STATE.breaker)
    ledger.reset_breaker(STATE.reset)
    ledger.set_pause(STATE.pause)
    ledger.save_quote("p5.48xlarge", STATE.quotes["p5.48xlarge"])


def test_what_is_written_reads_back_whole(ledger):
    assert ledger.read() == LedgerState()
    write_everything(ledger)
    assert ledger.read() == STATE


def test_doubts_warnings_and_the_last_power_reading_read_back_whole(ledger):
    record = RECORD.with_clock(Clock(at(0), doubts={Doubt.BLACKOUT: at(1), Doubt.GAP: at(9)}))
    incident = Incident(warns=("i-1",), power=PowerReading(("i-1",), at(45)))
    ledger.save_records({}, {"i-1": record})
    ledger.change_incident(lambda _: incident)
    ledger.save_warnings(["i-1", "i-2"], Warned(at(10), in_dry_run=True))
    ledger.drop_warnings(["i-2"])
    assert ledger.read() == LedgerState(
        records={"i-1": record}, incident=incident, warned={"i-1": Warned(at(10), True)}
    )


def test_a_ledger_in_format_1_opens_whole(table, ledger):
    """The file is what a release stored. It is never edited: a later format needs a migration that passes this."""
    table.write_many(json.loads((ROOT / "tests/released/b0e8afe/ledger-format-1.json").read_text()))
    assert ledger.read() == STATE


@pytest.mark.parametrize(
    ("item", "cause"), [({"version": 3, "body": "{}"}, "has format 3"), ({"version": 2, "body": "{"}, "cannot be read")]
)
def test_an_item_that_cannot_be_understood_is_named_and_not_guessed_at(table, ledger, item, cause):
    table.put({"pk": "node", "sk": "i-1", **item})
    with pytest.raises(LedgerError, match=f"node/i-1 {cause}"):
        ledger.read()


@pytest.mark.parametrize("until", [{"N": "1800000000"}, {"BOOL": True}, {"S": ""}])
def test_a_pause_that_was_written_wrongly_by_hand_still_pauses(aws, ledger, until):
    aws.client("dynamodb").put_item(
        TableName="ledger", Item={"pk": {"S": "control"}, "sk": {"S": "pause"}, "until": until}
    )
    assert ledger.pause().is_active(at(0))


def test_one_probe_holds_the_lease_until_it_lets_go_or_must_be_dead(ledger):
    first = ledger.take_lease(at(0), LEASE)
    assert ledger.take_lease(at(1), LEASE) is None
    second = ledger.take_lease(at(2), LEASE)
    ledger.release_lease(first, ProbeState(in_scope=1))
    assert ledger.take_lease(at(3), LEASE) is None
    ledger.release_lease(second, ProbeState(in_scope=2))
    assert ledger.take_lease(at(3), LEASE).probe == ProbeState(in_scope=2)


def test_a_change_that_loses_a_race_is_made_again_on_the_winners_result(ledger):
    def add_one_while_another_does(incident):
        if incident.mails == 0:
            ledger.change_incident(lambda other: changed(other, mails=other.mails + 1))
        return changed(incident, mails=incident.mails + 1)

    assert ledger.change_incident(add_one_while_another_does).mails == 2


def test_a_swap_that_boto3_sends_again_after_it_took_effect_still_succeeds(table):
    item = {"pk": "a", "sk": "b", "revision": "mine"}
    assert table.swap(item, None)
    assert table.swap(item, None)
    assert not table.swap({**item, "revision": "another"}, None)


def test_the_removals_of_a_closed_incident_are_ignored_and_dropped(table, ledger):
    ledger.change_incident(lambda _: STATE.incident)
    ledger.save_removals([REMOVAL, changed(REMOVAL, identity=Identity("i-2"), incident="20260101-0000")])
    assert list(ledger.read().removals) == ["i-1"]
    ledger.drop_closed_removals()
    assert [item["sk"] for item in table.scan() if item["pk"] == "removal"] == ["i-1"]


def puts(*numbers):
    return {"ledger": [{"PutRequest": {"Item": {"pk": {"S": "node"}, "sk": {"N": str(number)}}}} for number in numbers]}


@pytest.fixture
def naps(monkeypatch):
    taken = []
    monkeypatch.setattr("time.sleep", taken.append)
    return taken


def test_writes_go_25_at_a_time_and_unprocessed_items_go_again(naps):
    with stubbed("dynamodb") as (aws, stub):
        stub.add_response("batch_write_item", {"UnprocessedItems": puts(3, 4)}, {"RequestItems": puts(*range(25))})
        stub.add_response("batch_write_item", {"UnprocessedItems": {}}, {"RequestItems": puts(3, 4)})
        stub.add_response("batch_write_item", {}, {"RequestItems": puts(25)})
        Table(aws, "ledger").write_many({"pk": "node", "sk": number} for number in range(26))
    assert len(naps) == 1


def test_items_that_stay_unprocessed_are_an_error(naps):
    with stubbed("dynamodb") as (aws, stub):
        for _ in range(8):
            stub.add_response("batch_write_item", {"UnprocessedItems": puts(1)})
        with pytest.raises(Unwritten):
            Table(aws, "ledger").write_many([{"pk": "node", "sk": 1}])
    assert sum(naps) < 10


def test_every_read_is_consistent_and_a_scan_follows_its_pages():
    key, asked = {"pk": {"S": "a"}, "sk": {"S": "b"}}, {"TableName": "ledger", "ConsistentRead": True}
    with stubbed("dynamodb") as (aws, stub):
        stub.add_response("get_item", {}, {**asked, "Key": key})
        stub.add_response("scan", {"Items": [], "LastEvaluatedKey": key}, asked)
        stub.add_response("scan", {"Items": [key]}, {**asked, "ExclusiveStartKey": key})
        assert Table(aws, "ledger").get(("a", "b")) is None
        assert list(Table(aws, "ledger").scan()) == [{"pk": "a", "sk": "b"}]


def test_only_the_records_that_changed_are_written():
    with stubbed("dynamodb") as (aws, stub):
        gone = {"ledger": [{"DeleteRequest": {"Key": {"pk": {"S": "node"}, "sk": {"S": "i-2"}}}}]}
        stub.add_response("batch_write_item", {}, {"RequestItems": gone})
        Ledger(Table(aws, "ledger")).save_records({"i-1": RECORD, "i-2": RECORD}, {"i-1": RECORD})


def test_a_query_of_several_pages_returns_each_item_as_it_was_stored(table):
    items = [{"pk": "big", "sk": f"{number:02}", "version": 1, "body": '"é\n' * 50_000} for number in range(12)]
    table.write_many(puts=items)
    assert list(table.between("big", "01", "10")) == items[1:11]


def test_a_query_that_is_refused_raises_with_dynamodbs_code(aws):
    with pytest.raises(ClientError, match="ResourceNotFoundException"):
        list(Table(aws, "missing").between("big", "0", "9"))
