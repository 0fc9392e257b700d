title: The kubelets and the backstop are cut off together, and the kubelets return a minute after it
minutes: 70
pools: [{name: gpu, nodes: 6}]
events:
  - {at: 0, api: unreachable}
  - {at: 1, nodes: [gpu-1, gpu-2, gpu-3, gpu-4, gpu-5, gpu-6], condition: {type: Ready, status: Unknown}}
  - {at: 50, api: up}
  - {at: 51, nodes: [gpu-1, gpu-2, gpu-3, gpu-4, gpu-5], condition: {type: Ready, status: "True"}}
  - {at: 51, karpenter: repair-off}
expect:
  mails: [watchdog 10, watchdog 50, notice 50, incident 50, incident 65]
  nodes:
    gpu-6: {by: backstop, removed: "65", stopped: 65-67}
  mentions: [Removal starts at 03:19]
