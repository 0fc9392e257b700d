"""The probe marks what is kept between rounds, and is alone in taking marks off, as it runs after the all-clear too."""

from collections.abc import Collection
from datetime import timedelta

from gpu_backstop.backstop import Backstop
from gpu_backstop.core.removal.keeping import can_be_marked, is_to_be_unmarked, to_be_marked
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.marks import Marks
from gpu_backstop.scan import Scan

_BUDGET = timedelta(seconds=10)  # the next probe takes the rest


def update_marks(backstop: Backstop, scan: Scan, plan: Plan) -> Collection[str]:
    """Returns the machines that Karpenter is now known to be kept off."""
    marks, machines, until = Marks(backstop), scan.snapshot.machines, backstop.now() + _BUDGET
    if backstop.policy.removes_nodes:
        marks.put_on([machines[r.key] for r in to_be_marked(plan) if can_be_marked(machines[r.key])], until)
    marks.take_off([machine for machine in machines.values() if is_to_be_unmarked(machine, plan)], until)
    return marks.in_force
