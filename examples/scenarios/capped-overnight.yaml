title: A bad AMI for eight hours, with the pool capped and tried twice
minutes: 480
settings: {churn: cap}
pools: [{name: gpu, nodes: 8, replace: failing}]
events:
  - {at: 0, nodes: [gpu-1, gpu-2, gpu-3, gpu-4, gpu-5, gpu-6, gpu-7, gpu-8], condition: {type: Ready, status: "False"}}
expect:
  mails:
    [notice 10, incident 45, clear 60, incident 93, incident 108, incident 168, incident 183, incident 198, incident 303, incident 318, incident 333]
  nodes:
    gpu-1 gpu-2 gpu-3 gpu-4 gpu-5 gpu-6 gpu-7 gpu-8: {by: backstop, removed: 45, stopped: 46}
    gpu-9 gpu-10 gpu-11 gpu-12 gpu-13 gpu-14 gpu-15 gpu-16: {by: backstop, removed: 93, stopped: 94}
    gpu-17 gpu-18: {by: karpenter, removed: any, stopped: any}
  mentions: ["limits.cpu is 0", "$10,568 a day", "The last AMI that worked is ami-0a1b"]
