"""The way into an EKS cluster: its endpoint, its CA, and a token made from our AWS credentials."""

import base64
import time
from collections.abc import Mapping
from threading import Lock
from typing import Any

from kubernetes.client import Configuration

from gpu_backstop.adapters.aws import AWS_ERRORS, Aws, error_message
from gpu_backstop.adapters.kube_http import ClusterError, Connection, connect
from gpu_backstop.core.alerts.outages import ReadFailureCause

_CLUSTER_HEADER = "x-k8s-aws-id"
_RENEW_AFTER_SECONDS = 600  # EKS honours a token for 15 minutes, whatever its URL says


class Tokens:
    """A token is a presigned GetCallerIdentity URL, bound to one cluster by a signed header. Signing calls nobody."""

    def __init__(self, aws: Aws, cluster: str) -> None:
        self._sts = aws.session.client("sts")
        self._sts.meta.events.register("before-sign.sts.GetCallerIdentity", self._name_cluster)
        self._cluster = cluster
        self._lock = Lock()
        self._token = ""
        self._signed_at = 0.0

    def authorization(self) -> str:
        with self._lock:
            if not 0 <= time.time() - self._signed_at < _RENEW_AFTER_SECONDS:
                url = self._sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
                self._token = "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")
                self._signed_at = time.time()
            return f"Bearer {self._token}"

    def _name_cluster(self, request: Any, **_: object) -> None:
        request.headers[_CLUSTER_HEADER] = self._cluster


def connect_to_eks(aws: Aws, cluster: str) -> Connection:
    try:
        described = aws.client("eks").describe_cluster(name=cluster)["cluster"]
    except AWS_ERRORS as error:
        raise ClusterError(ReadFailureCause.NO_CLUSTER, error_message(error)) from error
    endpoint, authority = described.get("endpoint"), described.get("certificateAuthority", {}).get("data")
    if not (endpoint and authority):
        raise ClusterError(
            ReadFailureCause.NO_CLUSTER, f"the cluster is {described.get('status')} and has no endpoint yet"
        )
    configuration = Configuration(host=endpoint, ca_cert_data=base64.b64decode(authority).decode())
    return connect(configuration, Tokens(aws, cluster).authorization, compressed=not _is_open_to_all(described))


def _is_open_to_all(described: Mapping[str, Any]) -> bool:
    """If not, we come from a VPC, where NAT gateways and crossings between zones are paid by the gigabyte."""
    access = described.get("resourcesVpcConfig", {})
    return bool(access.get("endpointPublicAccess")) and "0.0.0.0/0" in access.get("publicAccessCidrs", ())
