"""What `--all` shares: a visit to each cluster, in which one's failure is a row and stops no other."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

from gpu_backstop.core.wording import count
from gpu_backstop_cli.connect.choice import Choice, choose_one, choose_several
from gpu_backstop_cli.connect.deployment import Place, deployed_clusters, locate, none_deployed
from gpu_backstop_cli.exits import PROBLEM, UNABLE
from gpu_backstop_cli.failures import FAILURES, explain_failure, warning_about
from gpu_backstop_cli.options import Target

_Answer = TypeVar("_Answer")

UNKNOWN = "unknown"
WHERE_COLUMNS = ("cluster", "account", "region")
_MOST_AT_ONCE = 16  # each session loads its own models of AWS's APIs


@dataclass(frozen=True)
class Visit(Generic[_Answer]):
    """With no answer, `error` says why. With both, it says why the answer may not be whole."""

    target: Target
    account: str | None
    answer: _Answer | None = None
    error: str | None = None

    @property
    def where(self) -> dict[str, str | None]:
        return dict(zip(WHERE_COLUMNS, (self.target.cluster, self.account, self.target.region), strict=True))

    @property
    def cells(self) -> list[str]:
        return [part or UNKNOWN for part in self.where.values()]

    @property
    def name(self) -> str:
        known = ", ".join(filter(None, (self.account or self.target.profile, self.target.region)))
        return f"{self.target.cluster} ({known})" if known else str(self.target.cluster)

    def as_json(self) -> dict[str, str | None]:
        return {**self.where, "profile": self.target.profile, "error": self.error}


def visit_all(target: Target, look: Callable[[Place], tuple[_Answer, str | None]]) -> list[Visit[_Answer]]:
    """In the file's order. `look` gives its answer, and any reason to doubt that it is whole."""
    choices = choose_several(target) or _of_region(choose_one(target, needs_settings=True))
    with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
        return _each_once(threads.map(partial(_visit, look), choices))


def worst_exit_code(codes: Iterable[int]) -> int:
    """As among the checks of `doctor`, what is known to be bad outranks what could not be found out."""
    found = set(codes)
    return next((code for code in (PROBLEM, UNABLE) if code in found), 0)


def exit_code_of(visits: Iterable[Visit[_Answer]]) -> int:
    return worst_exit_code(UNABLE if one.answer is None else PROBLEM for one in visits if one.error)


def lacking(visits: Iterable[Visit[_Answer]]) -> list[dict[str, str | None]]:
    return [one.where for one in visits if one.error]


def describe_coverage(visits: Sequence[Visit[_Answer]], total: Sequence[str]) -> list[str]:
    """`total` with the clusters that it is of. It is empty if none has a figure."""
    unread = [one.name for one in visits if one.answer is None]
    doubted = [one.name for one in visits if one.answer is not None and one.error]
    if not total:
        return ["The total is unknown: no cluster has a figure."]
    some = f"{len(visits) - len(unread)} of " if unread else ""
    return [
        f"In {some}{count(len(visits), 'cluster')}: {total[0]}",
        *total[1:],
        *([f"The total lacks {', '.join(unread)}."] if unread else ()),
        *([f"The total may lack failures of {', '.join(doubted)}."] if doubted else ()),
    ]


def _of_region(choice: Choice) -> list[Choice]:
    """The file's own cluster is among them even if it has no backstop."""
    place = locate(choice)
    if not (names := {*deployed_clusters(place.aws), *filter(None, [place.cluster])}):
        raise none_deployed(place)
    return [choice if name == place.cluster else Choice(replace(place.target, cluster=name)) for name in sorted(names)]


def _visit(look: Callable[[Place], tuple[_Answer, str | None]], choice: Choice) -> Visit[_Answer]:
    visit: Visit[_Answer] = Visit(choice.target, choice.settings.account if choice.settings else None)
    try:
        place = locate(choice)
        visit = replace(visit, target=place.target)
        account = place.aws.client("sts").get_caller_identity()["Account"]
        place.check_account(account)
        visit = replace(visit, account=account)
        with warning_about(visit.name):
            answer, doubt = look(place)
    except FAILURES as error:
        return replace(visit, error=explain_failure(error))
    return replace(visit, answer=answer, error=doubt)


def _each_once(visits: Iterable[Visit[_Answer]]) -> list[Visit[_Answer]]:
    """Two profiles may lead to one account. Its cluster must not be counted twice, in place of the one meant."""
    checked: list[Visit[_Answer]] = []
    for visit in visits:
        same = next((one for one in checked if one.answer is not None and one.where == visit.where), None)
        if same and visit.answer is not None:
            error = f"The profiles {same.target.profile} and {visit.target.profile} lead to the same account."
            checked.append(replace(visit, answer=None, error=error))
        else:
            checked.append(visit)
    return checked
