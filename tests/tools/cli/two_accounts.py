"""Backstops in two accounts of moto, each reached by a profile. Their ledgers are written here, as no probe runs."""

import os
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import boto3
import time_machine
from botocore.loaders import create_loader
from moto import mock_aws

from gpu_backstop.adapters.aws import Aws
from gpu_backstop.adapters.failure_table import FailureTable
from gpu_backstop.adapters.items import encode
from gpu_backstop.adapters.ledger import Ledger
from gpu_backstop.adapters.table import Table
from gpu_backstop.core.alerts.outages import Outage, ReadFailure, ReadFailureCause
from gpu_backstop.core.failures.failure import Ending, Failure
from gpu_backstop.core.ledger_state import ProbeState
from gpu_backstop.core.policy import Finding, Policy
from gpu_backstop.resource_names import Resources, failures_table, policy_parameter, resources_parameter
from gpu_backstop_drill.seal import environment
from tests.lambdas.core.builders import at, ledger, machine, minutes

ML, LAB = "111122223333", "044455556666"
US, EU = "us-east-1", "eu-west-1"
NOW = at(30)
PROBE = ProbeState(last_run=NOW, last_seen=NOW, in_scope=8)
BLIND = replace(PROBE, last_seen=at(9), cluster=Outage(at(10), ReadFailure(ReadFailureCause.UNREACHABLE, "no\x1b[2J")))
FAILURE = Failure("i-1", "n", "=gpu", "t", Finding.DOWN, at(-120), at(-60), minutes(60), Ending.GONE, 40, "b")

_ROLES = {"ml": ML, "ml-admin": ML, "lab": LAB}
_CONFIG = """\
[profile me]
aws_access_key_id = testing
aws_secret_access_key = testing
[profile lapsed]
sso_session = gpu-backstop-tests
sso_account_id = 777788889999
sso_role_name = ops
[sso-session gpu-backstop-tests]
sso_start_url = https://sso.invalid/start
sso_region = us-east-1
""" + "".join(
    f"[profile {name}]\nsource_profile = me\nrole_arn = arn:aws:iam::{account}:role/ops\n"
    for name, account in _ROLES.items()
)


@contextmanager
def two_accounts(folder):
    """The usual credentials are for a third account, which is empty."""
    (folder / "config").write_text(_CONFIG)
    variables = {"AWS_CONFIG_FILE": os.fspath(folder / "config"), "MOTO_ACCOUNT_ID": None}
    one_loader = mock.patch("botocore.session.create_loader", cache(create_loader))  # or each session reads the models
    with environment(variables), one_loader, time_machine.travel(NOW, tick=False), mock_aws():
        _deploy("ml", US, "prod", failed=2, ended=[FAILURE])
        _deploy("ml", US, "staging", dry_run=True)
        _deploy("lab", US, "prod", failed=1)
        _deploy("lab", US, "blind", probe=BLIND)
        _deploy("lab", US, "garbled", probe="not a probe's state")
        _deploy("lab", EU, "research", ended=[FAILURE])
        yield


def _deploy(profile, region, cluster, *, failed=0, ended=(), probe=PROBE, **policy):
    aws = Aws(boto3.Session(profile_name=profile, region_name=region))
    for name in (cluster, failures_table(cluster)):
        aws.client("dynamodb").create_table(
            TableName=name,
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
            AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("pk", "sk")],
            BillingMode="PAY_PER_REQUEST",
        )
    arn = f"arn:aws:sns:{region}:{_ROLES[profile]}:{cluster}"
    required = (key for key, field in Resources.model_fields.items() if field.is_required())
    names = {key: arn if key.endswith("_arn") else cluster for key in required}
    resources = Resources(**names | {"cluster_access": "rbac"})
    for name, value in (
        (resources_parameter(cluster), resources),
        (policy_parameter(cluster), Policy(cluster=cluster, **policy)),
    ):
        aws.client("ssm").put_parameter(Name=name, Value=value.model_dump_json(exclude_defaults=True), Type="String")
    table = Table(aws, cluster)
    table.put(encode(("control", "probe"), probe))
    _, state = ledger([machine(number + 1) for number in range(failed)], 30)
    Ledger(table).save_records({}, state.records)
    FailureTable(Table(aws, failures_table(cluster))).save(ended)
