# All that a pod in this namespace can reach. It selects every pod, so that none can drop a label to get out.
# Policies add up: whoever may create another in this namespace can open a way round the proxy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-through-callgate
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to: # The proxy, and not its console.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: callgate
          podSelector:
            matchLabels:
              app.kubernetes.io/name: callgate
      ports:
        - {protocol: TCP, port: 8787}
    - to: # The cluster's DNS.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
          podSelector:
            matchLabels:
              k8s-app: kube-dns
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to: # Tool hosts: servers in the namespace `tools`, and one outside, by address.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: tools
        - ipBlock:
            cidr: 203.0.113.10/32
      ports:
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 8080}
