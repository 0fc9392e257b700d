"""Whether, when and how a failed node is removed. The modules answer these questions, in this order:

1. `eligibility`: is it spared, and until when? Is it overdue?
2. `plan`: is it due in this round, and is there a reason to keep it for now?
3. `escalation`: what is its next step, given its `progress` so far?
4. `brakes`: does the pause or the breaker block that step?

`decision` asks them all for one node, and answers with one of the types in `steps`. `forecast` plays them forward.
"""
