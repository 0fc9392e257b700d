title: With remove-dead, a dead host and a GPU off the bus go, and a node that is only silent is mailed about
minutes: 76
karpenter: repair-off
settings: {action: remove-dead, remove: [down, degraded]}
pools: [{name: train, nodes: 8}]
events:
  - {at: 0, nodes: [train-1, train-2], condition: {type: Ready, status: Unknown}, gpu_power: 0.1}
  - {at: 0, nodes: [train-1], status_check: {system: impaired}}
  - {at: 0, nodes: [train-3], condition: {type: AcceleratedHardwareReady, status: "False", reason: NvidiaXID79Error}}
  - {at: 65, nodes: [train-2], condition: {type: Ready, status: "True"}}
expect:
  mails: [incident 45, incident 60, clear 75]
  nodes:
    train-1 train-3: {by: backstop, removed: 45, stopped: 46}
