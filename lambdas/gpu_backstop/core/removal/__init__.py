"""Whether, when and how a failed node is removed. The modules answer these questions, in this order:

1. `eligibility`: is it spared, and until when? When is it overdue?
2. `doubt`: must a mail warn of it first?
3. `timing`: so when does it go, and why then? `plan` asks that of every node in a round.
4. `escalation`: what is its next step, given its `progress` so far?
5. `brakes`: does the pause or the breaker block that step?

`decision` asks them all for one node, and answers with one of the types in `steps`. `forecast` plays them forward, and
`keeping` names the nodes that Karpenter must leave alone meanwhile.
"""
