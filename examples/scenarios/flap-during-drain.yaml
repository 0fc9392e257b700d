title: A cordoned node is well at the very minute of the second round, and is warned of and terminated when it fails again
minutes: 92
settings: {remove: [no-gpu]}
pools: [{name: gpu, nodes: 6, kind: managed-group}]
events:
  - {at: 0, nodes: [gpu-1], gpus: {capacity: 8, allocatable: 0}}
  - {at: 60, nodes: [gpu-1], gpus: {capacity: 8, allocatable: 8}}
  - {at: 61, nodes: [gpu-1], gpus: {capacity: 8, allocatable: 0}}
expect:
  mails: [incident 45, clear 60, incident 61, incident 76, clear 91]
  nodes:
    gpu-1: {by: backstop, cordoned: "45", removed: "76", stopped: "76"}
