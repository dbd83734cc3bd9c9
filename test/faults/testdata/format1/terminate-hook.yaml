# A drain under a terminate hook, blocked by a PDB.
# Captured from a release that writes format 1. Do not edit or regenerate it.
capture:
  bootID: fa04ec7f-7f19-48e8-8027-bce48ba31f87
  instanceID: i-00000000000000001
  time: "2027-01-08T11:40:22Z"
node:
  annotations:
    spotdrain/notice: '{"v":1,"instance":"i-00000000000000001","notices":[{"kind":"terminate-hook","id":"242a0c81-d3d3-4ecf-abc7-01bfb7f85115","time":"2027-01-08T11:40:16Z","ref":"drain","group":"workers","boot":"fa04ec7f-7f19-48e8-8027-bce48ba31f87"}]}'
  conditions:
  - lastHeartbeatTime: "2027-01-08T11:40:17Z"
    lastTransitionTime: "2027-01-08T11:40:17Z"
    message: 'ASGLifecycle of 2027-01-08T11:40:16Z. Blocked: test-mhwkrvf9/blocked-i-00000000000000001-0
      (BudgetNeedsPods): PDB blocked needs 1 healthy pods and has 1.'
    reason: Blocked
    status: "True"
    type: SpotDrain
  labels:
    node.kubernetes.io/exclude-from-external-load-balancers: aws-node-termination-handler
    spotdrain.node-restriction.kubernetes.io/asg-lifecycle-termination: "true"
    spotdrain.node-restriction.kubernetes.io/cordon: "true"
    spotdrain.node-restriction.kubernetes.io/drain: urgent
    spotdrain.node-restriction.kubernetes.io/exclude-from-load-balancers: "true"
  taints:
  - effect: NoSchedule
    key: aws-node-termination-handler/asg-lifecycle-termination
    value: asg-lifecycle-term-32343261306338312d643364332d346563662d616263
  unschedulable: true
