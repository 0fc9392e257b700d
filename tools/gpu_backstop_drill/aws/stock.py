"""The services that moto provides as it comes, called without a socket."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore.awsrequest import AWSPreparedRequest, AWSResponse, create_request_object
from botocore.endpoint import convert_to_response_dict
from botocore.parsers import create_parser
from moto.core.base_backend import BackendDict
from moto.core.botocore_stubber import BotocoreStubber, MockRawResponse
from moto.core.model_instances import reset_model_data

from gpu_backstop_drill.aws.requests import AwsError, NotModelled
from gpu_backstop_drill.loopback import Response
from gpu_backstop_drill.site import REGION, Json

SERVICES = ("dynamodb", "s3", "sns", "ssm")


@contextmanager
def empty_account() -> Iterator[None]:
    BackendDict.reset()
    try:
        yield
    finally:
        BackendDict.reset()
        reset_model_data()


def send(method: str, url: str, headers: Any, body: Any) -> Response:
    answered = BotocoreStubber().process_request(AWSPreparedRequest(method, url, headers, body, stream_output=False))
    assert answered, f"{url} is not an address of AWS"
    status, answer_headers, answer = answered
    text_headers = {name: str(value) for name, value in dict(answer_headers).items()}
    return Response(int(status), answer.encode() if isinstance(answer, str) else answer, text_headers)


def ask(operation: Any, request_dict: Json) -> Json:
    """moto's answer to a request that botocore has serialized."""
    model = operation.service_model
    if model.service_name not in SERVICES:
        raise NotModelled("that call")
    request = create_request_object(request_dict).prepare()
    # Nothing is signed here. Without this, moto's S3 sees an anonymous caller.
    request.headers["Authorization"] = f"AWS4-HMAC-SHA256 Credential=drill/0/{REGION}/{model.signing_name}/aws4_request"
    response = send(request.method, request.url, request.headers, request.body)
    received = AWSResponse(request.url, response.status, response.headers, MockRawResponse(response.body))  # type: ignore[arg-type]
    parser = create_parser(model.resolved_protocol)
    readable = convert_to_response_dict(received, operation)
    answer: Json = parser.parse(readable, operation.output_shape)
    if response.status < 300:
        return answer
    error = answer.pop("Error")
    if shape := model.shape_for_error_code(error.get("Code")):
        answer |= parser.parse(readable, shape)
    raise AwsError(error.get("Code", ""), error.get("Message", ""), response.status, answer)
