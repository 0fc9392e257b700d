"""Every AWS call made in this process ends here, before it is signed or sent."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, ClassVar
from unittest import mock

import boto3
import botocore.session
from botocore import xform_name
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ReadTimeoutError
from botocore.handlers import BUILTIN_HANDLERS
from botocore.httpsession import URLLib3Session
from botocore.loaders import create_loader

from gpu_backstop_drill.aws import stock
from gpu_backstop_drill.aws.iam import Iam
from gpu_backstop_drill.aws.requests import AwsError, AwsRequest, NotModelled
from gpu_backstop_drill.calls import STATE_MACHINE, Call, Calls, Killed, ServerError, Throttled, TimedOut
from gpu_backstop_drill.clock import Clock
from gpu_backstop_drill.site import OPERATOR, REGION, DrillFailed, Identity, Json

_THROTTLING = {
    "ec2": ("RequestLimitExceeded", 503),
    "s3": ("SlowDown", 503),
    "sns": ("Throttled", 429),
    "lambda": ("TooManyRequestsException", 429),
}
_shared_loader = cache(create_loader)  # reading EC2's service model takes longer than a whole scenario


class FunctionDied(BaseException):
    """Not an Exception, as no handler can catch its own death."""


@cache
def session_of(identity: Identity) -> boto3.Session:
    return boto3.Session(identity.access_key, identity.secret_key, region_name=REGION)


@cache
def client_of(identity: Identity, service: str) -> Any:
    """A boto3 client. It reaches whichever drill is open."""
    return session_of(identity).client(service)  # type: ignore[call-overload]


class Gateway:
    open: ClassVar["Gateway | None"] = None

    def __init__(self, clock: Clock, calls: Calls, iam: Iam, report: Callable[[str], None]) -> None:
        self.models: dict[str, object] = {}  # by service; a method is named as on the boto3 client
        self.down: set[str] = set()  # services that fail for the stack's roles
        self._identities = {OPERATOR.access_key: OPERATOR}
        self._clock, self._calls, self._iam, self._report = clock, calls, iam, report
        # moto's conditional writes are not atomic across threads.
        self.lock = threading.RLock()

    def admit(self, identity: Identity) -> Identity:
        self._identities[identity.access_key] = identity
        return identity

    @contextmanager
    def installed(self) -> Iterator[None]:
        # A client without our handlers may have a connection open already, which the seal would not notice.
        unsent = DrillFailed("a boto3 client whose session was made before the drill was imported cannot be used in it")
        with (
            mock.patch.object(URLLib3Session, "send", side_effect=unsent),
            stock.empty_account(),
            mock.patch.object(Gateway, "open", self),
            mock.patch.object(botocore.session, "create_loader", _shared_loader),
            mock.patch.object(boto3, "DEFAULT_SESSION", None),
        ):
            yield

    def answer(self, operation: Any, params: Json, serialized: Json, access_key: str) -> tuple[AWSResponse, Json]:
        request = AwsRequest(
            self._identities.get(access_key, OPERATOR),
            operation.service_model.service_name,
            operation.name,
            params,
            partial(stock.ask, operation, serialized),
        )
        status, answer = self._respond(request, serialized["url"])
        metadata = {"RequestId": "drill", "HTTPStatusCode": status, "HTTPHeaders": {}, "RetryAttempts": 0}
        return AWSResponse(serialized["url"], status, {}, None), {"ResponseMetadata": metadata, **answer}  # type: ignore[arg-type]

    def _respond(self, request: AwsRequest, url: str) -> tuple[int, Json]:
        call = Call(request.identity.name, request.service, request.operation, request.params, self._clock.now())
        try:
            return 200, self._calls.make(call, partial(self._serve, request))
        except Killed:
            raise FunctionDied from None
        except TimedOut:
            if call.caller != STATE_MACHINE:
                raise ReadTimeoutError(endpoint_url=url) from None
            error = AwsError("SdkClientException", "Read timed out", 504)
        except Throttled:
            code, status = _THROTTLING.get(request.service, ("ThrottlingException", 400))
            error = AwsError(code, "Rate exceeded", status)
        except ServerError:
            error = AwsError("InternalError", "An internal error has occurred", 500)
        except AwsError as refusal:
            error = refusal
        return error.status, {**error.more, "Error": {"Code": error.code, "Message": error.message}}

    def _serve(self, request: AwsRequest) -> Json:
        who, what = request.identity, f"{request.service}:{request.operation}"
        if denied := self._iam.first_denied(request):
            self._report(f"the {who.name} role is not granted {denied.action} on {denied.resource}")
            code = "UnauthorizedOperation" if request.service == "ec2" else "AccessDeniedException"
            raise AwsError(code, f"{who.role_arn} is not authorized to perform: {denied.action}", 403)
        if request.service in self.down and who.role_arn:
            raise AwsError("ServiceUnavailable", "The service is unavailable. Please try again shortly.", 503)
        serve: Callable[[AwsRequest], Json]
        serve = getattr(self.models.get(request.service), xform_name(request.operation), lambda _: request.ask_moto())
        try:
            if request.service == "lambda":  # its handler makes calls of its own, from other threads
                return serve(request)
            with self.lock:
                return serve(request)
        except NotModelled as error:
            self._report(f"the {who.name} called {what}, and the drill does not model {error}")
            raise AwsError("NotModelled", f"the drill does not model {error}", 501) from None


def _keep_params(params: Json, context: Json, **_: object) -> None:
    context["drill_params"] = params


def _answer(model: Any, params: Json, context: Json, request_signer: Any, **_: object) -> object:
    """botocore sends nothing if a handler has the answer."""
    if Gateway.open is None:
        return None
    credentials = request_signer.get_auth_instance(request_signer.signing_name, REGION, "v4").credentials
    return Gateway.open.answer(model, context["drill_params"], params, credentials.access_key)


# For every session made from here on, since some outlive a drill.
BUILTIN_HANDLERS.extend([("before-parameter-build", _keep_params), ("before-call", _answer)])
