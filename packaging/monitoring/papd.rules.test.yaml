# For promtool test rules. A sample is a minute.
rule_files: [papd.rules.yaml]
evaluation_interval: 1m
tests:
  - name: one denial after a transition fires, in either layer, and then clears
    interval: 1m
    input_series:
      - {series: 'papd_egress_denied_total{instance="h", template="net", reason="ratcheted"}', values: 0x19 1x20}
      - {series: 'papd_tool_denied_total{instance="h", template="tool", reason="ratcheted"}', values: 0x29 1x10}
      - {series: 'papd_egress_denied_total{instance="h", template="other", reason="unlisted"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: PapdDeniedAfterTransition, eval_time: 19m}
      - alertname: PapdDeniedAfterTransition
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: h, template: net, severity: warning}
            exp_annotations:
              summary: A task of net on h was denied what a transition had taken away
              description: papd log --template net --denied --since 15m
      - {alertname: PapdDeniedAfterTransition, eval_time: 26m}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, template) (ALERTS{alertstate="firing"})', eval_time: 30m,
         exp_samples: [{labels: '{alertname="PapdDeniedAfterTransition", template="tool"}', value: 1}]}

  - name: the connections that a transition closes don't fire, and one attempt more does
    interval: 1m
    input_series:
      - {series: 'papd_egress_denied_total{instance="h", template="t", reason="ratcheted"}', values: 0x19 7x1 8x10}
      - {series: 'papd_transition_closed_total{instance="h", template="t"}', values: 0x19 7x12}
    promql_expr_test:
      - {expr: *firing, eval_time: 21m}
      - {expr: *firing, eval_time: 22m, exp_samples: [{labels: '{alertname="PapdDeniedAfterTransition", template="t"}', value: 1}]}

  - name: a denial before the series was first scraped fires
    interval: 1m
    input_series:
      - {series: 'papd_egress_denied_total{instance="h", template="new", reason="ratcheted"}', values: _x20 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="PapdDeniedAfterTransition", template="new"}', value: 1}]}
      - {expr: *firing, eval_time: 26m}

  - name: neither a missed scrape nor a restart brings old denials back
    interval: 1m
    input_series:
      - {series: 'papd_egress_denied_total{instance="h", template="t", reason="ratcheted"}', values: 500x19 stale 500x9 0x10}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[30m])', eval_time: 40m}

  - name: a surge adds up layers and reasons, and leaves out the noise
    interval: 1m
    input_series:
      - {series: 'papd_egress_denied_total{instance="h", template="surge", reason="unlisted"}', values: 0x19 60x10}
      - {series: 'papd_tool_denied_total{instance="h", template="surge", reason="arguments"}', values: 0x19 60x10}
      - {series: 'papd_egress_denied_total{instance="h", template="trickle", reason="unlisted"}', values: 0+15x30}
      - {series: 'papd_egress_denied_total{instance="h", template="noise", reason="quiet"}', values: 0+1000x30}
      - {series: 'papd_egress_denied_total{instance="h", template="noise", reason="search_domain"}', values: 0+1000x30}
      - {series: 'papd_tool_denied_total{instance="h", template="noise", reason="upstream_failed"}', values: 0+1000x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="PapdDenialSurge", template="surge"}', value: 1}]}
      - {expr: *firing, eval_time: 26m}

  - name: lost events fire, also those that a daemon finds after a long stop
    interval: 1m
    input_series:
      - {series: 'papd_events_lost_total{instance="running"}', values: 0x19 1x30}
      - {series: 'papd_events_lost_total{instance="restarted"}', values: 0x9 stale _x19 7x20}
    promql_expr_test:
      - {expr: &hosts 'count by (alertname, instance) (ALERTS{alertstate="firing"})', eval_time: 19m}
      - {expr: *hosts, eval_time: 20m, exp_samples: [{labels: '{alertname="PapdEventsLost", instance="running"}', value: 1}]}
      - {expr: *hosts, eval_time: 30m, exp_samples: [{labels: '{alertname="PapdEventsLost", instance="restarted"}', value: 1}]}
      - {expr: *hosts, eval_time: 36m}

  - name: a daemon that stays down fires, under any job's name
    interval: 1m
    input_series:
      - {series: 'up{job="papd", instance="never"}', values: 0x20}
      - {series: 'up{job="papd", instance="restarting"}', values: 1x9 0 0 1x10}
      - {series: 'up{job="agents", instance="renamed"}', values: 1x9 0x10}
      - {series: 'papd_events_lost_total{job="agents", instance="renamed"}', values: 0x9 stale}
      - {series: 'up{job="node", instance="unrelated"}', values: 0x20}
    promql_expr_test:
      - {expr: *hosts, eval_time: 11m, exp_samples: [&never {labels: '{alertname="PapdDown", instance="never"}', value: 1}]}
      - {expr: *hosts, eval_time: 12m, exp_samples: [*never, {labels: '{alertname="PapdDown", instance="renamed"}', value: 1}]}

  - name: an export that stays behind fires, and one that catches up does not
    interval: 1m
    input_series:
      - {series: 'papd_export_lag_seconds{instance="stalled", receiver="siem"}', values: 0+60x20}
      - {series: 'papd_export_lag_seconds{instance="history", receiver="siem"}', values: 90000 50000 4000 0x20}
      - {series: 'papd_export_dropped_total{instance="refusing", receiver="siem", reason="refused"}', values: 0x14 1x10}
    promql_expr_test:
      - {expr: *hosts, eval_time: 10m}
      - {expr: *hosts, eval_time: 11m, exp_samples: [&stalled {labels: '{alertname="PapdExportStalled", instance="stalled"}', value: 1}]}
      - {expr: *hosts, eval_time: 15m, exp_samples: [*stalled, {labels: '{alertname="PapdExportDropped", instance="refusing"}', value: 1}]}
