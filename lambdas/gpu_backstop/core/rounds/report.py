"""What came of a round."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gpu_backstop.core.costs.pricing import Bill
from gpu_backstop.core.fleet.model import RepairEvents
from gpu_backstop.core.fleet.pools import Pool
from gpu_backstop.core.pools.capping import PoolReport
from gpu_backstop.core.removal.brakes import Pause
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.core.removal.progress import Outcome
from gpu_backstop.core.removal.steps import BlockedBy, Wait


@dataclass(frozen=True, slots=True)
class Report:
    plan: Plan
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)  # one for each node that was due
    events: RepairEvents = field(default_factory=RepairEvents)
    pools: Sequence[PoolReport] = ()
    pause: Pause | None = None
    bill: Bill = field(default_factory=Bill)  # of the whole incident
    freed: Collection[str] = ()  # the machines whose leftover Node has the out-of-service taint
    marked: Collection[str] = ()  # the machines that Karpenter is known to be kept off
    waiting_pods: Sequence[str] | None = ()  # for the closing mail: the workload of each; None if unknown
    taken: Sequence[str] = ()  # likewise: the nodes that Karpenter or someone else took
    stopped_pools: Mapping[str, Pool | None] = field(default_factory=dict)  # likewise: churned, and may not launch

    @property
    def is_acknowledged(self) -> bool:
        next_round = self.plan.incident.next_round_at(self.plan.policy, self.plan.at)
        return self.pause is not None and self.pause.acknowledges(next_round)

    def waiting_for(self, *reasons: BlockedBy) -> list[str]:
        return [key for key, one in self.outcomes.items() if isinstance(one.step, Wait) and one.step.reason in reasons]
