import os
import socket
import time
from unittest import mock

import boto3
import pytest
from botocore import handlers

from gpu_backstop_drill import verdict
from gpu_backstop_drill.loopback import Response, listening
from gpu_backstop_drill.seal import environment, sealed
from gpu_backstop_drill.site import ACCOUNT, DrillFailed
from tests.tools.drill.worlds import outage, world_of


def test_nothing_in_the_users_environment_steers_a_drill(tmp_path):
    strays = []
    with listening(lambda request: strays.append(request) or Response(500, b"")) as decoy:
        config = tmp_path / "config"
        config.write_text(f"[default]\nendpoint_url = {decoy}\nregion = eu-west-1\n")
        urls = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_CONTAINER_CREDENTIALS_FULL_URI"]
        users = dict.fromkeys([*urls, "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "ALL_PROXY"], decoy) | {
            "AWS_PROFILE": "production",
            "AWS_SESSION_TOKEN": "users-own",
            "AWS_REGION": "eu-west-1",
            "AWS_CONFIG_FILE": str(config),
            "AWS_USE_FIPS_ENDPOINT": "true",
            "KUBECONFIG": str(config),
            "POWERTOOLS_SERVICE_NAME": "users-own",
            "POWERTOOLS_METRICS_DISABLED": "true",
            "TZ": "Asia/Tokyo",
        }
        expect = {"opened_by": "alarm", "mails": ["incident 5"], "nodes": {"gpu-1": "any"}, "mentions": ["02:19"]}
        settings = {"alert_after": "5m", "repeat_every": "2m", "settle": "1m"}
        with environment(users):
            before = dict(os.environ)
            with world_of(outage(minutes=5, settings=settings, expect=expect)) as world:
                world.finish()
                assert verdict.failures(world) == []
                assert time.localtime().tm_hour == 2
                assert not users.items() & world.environment.items()
            assert dict(os.environ) == before
    assert strays == []


def test_a_client_made_before_the_drill_sends_nothing_in_it():
    strays = []
    with listening(lambda request: strays.append(request) or Response(500, b"")) as decoy:

        def client():
            return boto3.Session("users", "own", region_name="us-east-1").client("sts", endpoint_url=decoy)

        since_the_import = client()
        stock = [entry for entry in handlers.BUILTIN_HANDLERS if "drill" not in getattr(entry[1], "__module__", "")]
        with mock.patch.object(handlers, "BUILTIN_HANDLERS", stock):
            before_the_import = client()
        with world_of(outage(minutes=5)):
            assert since_the_import.get_caller_identity()["Account"] == ACCOUNT
            with pytest.raises(DrillFailed, match="before the drill was imported"):
                before_the_import.get_caller_identity()
    assert strays == []


def test_no_name_but_loopback_is_resolved():
    with mock.patch.object(socket, "getaddrinfo") as resolver, sealed():
        with pytest.raises(socket.gaierror, match=r"reaches only 127\.0\.0\.1"):
            socket.getaddrinfo("cluster.invalid", 443)
        socket.getaddrinfo("127.0.0.1", 443)
    resolver.assert_called_once_with("127.0.0.1", 443)
