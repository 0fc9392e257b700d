"""Kubernetes label selectors, in the syntax of `kubectl get nodes -l`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

_KEY = r"(?P<key>(?:[a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9][-A-Za-z0-9_.]*)"
_VALUE = r"[-A-Za-z0-9_.]*"
_EXISTS = re.compile(rf"(?P<negated>!)?\s*{_KEY}")
_EQUALS = re.compile(rf"{_KEY}\s*(?:(?P<negated>!=)|==?)\s*(?P<values>{_VALUE})")
_AMONG = re.compile(rf"{_KEY}\s+(?:(?P<negated>notin)|in)\s*\((?P<values>[-A-Za-z0-9_.,\s]+)\)")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")
_MAX_LENGTH = 1000


@dataclass(frozen=True)
class Requirement:
    key: str
    values: frozenset[str] | None  # None: any value will do
    negated: bool

    def is_met(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated


@lru_cache(maxsize=256)
def parse_selector(text: str) -> tuple[Requirement, ...]:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a label selector may have at most {_MAX_LENGTH} characters")
    requirements = []
    for term in _COMMA_OUTSIDE_BRACKETS.split(text):
        match = next(filter(None, (form.fullmatch(term.strip()) for form in (_EXISTS, _EQUALS, _AMONG))), None)
        if match is None:
            raise ValueError(f"{text!r} is not a label selector; write it as for kubectl -l, like team=research")
        listed = match.groupdict().get("values")
        values = None if listed is None else frozenset(value.strip() for value in listed.split(","))
        requirements.append(Requirement(match["key"], values, negated=bool(match["negated"])))
    return tuple(requirements)


def may_select(selector: str, some_labels: Mapping[str, str]) -> bool | None:
    """From only some of an object's labels. None if the others would decide."""
    answers = {one.is_met(some_labels) if one.key in some_labels else None for one in parse_selector(selector)}
    return False if False in answers else None if None in answers else True


def selects(selector: str, labels: Mapping[str, str]) -> bool:
    return all(requirement.is_met(labels) for requirement in parse_selector(selector))
