# For `make test-alerts`, which needs promtool.
rule_files: [../../config/monitoring/alerts.yaml]
tests:
  - name: A provider is down only while requests go on failing
    interval: 1m
    input_series:
      - {series: 'callgate_provider_down{provider="busy", instance="a"}', values: 0 1x20}
      - {series: 'callgate_provider_failures_total{provider="busy", instance="a"}', values: 0+5x21}
      - {series: 'callgate_provider_down{provider="unused", instance="a"}', values: 0 1x20}
      - {series: 'callgate_provider_failures_total{provider="unused", instance="a"}', values: 0 1x20}
    alert_rule_test:
      - alertname: CallgateProviderDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {provider: busy, severity: critical}
            exp_annotations: {summary: The provider at busy fails every request.}
  - name: The store's alert fires and clears
    interval: 1m
    input_series:
      - {series: 'callgate_store_problems{instance="a"}', values: 0 1 1 1 0}
    alert_rule_test:
      - alertname: CallgateStoreDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a cannot use its store, and refuses requests that need it."}
      - {alertname: CallgateStoreDown, eval_time: 4m, exp_alerts: []}
  - name: A few denials in a quiet team are no alert
    interval: 1m
    input_series:
      - {series: 'callgate_verdicts_total{team="quiet", verdict="deny", mode="enforce"}', values: 0+1x15}
      - {series: 'callgate_verdicts_total{team="red", verdict="deny", mode="enforce"}', values: 0+10x15}
      - {series: 'callgate_verdicts_total{team="red", verdict="allow", mode="enforce"}', values: 0+10x15}
    alert_rule_test:
      - alertname: CallgateManyDenials
        eval_time: 12m
        exp_alerts:
          - exp_labels: {team: red, severity: warning}
            exp_annotations:
              summary: 'Over 20% of the calls of the team "red" are denied: a bad rule, or a misled agent.'
