"""Whether a mail would reach anyone, and go on doing so."""

from gpu_backstop.adapters.aws import items_of
from gpu_backstop.adapters.topic import Subscription, unconfirmed
from gpu_backstop.core.mail.watchdog import RESTORE
from gpu_backstop.core.wording import count, join_first
from gpu_backstop.resource_names import Watchdog, alarm_name
from gpu_backstop_cli.checks import Grade
from gpu_backstop_cli.doctor.subject import Subject, Verdict

_KEY_OF_SNS = "alias/aws/sns"


def subscribers(subject: Subject) -> Verdict:
    listed = subject.deployment.backstop.topic.subscriptions()
    wanted = [one.endpoint for one in listed if one.protocol == "email"]
    unheard = unconfirmed([*wanted, *(subject.settings.emails if subject.settings else ())], listed)
    command = f"gpu-backstop confirm {subject.target.flags}"
    confirm = f"Copy the link in the mail from AWS Notifications, do not follow it, and run `{command}`."
    confirmed = [one for one in listed if one.arn]
    if unheard or not confirmed:
        fix = [f"{confirm} To have it sent again:", *(_subscribe(subject, one) for one in unheard or ["YOUR_ADDRESS"])]
        if confirmed:
            return Verdict(Grade.WARN, f"Not confirmed, so not mailed: {join_first(unheard)}.", fix)
        return Verdict(Grade.FAIL, "Nobody has confirmed a subscription, so every mail is lost.", fix)
    if exposed := [one for one in confirmed if one.protocol == "email" and not _is_guarded(subject, one)]:
        again = (
            line
            for one in exposed
            for line in (
                subject.command("sns", "unsubscribe", "--subscription-arn", one.arn or ""),
                _subscribe(subject, one.endpoint),
            )
        )
        who = join_first([one.endpoint for one in exposed])
        detail = f"Any reader or mail scanner can unsubscribe {who}, by the link in each mail."
        return Verdict(Grade.WARN, detail, ["Subscribe again:", *again, confirm])
    return Verdict(Grade.PASS, f"{count(len(confirmed), 'subscriber')} confirmed.")


def alarms(subject: Subject) -> Verdict:
    resources = subject.deployment.resources
    restore = [RESTORE[subject.deploy_with]]
    failed = (destination.watchdog for destination in resources.forwarder_logs)
    watchdogs = [alarm_name(subject.cluster, what) for what in (*Watchdog, *failed)]
    paginator = subject.aws.client("cloudwatch").get_paginator("describe_alarms")
    pages = paginator.paginate(AlarmNames=[resources.alarm, *watchdogs])
    found = {alarm["AlarmName"]: alarm for alarm in items_of(pages, "MetricAlarms")}
    if missing := [name for name in (resources.alarm, *watchdogs) if name not in found]:
        return Verdict(Grade.FAIL, f"Deleted: {', '.join(missing)}.", restore)
    if muted := [name for name in watchdogs if not found[name]["ActionsEnabled"]]:
        enable = subject.command("cloudwatch", "enable-alarm-actions", "--alarm-names", *muted)
        return Verdict(Grade.FAIL, f"Actions are off, so no mail comes from: {', '.join(muted)}.", [enable])
    if edited := [name for name in watchdogs if resources.topic_arn not in found[name]["AlarmActions"]]:
        return Verdict(Grade.FAIL, f"The topic is not among the actions of: {', '.join(edited)}.", restore)
    topic = subject.aws.client("sns").get_topic_attributes(TopicArn=resources.topic_arn)["Attributes"]
    if topic.get("KmsMasterKeyId", "").endswith(_KEY_OF_SNS):
        fix = "Encrypt the topic with a key of your own, whose policy lets cloudwatch.amazonaws.com use it."
        return Verdict(Grade.FAIL, f"The topic's key is {_KEY_OF_SNS}, which no alarm can use to mail.", [fix])
    return Verdict(Grade.PASS, f"All {len(found)} exist, with their actions on. `gpu-backstop test` sends one's mail.")


def _is_guarded(subject: Subject, subscription: Subscription) -> bool:
    answer = subject.aws.client("sns").get_subscription_attributes(SubscriptionArn=subscription.arn or "")
    return answer["Attributes"].get("ConfirmationWasAuthenticated") == "true"


def _subscribe(subject: Subject, address: str) -> str:
    topic = ("--topic-arn", subject.deployment.resources.topic_arn)
    return subject.command("sns", "subscribe", *topic, "--protocol", "email", f"--notification-endpoint={address}")
