# Alert rules for zenzip.metrics.Collector. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: zenzip
    rules:
      # The first line names the schedule. The rest covers trouble that has no series of its own.
      - alert: ZenzipTrouble
        expr: |
          max without (instance) (zenzip_schedule_trouble)
          or max without (instance) (
            zenzip_trouble > 0
            unless zenzip_trouble <= sum without (schedule) (zenzip_schedule_trouble)
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ or $labels.schedule "zenzip" }}: {{ $labels.kind }}'
          description: Run `zenzip health`, which says what to do.

      - alert: ZenzipDown
        expr: max without (instance) (zenzip_up) == 0 or absent(zenzip_up)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The store cannot be read, or nothing exports its metrics.

      - alert: ZenzipUnknownSchedule
        expr: max without (instance) (zenzip_schedule_unknown)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The collector names {{ $labels.schedule }}, which is not in the store.
