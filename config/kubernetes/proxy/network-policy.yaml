# Agents and the scraper reach the proxy's port. Nothing reaches the console's: use `kubectl port-forward`,
# or add your ingress controller here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: callgate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: callgate
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              callgate/agents: "true"
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {protocol: TCP, port: 8787}
