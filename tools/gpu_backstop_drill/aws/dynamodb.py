"""moto's DynamoDB, called past its wire format. That took half of every virtual minute."""

from copy import deepcopy

from botocore import xform_name
from moto.core.exceptions import JsonRESTError
from moto.dynamodb.responses import DynamoHandler

from gpu_backstop_drill.aws.requests import AwsError, AwsRequest
from gpu_backstop_drill.site import ACCOUNT, REGION, Json

MAX_BATCH = 25
_ANSWER_KEYS = ("Item", "Items", "Count", "ScannedCount", "LastEvaluatedKey", "UnprocessedItems")


def _ask(request: AwsRequest) -> Json:
    params = request.params
    if params.keys() & {"ReturnValues", "ReturnValuesOnConditionCheckFailure", "ReturnConsumedCapacity"}:
        return request.ask_moto()
    handler = DynamoHandler()
    handler.body = handler.params = deepcopy(params)
    handler.current_account, handler.region = ACCOUNT, REGION
    try:
        answer = getattr(handler, xform_name(request.operation))().result
    except JsonRESTError as error:
        raise AwsError(error.error_type.rpartition("#")[2], error.message) from None
    return {key: deepcopy(answer[key]) for key in _ANSWER_KEYS if answer.get(key) is not None}


class DynamoDb:
    get_item = put_item = delete_item = scan = query = staticmethod(_ask)

    def batch_write_item(self, request: AwsRequest) -> Json:
        if sum(map(len, request.params["RequestItems"].values())) > MAX_BATCH:
            raise AwsError("ValidationException", "Too many items requested for the BatchWriteItem call")
        return _ask(request)
