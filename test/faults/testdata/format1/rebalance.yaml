# A voluntary drain whose released pod waits for its replacement.
# Captured from a release that writes format 1. Do not edit or regenerate it.
capture:
  bootID: 8180c647-13d1-4e32-b123-5a822387e549
  instanceID: i-00000000000000002
  podTemplateHash: 57f486bb57
  replicaSetUID: 83daf4a9-e3ee-45d1-ba1d-a032b350980d
  time: "2027-01-08T11:40:22Z"
node:
  annotations:
    spotdrain/notice: '{"v":1,"instance":"i-00000000000000002","notices":[{"kind":"rebalance","id":"d118368f-38fc-44b4-bd7c-eb1f59e71c3c","time":"2027-01-08T11:40:17Z","boot":"8180c647-13d1-4e32-b123-5a822387e549"}]}'
  conditions:
  - lastHeartbeatTime: "2027-01-08T11:40:17Z"
    lastTransitionTime: "2027-01-08T11:40:17Z"
    message: RebalanceRecommendation of 2027-01-08T11:40:17Z. Pods are leaving.
    reason: Draining
    status: "True"
    type: SpotDrain
  labels:
    node.kubernetes.io/exclude-from-external-load-balancers: aws-node-termination-handler
    spotdrain.node-restriction.kubernetes.io/cordon: "true"
    spotdrain.node-restriction.kubernetes.io/drain: voluntary
    spotdrain.node-restriction.kubernetes.io/exclude-from-load-balancers: "true"
    spotdrain.node-restriction.kubernetes.io/rebalance-recommendation: "true"
  taints:
  - effect: NoSchedule
    key: aws-node-termination-handler/rebalance-recommendation
    value: rebalance-recommendation-event-64313138333638662d333866632d3434
  unschedulable: true
pod:
  annotations:
    spotdrain/released: '{"v":1,"hash":"57f486bb57","replicaSetUID":"83daf4a9-e3ee-45d1-ba1d-a032b350980d","time":"2027-01-08T11:40:17Z"}'
  labels:
    app: web
    app.kubernetes.io/part-of: shop
    app.kubernetes.io/version: 1.0.0
    topology.kubernetes.io/region: us-east-1
    topology.kubernetes.io/zone: us-east-1c
