"""Clusters of one name in a settings file, such as `prod` in two accounts, and the labels that tell them apart."""

from dataclasses import dataclass

from gpu_backstop_config.tree import Tree

MARK = "@"  # no cluster's name has one
RULE = "to repeat a name, give each a different region, account or profile"


@dataclass(frozen=True)
class Address:
    """As typed, since only the clusters that are chosen get validated. What is not given is empty."""

    cluster: str
    region: str
    account: str
    profile: str

    @classmethod
    def of(cls, keys: Tree) -> "Address":
        found = (keys.child(key) for key in ("cluster", "region", "account", "profile"))
        return cls(*(str(one.content) if one and one.value() is not None else "" for one in found))

    def may_be(self, other: "Address") -> bool:
        """What one of them leaves to the credentials may turn out the same, and two profiles may share an account."""
        owners = (self.account, other.account) if self.account and other.account else (self.profile, other.profile)
        is_apart = any(ours and theirs and ours != theirs for ours, theirs in (owners, (self.region, other.region)))
        return self.cluster == other.cluster and not is_apart

    def label(self, listed: list["Address"]) -> str:
        """Its name, and whatever its namesakes do not share: `prod`, `prod@eu-west-1` or `prod@111122223333`."""
        namesakes = [one for one in listed if one.cluster == self.cluster]
        owners, regions = {one._owner for one in namesakes}, {one.region for one in namesakes}
        own = [part for part, of_all in ((self._owner, owners), (self.region, regions)) if part and len(of_all) > 1]
        return f"{self.cluster}{MARK}{'/'.join(own)}" if own else self.cluster

    @property
    def _owner(self) -> str:
        return self.account or self.profile


def name_in(label: str) -> str:
    return label.partition(MARK)[0]
