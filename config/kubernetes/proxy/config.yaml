# config/cluster.yaml explains these settings and shows the others.
policy: ../policies/organisation.yaml
console_port: 8788

provider_keys: # From the Secret `callgate`. Take out the one that you do not use.
  openai: {file: ../secrets/openai}
  anthropic: {file: ../secrets/anthropic}

# For agents with a hard-coded address. First add the two files from `callgate ca` to the Secret.
# ca: {certificate: ../secrets/ca.crt, key: ../secrets/ca.key}

identity:
  issuers:
    - name: k8s
      kind: kubernetes
      # Yours is the `issuer` in: kubectl get --raw /.well-known/openid-configuration
      url: https://kubernetes.default.svc.cluster.local
      audience: callgate
      jwks_url: https://kubernetes.default.svc/openid/v1/jwks
      ca_bundle: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
      token_file: /var/run/secrets/kubernetes.io/serviceaccount/token

teams_file: ../policies/teams.yaml # A change of that file restarts no pod. A change of this one does.

log:
  stdout: true
  signing_key: ../secrets/audit.key
