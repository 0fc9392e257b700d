"""The probe marks what is kept between rounds, and is alone in taking marks off, as it runs after the all-clear too."""

from collections.abc import Collection
from datetime import timedelta

from gpu_backstop.backstop import Backstop
from gpu_backstop.core.fleet.marks import has_marks
from gpu_backstop.core.removal.keeping import is_to_be_unmarked, to_be_marked
from gpu_backstop.core.removal.plan import Plan
from gpu_backstop.marks import Marks
from gpu_backstop.scan import Scan

_BUDGET = timedelta(seconds=10)  # the next probe takes the rest


def update_marks(backstop: Backstop, scan: Scan, plan: Plan) -> Collection[str]:
    """Returns the machines that Karpenter is now known to be kept off."""
    marks, machines, until = Marks(backstop), scan.snapshot.machines, backstop.now() + _BUDGET
    going = {
        record.key for record in plan.due if plan.is_about_to_remove(record) and not has_marks(machines[record.key])
    }
    marks.put_on([machines[record.key] for record in to_be_marked(plan, machines, going)], until)
    marks.take_off([machine for machine in machines.values() if is_to_be_unmarked(machine, plan)], until)
    marks.take_off_out_of_scope(scan.snapshot.marked_out_of_scope, until)
    return marks.in_force
