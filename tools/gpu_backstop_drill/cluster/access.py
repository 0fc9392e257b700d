"""Who is calling (EKS tokens and access entries) and what they may do (RBAC)."""

import base64
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from gpu_backstop_drill.cluster.kinds import CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ROLE, ROLE_BINDING
from gpu_backstop_drill.cluster.store import Refusal, Store
from gpu_backstop_drill.site import Json

TOKEN_PREFIX = "k8s-aws-v1."
TOKEN_LIFE = timedelta(minutes=15)
CLUSTER_HEADER = "x-k8s-aws-id"


@dataclass(frozen=True)
class User:
    name: str
    groups: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()  # allowed on everything, by an EKS access policy

    @property
    def is_admin(self) -> bool:
        return "system:masters" in self.groups


ADMIN = User("operator", ("system:masters",))
ANONYMOUS = User("system:anonymous", ("system:unauthenticated",))


@dataclass(frozen=True)
class Wish:
    """What a request asks for, in RBAC's terms."""

    verb: str
    resource: str
    group: str = ""
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @property
    def full_resource(self) -> str:
        return f"{self.resource}/{self.subresource}" if self.subresource else self.resource

    def denial(self, user: User) -> Refusal:
        what = f"{self.resource}.{self.group}" if self.group else self.resource
        what += f' "{self.name}"' if self.name else ""
        scope = f'in the namespace "{self.namespace}"' if self.namespace else "at the cluster scope"
        why = f'User "{user.name}" cannot {self.verb} resource "{self.full_resource}" in API group "{self.group}"'
        return Refusal(403, "Forbidden", f"{what} is forbidden: {why} {scope}", details={"kind": self.resource})


class Authenticator:
    def __init__(self, cluster: str, now: Callable[[], datetime]) -> None:
        self.admin_token = secrets.token_hex(16)
        self.tokens = {self.admin_token: ADMIN}  # static bearer tokens
        self.entries: dict[str, tuple[str, User]] = {}  # by access key: its secret key, and who it is here
        self._cluster = cluster
        self._now = now

    def identify(self, authorization: str | None) -> User:
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            return ANONYMOUS
        try:
            return self.tokens.get(token) or self._verify(token)
        except (KeyError, ValueError):
            raise Refusal(401, "Unauthorized", "Unauthorized") from None

    def _verify(self, token: str) -> User:
        """An EKS token is a presigned GetCallerIdentity URL. STS would check its signature; here we do."""
        url = urlsplit(base64.urlsafe_b64decode(token.removeprefix(TOKEN_PREFIX) + "==").decode())
        query = dict(parse_qsl(url.query))
        signature = query.pop("X-Amz-Signature")
        access_key, _, region, _, _ = query["X-Amz-Credential"].split("/")
        secret_key, user = self.entries[access_key]
        signed_at = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        request = AWSRequest("GET", f"https://{url.netloc}{url.path}", {CLUSTER_HEADER: self._cluster}, params=query)
        request.context["timestamp"] = query["X-Amz-Date"]
        signer = SigV4Auth(Credentials(access_key, secret_key), "sts", region)
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        if not (
            token.startswith(TOKEN_PREFIX)
            and url.netloc.startswith("sts.")
            and query["Action"] == "GetCallerIdentity"
            and 0 <= int(query["X-Amz-Expires"]) <= 900
            and abs(self._now() - signed_at) <= TOKEN_LIFE
            and signature == expected
        ):
            raise ValueError("not a valid token")
        return user


def allows(store: Store, user: User, wish: Wish) -> bool:
    """Whether an access policy, or the roles and bindings in `store`, grant the wish."""
    if user.is_admin or _lists(user.verbs, wish.verb):
        return True
    return any(
        _lists(rule.get("verbs", []), wish.verb)
        and _lists(rule.get("apiGroups", []), wish.group)
        and _lists(rule.get("resources", []), wish.full_resource)
        and wish.name in rule.get("resourceNames", [wish.name])
        for rule in _rules(store, user, wish.namespace)
    )


def _lists(granted: list[str] | tuple[str, ...], wanted: str) -> bool:
    return wanted in granted or "*" in granted


def _rules(store: Store, user: User, namespace: str) -> Iterator[Json]:
    subjects = {("User", user.name), *(("Group", group) for group in user.groups)}
    for binding in store.all(CLUSTER_ROLE_BINDING) + (store.all(ROLE_BINDING, namespace) if namespace else []):
        if any((subject["kind"], subject["name"]) in subjects for subject in binding.get("subjects", [])):
            name = binding["roleRef"]["name"]
            local = binding["roleRef"]["kind"] == ROLE.name
            role = store.find(ROLE, name, namespace) if local else store.find(CLUSTER_ROLE, name)
            yield from (role or {}).get("rules", [])
