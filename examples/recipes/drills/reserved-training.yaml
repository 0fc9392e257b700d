title: Of a reserved pool, one host dies, one node is cut off while it trains, and one GPU falls off the bus
minutes: 61
karpenter: repair-off
pools: [{name: train, nodes: 8, reserved: true}]
events:
  - {at: 0, nodes: [train-1], condition: {type: Ready, status: Unknown}, status_check: {system: impaired}}
  - {at: 0, nodes: [train-2], condition: {type: Ready, status: Unknown}, gpu_power: 85}
  - {at: 0, nodes: [train-3], condition: {type: AcceleratedHardwareReady, status: "False", reason: NvidiaXID79Error}}
