"""The SNS topic that mails people."""

from gpu_backstop.adapters.aws import Aws
from gpu_backstop.core.mail.message import Mail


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

    def has_confirmed_subscriber(self) -> bool:
        """Until it is confirmed, a subscription has the word `PendingConfirmation` for an ARN."""
        pages = self._aws.client("sns").get_paginator("list_subscriptions_by_topic").paginate(TopicArn=self._arn)
        return any(entry["SubscriptionArn"].startswith("arn:") for page in pages for entry in page["Subscriptions"])
