"""For a resource of the template: what AWS should hold, and what moto does hold."""

import json

import yaml

from gpu_backstop_drill.aws.template import resources_of

_NAME_ATTRIBUTES = ("function_name", "alarm_name", "dashboard_name", "bucket", "name")


def resolved(template, attributes_of):
    """The template's resources, under the names that Terraform gave them. Each is (type, attributes, properties)."""
    found = resources_of(template, "made-up")
    real = {}
    for resource in (one for one in found if one.name.endswith("made-up")):
        attributes = attributes_of(resource.logical_id)
        name = next((attributes[key] for key in _NAME_ATTRIBUTES if key in attributes), "")
        real[resource.name] = attributes["id"] if resource.type == "AWS::EC2::SecurityGroup" else name
    for resource in found:
        text = json.dumps(resource.properties)
        for made_up, name in real.items():
            text = text.replace(made_up, name)
        yield resource.type.removeprefix("AWS::"), attributes_of(resource.logical_id), json.loads(text)


def _but(properties, *keys):
    return {key: value for key, value in properties.items() if key not in ("Tags", *keys)}


def _both(wanted, found):
    return wanted, {key: found.get(key) for key in wanted}


def _role(aws, it, properties):
    role = aws("iam").get_role(RoleName=it["name"])["Role"]
    return _both(properties, role | {"PermissionsBoundary": role["PermissionsBoundary"]["PermissionsBoundaryArn"]})


def rights(aws, role):
    """The statements of all its policies."""
    iam, whose = aws("iam"), {"RoleName": role}
    inline = (iam.get_role_policy(**whose, PolicyName=name) for name in iam.list_role_policies(**whose)["PolicyNames"])
    attached = (
        iam.get_policy_version(PolicyArn=policy["PolicyArn"], VersionId="v1")["PolicyVersion"]
        for policy in iam.list_attached_role_policies(**whose)["AttachedPolicies"]
    )
    documents = [*(one["PolicyDocument"] for one in inline), *(one["Document"] for one in attached)]
    return [statement for document in documents for statement in document["Statement"]]


def _function(aws, it, properties):
    found = aws("lambda").get_function_configuration(FunctionName=it["function_name"])
    found["VpcConfig"] = _but(found.get("VpcConfig", {}), "VpcId", "Ipv6AllowedForDualStack")
    return _both(_but(properties, "Code", "LoggingConfig"), found)  # moto forgets the latter


def _invoke_config(aws, _, properties):
    which = {key: properties[key] for key in ("FunctionName", "Qualifier")}
    found = aws("lambda").get_function_event_invoke_config(**which)
    return _both(_but(properties, *which), found)


def _alarm(aws, it, properties):
    [found] = aws("cloudwatch").describe_alarms(AlarmNames=[it["alarm_name"]])["MetricAlarms"]
    wanted = _but(properties, "WarmUpConfiguration")
    for queries in (wanted.get("Metrics", []), found.get("Metrics", [])):
        queries.sort(key=lambda query: query["Id"])
        for query in (query for query in queries if "MetricStat" in query):
            query["MetricStat"]["Metric"]["Dimensions"].sort(key=lambda dimension: dimension["Name"])
    return _both(wanted, found)


def _rule(aws, it, properties):
    found = aws("events").describe_rule(Name=it["name"])
    found["Targets"] = aws("events").list_targets_by_rule(Rule=it["name"])["Targets"]
    wanted = _but(properties)
    for rule in (wanted, found):  # the module names a target after what it leads to
        rule["Targets"] = sorted((_but(target, "Id") for target in rule["Targets"]), key=lambda target: target["Arn"])
    return _both(wanted, found | {"EventPattern": json.loads(found.get("EventPattern", "0"))})


def _state_machine(aws, it, properties):
    found = aws("stepfunctions").describe_state_machine(stateMachineArn=it["arn"])
    return _but(properties), {"DefinitionString": found["definition"], "RoleArn": found["roleArn"]}


def _parameter(aws, _, properties):
    return _both(_but(properties, "Description"), aws("ssm").get_parameter(Name=properties["Name"])["Parameter"])


def _runbook(aws, _, properties):
    found = aws("ssm").get_document(Name=properties["Name"], DocumentFormat="YAML")
    return _both(_but(properties, "UpdateMethod"), found | {"Content": yaml.safe_load(found["Content"])})


def _table(aws, it, properties):
    table, which = aws("dynamodb").describe_table(TableName=it["name"])["Table"], {"TableName": it["name"]}
    expiry = aws("dynamodb").describe_time_to_live(**which)["TimeToLiveDescription"]["AttributeName"]
    backups = aws("dynamodb").describe_continuous_backups(**which)["ContinuousBackupsDescription"]
    return (
        (properties["KeySchema"], properties["SSESpecification"]["KMSMasterKeyId"], "expires"),
        "PointInTimeRecoverySpecification" in properties,
    ), (
        (table["KeySchema"], table["SSEDescription"]["KMSMasterKeyArn"], expiry),
        backups["PointInTimeRecoveryDescription"]["PointInTimeRecoveryStatus"] == "ENABLED",
    )


def _queue(aws, it, properties):
    found = aws("sqs").get_queue_attributes(QueueUrl=it["url"], AttributeNames=["All"])["Attributes"]
    return _both(_but(properties), {key: yaml.safe_load(value) for key, value in found.items()})


def _queue_policy(aws, it, properties):
    found = aws("sqs").get_queue_attributes(QueueUrl=it["queue_url"], AttributeNames=["Policy"])["Attributes"]
    return properties["PolicyDocument"], json.loads(found["Policy"])


def _topic_policy(aws, _, properties):
    found = aws("sns").get_topic_attributes(TopicArn=properties["Topics"][0])["Attributes"]
    return properties["PolicyDocument"], json.loads(found["Policy"])


def _subscription(aws, it, properties):
    return _both(properties, aws("sns").get_subscription_attributes(SubscriptionArn=it["arn"])["Attributes"])


def _bucket_policy(aws, _, properties):
    return properties["PolicyDocument"], json.loads(aws("s3").get_bucket_policy(Bucket=properties["Bucket"])["Policy"])


def _dashboard(aws, _, properties):
    found = aws("cloudwatch").get_dashboard(DashboardName=properties["DashboardName"])
    return json.loads(properties["DashboardBody"]), json.loads(found["DashboardBody"])


COMPARISONS = {
    "CloudWatch::Alarm": _alarm,
    "CloudWatch::Dashboard": _dashboard,
    "DynamoDB::Table": _table,
    "Events::Rule": _rule,
    "IAM::Role": _role,
    "Lambda::EventInvokeConfig": _invoke_config,
    "Lambda::Function": _function,
    "S3::BucketPolicy": _bucket_policy,
    "SNS::Subscription": _subscription,
    "SNS::TopicPolicy": _topic_policy,
    "SQS::Queue": _queue,
    "SQS::QueuePolicy": _queue_policy,
    "SSM::Document": _runbook,
    "SSM::Parameter": _parameter,
    "StepFunctions::StateMachine": _state_machine,
}
