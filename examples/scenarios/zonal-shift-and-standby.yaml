title: Nodes are spared while their zone is shifted away from, or they are in Standby
minutes: 87
karpenter: repair-off
pools: [{name: gpu, nodes: 2, zone: us-east-1b}, {name: group, kind: managed-group, nodes: 2}]
events:
  - {at: 0, zonal_shift: {zone: us-east-1b, active: true}}
  - {at: 0, nodes: [gpu-1, group-1], condition: {type: Ready, status: Unknown}}
  - {at: 0, nodes: [group-1], instance: standby}
  - {at: 55, zonal_shift: {zone: us-east-1b, active: false}}
expect:
  mails: [notice 45, incident 55-56, incident 70-71, clear 85-86]
  mentions: [zonal shift, Standby]
  nodes:
    gpu-1: {by: backstop, removed: 70-71, stopped: 71-72}
