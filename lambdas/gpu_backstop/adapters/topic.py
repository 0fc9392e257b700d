"""The SNS topic that mails people."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpu_backstop.adapters.aws import Aws
from gpu_backstop.core.mail.message import Mail


@dataclass(frozen=True, slots=True)
class Subscription:
    protocol: str
    endpoint: str
    arn: str | None  # None unless it is confirmed


class Topic:
    def __init__(self, aws: Aws, arn: str) -> None:
        self._aws = aws
        self._arn = arn

    def publish(self, mail: Mail) -> None:
        self._aws.client("sns").publish(
            TopicArn=self._arn,
            Subject=mail.subject,
            Message=mail.body,
            MessageAttributes={
                name: {"DataType": "String", "StringValue": value} for name, value in mail.attributes.items()
            },
        )

    def subscriptions(self) -> list[Subscription]:
        """Until it is confirmed, a subscription has the word `PendingConfirmation` for an ARN."""
        pages = self._aws.client("sns").get_paginator("list_subscriptions_by_topic").paginate(TopicArn=self._arn)
        return [
            Subscription(one["Protocol"], one["Endpoint"], arn if arn.startswith("arn:") else None)
            for page in pages
            for one in page["Subscriptions"]
            for arn in [one["SubscriptionArn"]]
        ]


def unconfirmed(addresses: Iterable[str], subscriptions: Iterable[Subscription]) -> list[str]:
    confirmed = {one.endpoint.lower() for one in subscriptions if one.arn}
    return [address for address in dict.fromkeys(addresses) if address.lower() not in confirmed]
