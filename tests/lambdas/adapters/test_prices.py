import json

import pytest

from gpu_backstop.adapters.aws import Timeouts
from gpu_backstop.adapters.prices import Prices
from gpu_backstop.core.health.records import Identity
from tests.lambdas.adapters.stubs import stubbed
from tests.lambdas.core.builders import at, changed

P5 = Identity("i-1", instance_type="p5.48xlarge", zone="eu-west-1a")


def product(**price):
    return json.dumps(
        {"terms": {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": {"pricePerUnit": price}}}}}}
    )


@pytest.mark.parametrize(
    ("products", "expected"),
    [
        ([product(USD="61.5000000000")], 61.5),
        ([product(USD="0.0000000000")], None),
        ([product(CNY="400")], None),
        (["{"], None),
        ([], None),
    ],
)
def test_only_a_positive_price_in_dollars_is_believed(products, expected):
    with stubbed("pricing", Timeouts.BRIEF, "us-east-1") as (aws, stub):
        stub.add_response("get_products", {"PriceList": products})
        assert Prices(aws, "aws", "eu-west-1").usd_per_hour(P5, at(0)) == expected


def test_a_refusal_is_no_price():
    with stubbed("pricing", Timeouts.BRIEF, "us-east-1") as (aws, stub):
        stub.add_client_error("get_products", "AccessDeniedException")
        assert Prices(aws, "aws", "eu-west-1").usd_per_hour(P5, at(0)) is None


def test_spot_is_priced_in_its_zone():
    asked = {
        "InstanceTypes": ["p5.48xlarge"],
        "AvailabilityZone": "eu-west-1a",
        "ProductDescriptions": ["Linux/UNIX"],
        "StartTime": at(0),
    }
    with stubbed("ec2", Timeouts.BRIEF) as (aws, stub):
        stub.add_response("describe_spot_price_history", {"SpotPriceHistory": [{"SpotPrice": "19.25"}]}, asked)
        assert Prices(aws, "aws", "eu-west-1").usd_per_hour(changed(P5, spot=True), at(0)) == 19.25


@pytest.mark.parametrize(("partition", "spot"), [("aws-us-gov", False), ("aws-cn", False), ("aws-cn", True)])
def test_a_partition_with_no_prices_in_dollars_is_not_asked(partition, spot):
    assert Prices(None, partition, "x").usd_per_hour(changed(P5, spot=spot), at(0)) is None
