apiVersion: v1
kind: Namespace
metadata:
  name: payments
  labels:
    callgate/agents: "true"
    pod-security.kubernetes.io/enforce: baseline # No hostNetwork, to which no NetworkPolicy applies.
