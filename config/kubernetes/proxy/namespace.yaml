apiVersion: v1
kind: Namespace
metadata:
  name: callgate
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Its token only fetches the cluster's public keys, which every service account may do.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: callgate
