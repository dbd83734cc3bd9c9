# spotdrain with no queue and no IAM: an agent on each node reads instance
# metadata. To use a queue too, set SOURCES=both and QUEUE_URL in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - ../base
  - policy.yaml
  - rbac.yaml
  - daemonset.yaml
configMapGenerator:
  - name: spotdrain-settings
    behavior: merge
    literals:
      - SOURCES=agents
