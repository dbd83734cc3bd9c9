# Our own manifests, and spotdrain's image in aws-node-termination-handler's chart.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: spotdrain
spec:
  namespaceSelector:
    any: true
  selector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [spotdrain, aws-node-termination-handler]
---
# Our chart with a nameOverride.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: spotdrain-renamed
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      spotdrain/component: daemon
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: NotIn
        values: [spotdrain, aws-node-termination-handler]
---
# spotdrain's image in HyperShift's Deployment.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: spotdrain-hypershift
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      app: aws-node-termination-handler
