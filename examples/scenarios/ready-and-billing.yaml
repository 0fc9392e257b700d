title: Ready nodes that cannot work, beside a healthy one that uses DRA
minutes: 50
karpenter: repair-off
pools: [{name: gpu, nodes: 6}]
events:
  - {at: 0, nodes: [gpu-1], device_plugin: dies}
  - {at: 0, nodes: [gpu-2], status_check: {performance: impaired}}
  - {at: 0, nodes: [gpu-3], claim_condition: {type: Initialized, status: Unknown, reason: StartupTaintsExist}}
  - {at: 0, nodes: [gpu-4], gpus: null}
  - {at: 0, nodes: [gpu-5], gpus: {capacity: 7, allocatable: 7}}
  - {at: 0, nodes: [gpu-6], gpus: null, resource_slice: true}
expect:
  mails: [notice 45]
  mentions:
    - 5 GPU nodes failed
    - "no-gpu: 0 nvidia.com/gpu"
    - "degraded: EC2's performance check is impaired, and AWS advises: reboot"
    - "stuck: NodeClaim Initialized=Unknown, StartupTaintsExist"
    - no ResourceSlice names it
    - 7 of the 8 GPUs
