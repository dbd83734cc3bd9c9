# spotdrain beside a hosted control plane. It has no permissions in the
# management cluster, and connects to the guest with the Secret
# spotdrain-kubeconfig. Set the namespace and QUEUE_URL in an overlay of your
# own, as docs/install.md shows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: spotdrain
resources:
  - ../../base
configMapGenerator:
  - name: spotdrain-settings
    behavior: merge
    literals:
      - KUBECONFIG=/etc/spotdrain/kubeconfig
patches:
  - path: deployment.yaml
  - target:
      group: rbac.authorization.k8s.io
    patch: |
      $patch: delete
      kind: Any
      metadata:
        name: any
