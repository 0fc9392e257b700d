import pytest

from gpu_backstop.core.costs.pricing import PriceBook, Quote, Rate, stale_quotes
from gpu_backstop.core.fleet.model import InstanceState
from gpu_backstop.core.health.records import Identity
from tests.lambdas.core.builders import at, changed, instance, machine, policy, scan

P5 = Identity("i-1", instance_type="p5.48xlarge", zone="us-east-1a")
SPOT = changed(P5, spot=True)
QUOTES = {"p5.48xlarge": Quote(60, at(0)), "p5.48xlarge spot us-east-1a": Quote(20, at(0))}


def records(*machines):
    return list(scan(machines, 30)[1].values())


def test_your_price_beats_awss_which_beats_the_list():
    assert PriceBook(policy(prices={"p5.48xlarge": 40}), quotes=QUOTES).rate(P5) == Rate(40, "your prices")
    assert PriceBook(policy(), quotes=QUOTES).rate(P5) == Rate(60, "on-demand")
    assert PriceBook(policy(), quotes=QUOTES).rate(SPOT) == Rate(20, "spot")
    assert PriceBook(policy(), quotes={"p5.48xlarge": Quote(None, at(0))}).rate(P5).usd_per_hour == 55.04


def test_the_list_says_where_it_does_not_fit():
    assert (
        PriceBook(policy(), "eu-west-1").rate(SPOT).basis == "us-east-1 on-demand list of 2026-07-20; spot costs less"
    )


def test_an_unknown_price_is_not_zero_and_reserved_capacity_is_idle():
    failed = records(
        machine(1),
        machine(2, type="p9.48xlarge"),
        changed(machine(3, type="g5.xlarge"), instance=instance(3, reserved=True)),
        changed(machine(4), instance=instance(4, InstanceState.STOPPED)),
    )
    bill = PriceBook(policy()).bill_for(failed, at(30))
    assert (bill.usd_per_hour, bill.usd_so_far) == (55.04, 27.52)
    assert (bill.idle_usd_per_hour, bill.idle_usd_so_far) == (1.006, 0.503)
    assert bill.unpriced == ("p9.48xlarge",)


def test_the_dearest_come_first_and_an_unknown_price_before_them():
    failed = records(machine(1, type="g5.xlarge"), machine(10), machine(9), machine(4, type="p9.48xlarge"))
    assert [r.identity.name for r in PriceBook(policy()).dearest_first(failed)] == ["gpu-4", "gpu-9", "gpu-10", "gpu-1"]


@pytest.mark.parametrize(
    ("spot", "usd", "age", "stale"),
    [(False, 60, 1439, 0), (False, 60, 1440, 1), (False, None, 59, 0), (False, None, 60, 1), (True, 20, 60, 1)],
)
def test_a_price_is_asked_for_daily_and_hourly_if_it_is_spot_or_unknown(spot, usd, age, stale):
    failed = records(*(changed(machine(number), instance=instance(number, spot=spot)) for number in (1, 2)))
    assert len(stale_quotes(failed, dict.fromkeys(QUOTES, Quote(usd, at(0))), policy(), at(age))) == stale


def test_a_price_of_your_own_is_never_asked_for():
    assert stale_quotes(records(machine()), {}, policy(), at(0))
    assert not stale_quotes(records(machine()), {}, policy(prices={"p5.48xlarge": 40}), at(0))


def test_a_recovering_node_costs_nothing():
    recovering = changed(records(machine())[0], fault=None)
    assert PriceBook(policy()).bill_for([recovering], at(30)).usd_per_hour == 0


def test_no_price_is_asked_for_what_is_not_an_ec2_instance_of_a_known_type():
    assert not stale_quotes(records(machine(type="")), {}, policy(), at(0))
    assert not stale_quotes(records(machine(instance_id=None)), {}, policy(), at(0))
