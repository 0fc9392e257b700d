"""A CloudFormation resource's properties, with a record of which were read: one that never is has no translation."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Json = dict[str, Any]


class Untranslatable(Exception):
    """The template holds something that the module would leave out, or get wrong."""


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


class Properties:
    def __init__(self, place: str, values: Mapping[str, Any], express: Callable[[Any], Any]) -> None:
        self._place, self._unread, self._express = place, dict(values), express
        self._sections: list[Properties] = []

    def get(self, key: str) -> Any:
        """As Terraform writes it, or None."""
        return self._express(self._unread.pop(key, None))

    def alike(self, *keys: str) -> Json:
        """The arguments that are named as these properties are, but in snake case."""
        return {snake_case(key): self.get(key) for key in keys}

    def only(self, key: str) -> Any:
        """The one item of a list, where Terraform takes no more."""
        if len(items := self.get(key)) != 1:
            raise Untranslatable(f"{self._place}.{key} with {len(items)} items")
        return items[0]

    def expect(self, key: str, value: object) -> None:
        """For a property with no argument, since the provider always does as `value` says."""
        if (found := self._unread.pop(key, value)) != value:
            raise Untranslatable(f"{self._place}.{key} as {found}")

    def skip(self, key: str) -> None:
        self._unread.pop(key, None)

    def sections(self, key: str) -> list["Properties"]:
        """The objects in a list, or the one object, or none. Terraform takes a list for any nested block."""
        found = self._unread.pop(key, [])
        objects = found if isinstance(found, list) else [found]
        sections = [Properties(f"{self._place}.{key}", one, self._express) for one in objects]
        self._sections += sections
        return sections

    def pairs(self, key: str, name: str) -> Json | None:
        """`[{name: a, Value: b}]` as `{a: b}`."""
        if isinstance(self._unread.get(key), dict):  # an SSM parameter's tags
            return dict(self.get(key))
        return {pair.get(name): pair.get("Value") for pair in self.sections(key)} or None

    def unread(self) -> Iterator[str]:
        yield from (f"{self._place}.{key}" for key in self._unread)
        for section in self._sections:
            yield from section.unread()
