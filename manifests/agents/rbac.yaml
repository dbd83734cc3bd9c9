apiVersion: v1
kind: ServiceAccount
metadata:
  name: spotdrain-agent
---
# RBAC cannot name a pod's own Node or one condition. policy.yaml does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spotdrain-agent
rules:
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spotdrain-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: spotdrain-agent
subjects:
  - kind: ServiceAccount
    name: spotdrain-agent
    namespace: kube-system
