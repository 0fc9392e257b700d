"""From the bus to PagerDuty and Slack: for each a queue and a function, outside any VPC."""

from collections.abc import Sequence

import aws_cdk as cdk
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from gpu_backstop.resource_names import EVENT_SOURCE, Destination, DetailType, Variable
from gpu_backstop_cdk.functions import Function
from gpu_backstop_cdk.waivers import waive

_TIMEOUT = cdk.Duration.seconds(25)
_RETRY_AFTER = cdk.Duration.seconds(30)
_ATTEMPTS = 30


class Forwarder(Function):
    def __init__(
        self, scope: Construct, destination: Destination, *, cluster: str, code: lambda_.Code, secret_arn: str
    ) -> None:
        super().__init__(
            scope,
            destination.title(),
            description=f"gpu-backstop: forwards the alerts of {cluster} to {destination}",
            code=code,
            environment={
                Variable.CLUSTER: cluster,
                Variable.DESTINATION: destination.value,
                Variable.SECRET: secret_arn,
            },
            handler="forward",
            memory_mb=512,
            timeout=_TIMEOUT,
        )
        self.destination, self.secret_arn = destination, secret_arn
        undelivered = self._queue("Undelivered")
        waive(undelivered, "SQS3", "This is the dead-letter queue.")
        # In order: a trigger that was retried after its resolve would leave a page open for good.
        self.queue = self._queue("Alerts", sqs.DeadLetterQueue(queue=undelivered, max_receive_count=_ATTEMPTS))
        self.function.add_event_source_mapping("FromQueue", event_source_arn=self.queue.queue_arn, batch_size=1)

    def _queue(self, id: str, dead_letter_queue: sqs.DeadLetterQueue | None = None) -> sqs.Queue:
        return sqs.Queue(
            self,
            id,
            fifo=True,
            content_based_deduplication=True,
            visibility_timeout=_RETRY_AFTER,
            retention_period=cdk.Duration.days(14),
            dead_letter_queue=dead_letter_queue,
            encryption=sqs.QueueEncryption.SQS_MANAGED,
            enforce_ssl=True,
        )


def route_to(scope: Construct, forwarders: Sequence[Forwarder], cluster: str, alarm_arns: Sequence[str]) -> None:
    """By rules. An alarm's OK action would mail at the first deploy."""
    patterns = {
        "OnAlert": events.EventPattern(
            source=[EVENT_SOURCE], detail_type=[DetailType.ALERT.value], detail={"cluster": [cluster]}
        ),
        "OnWatchdog": events.EventPattern(
            source=["aws.cloudwatch"], detail_type=["CloudWatch Alarm State Change"], resources=list(alarm_arns)
        ),
    }
    for id, pattern in patterns.items():
        events.Rule(
            scope,
            id,
            description=f"gpu-backstop: forward the alerts of {cluster}",
            event_pattern=pattern,
            targets=[targets.SqsQueue(forwarder.queue, message_group_id="alerts") for forwarder in forwarders],
        )
