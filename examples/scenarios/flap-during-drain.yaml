title: A cordoned node is well at the very minute of the second round, and is terminated when it fails again
minutes: 78
settings: {remove: [no-gpu]}
pools: [{name: gpu, nodes: 6, kind: managed-group}]
events:
  - {at: 0, nodes: [gpu-1], gpus: {capacity: 8, allocatable: 0}}
  - {at: 60, nodes: [gpu-1], gpus: {capacity: 8, allocatable: 8}}
  - {at: 61, nodes: [gpu-1], gpus: {capacity: 8, allocatable: 0}}
expect:
  mails: [incident 45, clear 60, incident 61, clear 76]
  nodes:
    gpu-1: {by: backstop, cordoned: "45", removed: "61", stopped: "61"}
