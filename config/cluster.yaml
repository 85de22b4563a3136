# A shared proxy, with every setting for one: callgate serve --config cluster.yaml
# Files are named from this file's folder. See docs/cluster.md.

host: 0.0.0.0
workers: 4                    # Processes. One for each core.
shutdown_seconds: 120         # For open streams to finish after SIGTERM.
policy: kubernetes/proxy/policies/organisation.yaml
# The store's URL has a password in it, so give it as CALLGATE_STORE=postgresql://...

tls:                          # Leave it out behind a mesh or an ingress that encrypts.
  certificate: /run/secrets/callgate/tls.crt
  key: /run/secrets/callgate/tls.key

ca:                           # From `callgate ca DIR`, for agents with a hard-coded address.
  certificate: /run/secrets/callgate/ca.crt
  key: /run/secrets/callgate/ca.key
model_hosts: [llm.example.com]    # Intercepted as well as the built-in vendors and gateways.

provider_keys:                # The organisation's, by upstream. A file is followed when it changes.
  openai: {file: /run/secrets/callgate/openai}
  anthropic: {env: ANTHROPIC_KEY}

identity:
  required: true              # Refuse unknown callers even before the first key is minted.
  admit_unknown: false        # For a roll-out: admit and list them, with their own provider key.
  issuers:
    - name: k8s               # Its agents are named k8s:NAMESPACE/ACCOUNT.
      kind: kubernetes
      url: https://kubernetes.default.svc.cluster.local
      audience: callgate
      jwks_url: https://kubernetes.default.svc/openid/v1/jwks
      ca_bundle: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
      token_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    - name: sso               # Its keys are found by OpenID discovery.
      url: https://login.example.com
      audience: callgate
      require: {azp: "agent-*"}     # Other clients of this issuer get 401.
      agent_claim: azp
      team_claim: department
      subject_claim: email    # The end user, with the groups in groups_claim.

teams: # Reloaded when this file changes. `teams_file: PATH` keeps them in a file of their own.
  payments:
    namespaces: [payments, "payments-*"]
    models: ["gpt-5*", "claude-sonnet-*"]
    policy: kubernetes/proxy/policies/payments.yaml
    provider_keys:
      openai: {file: /run/secrets/callgate/openai-payments}
  support:
    resources: [vs_handbook]  # Stored at the provider by other means than this proxy.

log:
  stdout: true                # JSON lines, for a collector.
  retention_days: 400
  signing_key: /run/secrets/callgate/audit.key    # From `callgate audit keygen`, the same for all replicas.

tracing: true                 # To OTEL_EXPORTER_OTLP_ENDPOINT. Needs the extra callgate[otel].
