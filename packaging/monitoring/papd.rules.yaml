# Prometheus rules for papd. See /usr/share/doc/papd/monitoring.md.
groups:
  - name: papd
    rules:
      # increase() misses what a counter had at its first scrape, such as the first
      # denial of a new template, or the losses that a daemon finds as it starts.
      # So a series that was absent five minutes ago counts in full.
      - record: papd:denied:increase5m
        labels: {layer: network}
        expr: |
          (papd_egress_denied_total unless last_over_time(papd_egress_denied_total[4m] offset 5m))
          or increase(papd_egress_denied_total[5m])
      - record: papd:denied:increase5m
        labels: {layer: tools}
        expr: |
          (papd_tool_denied_total unless last_over_time(papd_tool_denied_total[4m] offset 5m))
          or increase(papd_tool_denied_total[5m])
      - record: papd:transition_closed:increase5m
        expr: |
          (papd_transition_closed_total unless last_over_time(papd_transition_closed_total[4m] offset 5m))
          or increase(papd_transition_closed_total[5m])
      - record: papd:events_lost:increase5m
        expr: |
          (papd_events_lost_total unless last_over_time(papd_events_lost_total[4m] offset 5m))
          or increase(papd_events_lost_total[5m])
      - record: papd:export_dropped:increase5m
        expr: |
          (papd_export_dropped_total unless last_over_time(papd_export_dropped_total[4m] offset 5m))
          or increase(papd_export_dropped_total[5m])

      # To have had a connection open at the transition is no attempt.
      - alert: PapdDeniedAfterTransition
        expr: sum without (layer, reason) (papd:denied:increase5m{reason="ratcheted"} or -papd:transition_closed:increase5m) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "A task of {{ $labels.template }} on {{ $labels.instance }} was denied what a transition had taken away"
          description: "papd log --template {{ $labels.template }} --denied --since 15m"

      # Left out: known telemetry, resolvers trying search domains, and calls that merely failed.
      - alert: PapdDenialSurge
        expr: sum without (layer, reason) (papd:denied:increase5m{reason!~"quiet|search_domain|cancelled|upstream_failed"}) > 100
        labels: {severity: warning}
        annotations:
          summary: "Tasks of {{ $labels.template }} on {{ $labels.instance }} were denied over 100 times in five minutes"
          description: "papd log --template {{ $labels.template }} --denied --since 15m"

      - alert: PapdEventsLost
        expr: papd:events_lost:increase5m > 0
        labels: {severity: critical}
        annotations:
          summary: "The activity log on {{ $labels.instance }} has missed events"
          description: "Check that the disk has room. The log's lose events name the tasks."

      # Under another job's name, a target is known for a day by its metrics.
      - alert: PapdDown
        expr: up{job="papd"} == 0 or (up == 0 and on (job, instance) last_over_time(papd_events_lost_total[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "papd on {{ $labels.instance }} does not answer"
          description: "Live tasks stay confined, but have no DNS or tools, and none can start. See journalctl -u papd."

      - alert: PapdExportStalled
        expr: papd_export_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The export from {{ $labels.instance }} to {{ $labels.receiver }} is over five minutes behind"
          description: "Events wait in the log. journalctl -u papd says why."

      - alert: PapdExportDropped
        expr: papd:export_dropped:increase5m > 0
        labels: {severity: warning}
        annotations:
          summary: "Records on {{ $labels.instance }} will never reach {{ $labels.receiver }}: {{ $labels.reason }}"
          description: "journalctl -u papd says why."
