# A spot drain that has finished and been reported.
# Captured from a release that writes format 1. Do not edit or regenerate it.
capture:
  bootID: ad964a4b-1fa7-4193-947d-9fd39afa2867
  instanceID: i-00000000000000003
  time: "2027-01-08T11:40:21Z"
node:
  annotations:
    spotdrain/notice: '{"v":1,"instance":"i-00000000000000003","notices":[{"kind":"spot","id":"deecc424-7532-4b5c-b083-81d49f721a45","time":"2027-01-08T11:40:16Z","deadline":"2027-01-08T11:42:16Z","boot":"ad964a4b-1fa7-4193-947d-9fd39afa2867"}]}'
  conditions:
  - lastHeartbeatTime: "2027-01-08T11:40:17Z"
    lastTransitionTime: "2027-01-08T11:40:17Z"
    message: SpotInterruption with deadline 2027-01-08T11:42:16Z. Every pod has left.
    reason: Drained
    status: "True"
    type: SpotDrain
  labels:
    node.kubernetes.io/exclude-from-external-load-balancers: aws-node-termination-handler
    spotdrain.node-restriction.kubernetes.io/cordon: "true"
    spotdrain.node-restriction.kubernetes.io/drain: urgent
    spotdrain.node-restriction.kubernetes.io/exclude-from-load-balancers: "true"
    spotdrain.node-restriction.kubernetes.io/spot-itn: "true"
  taints:
  - effect: NoSchedule
    key: aws-node-termination-handler/spot-itn
    value: spot-itn-event-64656563633432342d373533322d346235632d623038332d
  unschedulable: true
