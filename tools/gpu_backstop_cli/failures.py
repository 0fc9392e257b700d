"""Whatever AWS or the cluster answers, a command ends with a clear line and an honest exit code."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import typer
from botocore import exceptions as botocore

from gpu_backstop.adapters.aws import AWS_ERRORS, error_code, error_message
from gpu_backstop.adapters.ec2 import Ec2Error
from gpu_backstop.adapters.items import LedgerError
from gpu_backstop.adapters.kube_http import ClusterError, Conflict
from gpu_backstop.adapters.table import Unwritten
from gpu_backstop.backstop import logger
from gpu_backstop.core.alerts.outages import ReadFailureCause
from gpu_backstop_cli.exits import PROBLEM, UNABLE, Refused, Unable, fail, refusing_bad_input, warn
from gpu_backstop_config.validation_errors import printable

FAILURES = (*AWS_ERRORS, ClusterError, Ec2Error, LedgerError, Unwritten, Unable)

_NO_CREDENTIALS = (botocore.NoCredentialsError, botocore.PartialCredentialsError)
_LAPSED = (botocore.SSOError, botocore.TokenRetrievalError, botocore.CredentialRetrievalError)
_REJECTED = ("ExpiredToken", "RequestExpired", "InvalidClientTokenId", "UnrecognizedClient", "AuthFailure")
_DENIED = ("AccessDenied", "UnauthorizedOperation", "AuthorizationError")
_CLUSTER_SAYS = {
    ReadFailureCause.UNAUTHORIZED: "The cluster does not know you; use a --profile or --context that it does",
    ReadFailureCause.FORBIDDEN: "You lack a right in the cluster",
    ReadFailureCause.UNREACHABLE: "The cluster's API cannot be reached from here",
    ReadFailureCause.UNTRUSTED: "The cluster's certificate is not signed by its CA",
    ReadFailureCause.NO_CLUSTER: "EKS does not describe the cluster",
}
_about = ContextVar("about", default="")


@contextmanager
def reporting_failures(prefix: str = "") -> Iterator[None]:
    with refusing_bad_input():
        try:
            yield
        except Refused as refusal:
            fail(prefix + "\n".join(map(printable, str(refusal).split("\n"))), PROBLEM)
        except FAILURES as error:
            fail(prefix + printable(explain_failure(error)), UNABLE)


@contextmanager
def logs_as_lines() -> Iterator[None]:
    """Code that commands share with the functions logs JSON to standard output, which is for the answer alone."""

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            error = record.exc_info[1] if record.exc_info else None
            why = explain_failure(error) if isinstance(error, Exception) else getattr(record, "why", "")
            warn(": ".join(filter(None, (_about.get(), record.getMessage(), why))))
        return False

    logger.addFilter(divert)
    try:
        yield
    finally:
        logger.removeFilter(divert)


@contextmanager
def warning_about(cluster: str) -> Iterator[None]:
    """Several clusters are read at once, so each one's warnings start with its name."""
    token = _about.set(cluster)
    try:
        yield
    finally:
        _about.reset(token)


def for_each_node(names: Sequence[str], act: Callable[[str], None]) -> None:
    """One node's failure does not stop the others. The command ends with the worst of their exit codes."""
    worst = 0
    for name in names:
        try:
            with reporting_failures(f"{name}: " if len(names) > 1 else ""):
                act(name)
        except typer.Exit as failure:
            worst = max(worst, failure.exit_code)
    if worst:
        raise typer.Exit(worst)


def explain_failure(error: Exception) -> str:
    if isinstance(error, Conflict):
        return "The node changed between the read and the write. Run the command again."
    if isinstance(error, ClusterError):
        return f"{_CLUSTER_SAYS.get(error.blindness.cause, 'The cluster answered with an error')} ({error})."
    if isinstance(error, _NO_CREDENTIALS):
        return "No AWS credentials were found. Sign in, or give --profile."
    if isinstance(error, _LAPSED) or error_code(error).startswith(_REJECTED):
        return f"Your AWS credentials are expired or invalid; sign in again ({error_message(error)})."
    if error_code(error).startswith(_DENIED):
        return f"You lack a right in AWS ({error_message(error)})."
    return error_message(error) if isinstance(error, AWS_ERRORS) else str(error)
