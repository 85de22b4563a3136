# One team's namespace. Copy this folder for each, and name the namespace in the team's `namespaces`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: payments
resources:
  - namespace.yaml
  - network-policy.yaml
  # - cilium-tool-hosts.yaml
