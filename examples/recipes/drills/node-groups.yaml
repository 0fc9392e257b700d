title: A node of a group goes silent, a new instance never joins, and nor do their replacements
minutes: 95
pools: [{name: gpu, nodes: 10, kind: managed-group, replace: unjoined}]
events:
  - {at: 0, nodes: [gpu-1], condition: {type: Ready, status: Unknown}}
  - {at: 0, launch: {pool: gpu, count: 1, joins: false}}
