# Prometheus alert rules. List this file under `rule_files`, or put `groups` in a PrometheusRule's `spec`.
# docs/monitoring.md explains the metrics. The thresholds on rates are starting points.
groups:
  - name: callgate
    rules:
      - alert: CallgateAbsent
        expr: absent(callgate_workers)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No callgate can be scraped.
      - alert: CallgateStoreDown
        expr: callgate_store_problems > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store, and refuses requests that need it."
      - alert: CallgateProviderDown
        # Without requests the gauge keeps its last value, so failures must also go on.
        expr: >-
          max by (provider) (callgate_provider_down) > 0
          and sum by (provider) (rate(callgate_provider_failures_total[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The provider at {{ $labels.provider }} fails every request."
      - alert: CallgateProviderKeyRefused
        expr: sum by (team) (rate(callgate_refusals_total{code="provider_key_refused"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: 'A provider refuses the key that callgate holds for the team "{{ $labels.team }}".'
      - alert: CallgateTeamRefused
        expr: max by (team) (callgate_team_refused) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The team "{{ $labels.team }}" gets 503, because its policy file has never loaded.'
      - alert: CallgatePolicyBroken
        expr: callgate_policy_problems > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a broken policy file. Its output names the line."
      - alert: CallgateConfigBroken
        expr: callgate_config_problems > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load its teams or a provider key. Mend that before it restarts."
      - alert: CallgateRestartNeeded
        expr: callgate_restart_needed > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs with older settings than its config file has."
      - alert: CallgateLogRecordsLost
        expr: increase(callgate_log_records_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost log records while its store was out of reach."
      - alert: CallgateFeedLinesLost
        expr: increase(callgate_feed_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Nothing reads the standard output of {{ $labels.instance }}. The store has the records."
      - alert: CallgateServerErrors
        expr: >-
          sum by (team) (rate(callgate_requests_total{status=~"5.."}[5m]))
          / sum by (team) (rate(callgate_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Over 5% of the requests of the team "{{ $labels.team }}" end in a 5xx.'
      - alert: CallgateTeamThrottled
        expr: sum by (team) (rate(callgate_requests_total{status="429"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The team "{{ $labels.team }}" keeps getting 429, from a budget or from its provider.'
      - alert: CallgateCredentialsRefused
        expr: sum(rate(callgate_refusals_total{code="invalid_api_key"}[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than one credential a second is refused. The log's refusals name the addresses.
      - alert: CallgateManyDenials
        expr: >-
          sum by (team) (rate(callgate_verdicts_total{verdict="deny", mode="enforce"}[10m]))
          / sum by (team) (rate(callgate_verdicts_total[10m])) > 0.2
          and sum by (team) (increase(callgate_verdicts_total{verdict="deny", mode="enforce"}[10m])) > 20
        labels: {severity: warning}
        annotations:
          summary: 'Over 20% of the calls of the team "{{ $labels.team }}" are denied: a bad rule, or a misled agent.'
      - alert: CallgateSlow
        expr: >-
          histogram_quantile(0.99, sum by (team, le) (rate(callgate_added_latency_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'callgate adds over 250 ms to 1% of the requests of the team "{{ $labels.team }}".'
