# Two ways to guard an image that has api.openai.com written into it. Only the pod's spec changes.
# Both need the proxy's `ca` setting and this ConfigMap. See "Agents with a hard-coded address" in docs/cluster.md.
#   kubectl -n payments create configmap callgate-ca --from-file=ca/ca.crt
#   kubectl -n payments create secret generic agent-key --from-literal=key=KEY_FROM_CALLGATE_KEYS_MINT

# By HTTPS_PROXY. The agent key is the proxy's password, so the image may send any API key.
apiVersion: batch/v1
kind: Job
metadata:
  name: by-https-proxy
  namespace: payments
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: curlimages/curl
          args: [--fail-with-body, -H, "Authorization: Bearer baked-in", "https://api.openai.com/v1/models"]
          env:
            - name: AGENT_KEY
              valueFrom:
                secretKeyRef: {name: agent-key, key: key}
            - {name: HTTPS_PROXY, value: "http://agent:$(AGENT_KEY)@callgate.callgate:8787"}
            - {name: NO_PROXY, value: ".svc,.cluster.local,.tools"} # The proxy refuses tool hosts.
            - {name: NODE_USE_ENV_PROXY, value: "1"}
            - {name: NODE_EXTRA_CA_CERTS, value: /run/callgate/ca.crt}
            # These replace the image's trust. For tool hosts, append their CAs to the ConfigMap's file.
            - {name: SSL_CERT_FILE, value: /run/callgate/ca.crt}
            - {name: REQUESTS_CA_BUNDLE, value: /run/callgate/ca.crt}
            - {name: CURL_CA_BUNDLE, value: /run/callgate/ca.crt}
          volumeMounts:
            - {name: ca, mountPath: /run/callgate, readOnly: true}
      volumes:
        - name: ca
          configMap: {name: callgate-ca}
---
# By DNS, for a client that ignores HTTPS_PROXY. The agent key is its API key.
apiVersion: batch/v1
kind: Job
metadata:
  name: by-dns
  namespace: payments
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      hostAliases:
        - ip: 10.96.0.100 # kubectl -n callgate get service callgate -o jsonpath='{.spec.clusterIP}'
          hostnames: [api.openai.com, api.anthropic.com]
      containers:
        - name: agent
          image: curlimages/curl
          args: [--fail-with-body, -H, "Authorization: Bearer $(OPENAI_API_KEY)", "https://api.openai.com/v1/models"]
          env:
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: agent-key, key: key}
            - {name: NODE_EXTRA_CA_CERTS, value: /run/callgate/ca.crt}
            - {name: SSL_CERT_FILE, value: /run/callgate/ca.crt}
            - {name: REQUESTS_CA_BUNDLE, value: /run/callgate/ca.crt}
            - {name: CURL_CA_BUNDLE, value: /run/callgate/ca.crt}
          volumeMounts:
            - {name: ca, mountPath: /run/callgate, readOnly: true}
      volumes:
        - name: ca
          configMap: {name: callgate-ca}
