# A NetworkPolicy cannot name a host. With Cilium, this adds tool hosts by name.
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  name: tool-hosts
spec:
  endpointSelector: {}
  egress:
    - toEndpoints: # Cilium learns the hosts' addresses from these look-ups.
        - matchLabels:
            k8s:io.kubernetes.pod.namespace: kube-system
            k8s:k8s-app: kube-dns
      toPorts:
        - ports:
            - {port: "53", protocol: ANY}
          rules:
            dns:
              - matchPattern: "*"
    - toFQDNs:
        - matchName: git.example.com
        - matchName: tickets.example.com
      toPorts:
        - ports:
            - {port: "443", protocol: TCP}
