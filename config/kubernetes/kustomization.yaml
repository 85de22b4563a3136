# The proxy, and one namespace of agents that cannot get round it. See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - proxy
  - agents
