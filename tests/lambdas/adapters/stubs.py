"""Real boto3 clients that answer from a list. botocore checks each request and answer against AWS's own API model."""

from contextlib import contextmanager
from functools import cache

import boto3
from botocore.stub import Stubber

from gpu_backstop.adapters.aws import Aws, Timeouts


@contextmanager
def stubbed(service, patience=Timeouts.NORMAL, region=None):
    aws = Aws(_session())
    with Stubber(aws.client(service, patience, region)) as stub:
        yield aws, stub
        stub.assert_no_pending_responses()


@cache
def _session():
    return boto3.Session(region_name="eu-west-1")
