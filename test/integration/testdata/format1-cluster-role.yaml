# The ClusterRole that was installed with the release that writes format 1. An
# upgrade may change only the image, so do not add to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spotdrain
rules:
  # Required.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # Reporting.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Replace first (patch) and on-deadline deletion (delete).
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [apps]
    resources: [replicasets, deployments]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  # Holding a lifecycle hook until volumes have detached.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
