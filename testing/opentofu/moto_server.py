"""moto in a process of its own, since the drill patches this one's. The calls that it lacks are added here."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from moto.core.responses import ActionResult
from moto.server import DomainDispatcherApplication, create_backend_app
from moto.sns.responses import SNSResponse
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from gpu_backstop_drill.seal import LOOPBACK

_STEP_FUNCTIONS = {
    "AWSStepFunctions.ValidateStateMachineDefinition": {"result": "OK", "diagnostics": []},
    "AWSStepFunctions.ListStateMachineVersions": {"stateMachineVersions": []},
}
_ACCESS_ENTRY = re.compile(
    r"/clusters/(?P<cluster>[^/]+)/access-entries(/(?P<role>.+?)(?P<policy>/access-policies.*)?)?"
)


class Application:
    def __init__(self, cluster):
        self._cluster = cluster
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._entries, self._policies = {}, {}

    def __call__(self, environ, start_response):
        request = Request(environ)
        if (known := _STEP_FUNCTIONS.get(request.headers.get("X-Amz-Target"))) is not None:
            answer = _answer(known)
        elif path := _ACCESS_ENTRY.fullmatch(request.path):
            answer = self._access_entry(request, path["cluster"], path["role"], path["policy"])
        elif request.path.startswith("/clusters/"):
            answer = _answer({"cluster": self._cluster, "nodegroups": []})  # moto's has an endpoint under amazonaws.com
        else:
            return self._moto(environ, start_response)
        request.get_data()
        return answer(environ, start_response)

    def _access_entry(self, request, cluster, role, is_about_policies):
        body = json.loads(request.get_data() or "{}")
        key = (cluster, role or body["principalArn"])
        if role is None:
            self._entries[key] = {**body, "clusterName": cluster, "createdAt": 1, "modifiedAt": 1}
        if key not in self._entries:
            return _answer({}, 404, {"x-amzn-errortype": "ResourceNotFoundException"})
        if not is_about_policies:
            return _answer(
                {"accessEntry": self._entries.pop(key) if request.method == "DELETE" else self._entries[key]}
            )
        if request.method != "GET":
            self._policies[key] = [{**body, "associatedAt": 1, "modifiedAt": 1}] if body else []
        return _answer({"associatedAccessPolicies": self._policies.get(key, [])})


def _confirm_subscription(responses):
    """moto's own answers with a subscription that does not exist."""
    topic = responses.querystring["TopicArn"][0]
    [subscription] = [one for one in responses.backend.subscriptions.values() if one.topic.arn == topic]
    subscription.attributes["ConfirmationWasAuthenticated"] = responses.querystring["AuthenticateOnUnsubscribe"][0]
    return ActionResult({"SubscriptionArn": subscription.arn})


def _answer(body, status=200, headers=None):
    return Response(json.dumps(body), status, headers, content_type="application/json")


@contextmanager
def running(cluster=None):
    """Gives its URL. `cluster` is what EKS describes. Its account is the drill's, by the seal."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-m", __name__, json.dumps(cluster)], cwd=root, **pipes) as server:
        try:
            yield f"http://{LOOPBACK}:{int(server.stdout.readline())}"
        finally:
            server.kill()


if __name__ == "__main__":
    SNSResponse.confirm_subscription = _confirm_subscription
    server = make_server(LOOPBACK, 0, Application(json.loads(sys.argv[1])), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()
