# Prometheus alert rules for `calve ingest --metrics ADDRESS`, scraped by a job named calve.
groups:
  - name: calve
    rules:
      - alert: CalveDown
        expr: up{job="calve"} == 0
        for: 2m
        annotations:
          summary: The process does not answer.
      - alert: CalveSourceUnreachable
        expr: calve_source_up == 0
        for: 1m
        annotations:
          summary: The source does not answer. /ready gives the cause.
      - alert: CalveTableNotCommitting
        expr: calve_table_ready == 0
        for: 1m
        annotations:
          summary: Table {{ $labels.table }} takes no commits. /ready gives the cause.
      - alert: CalveBehind
        expr: calve_lag_seconds > 900
        for: 5m
        annotations:
          summary: The job is more than 15 minutes behind its source.
      - alert: CalveRejectsRecords
        expr: increase(calve_table_dead_letters_total[10m]) > 0
        annotations:
          summary: Records for table {{ $labels.table }} went to the dead-letter table.
      - alert: CalveMaintenanceFails
        expr: increase(calve_table_compaction_failures_total[30m]) > 2
        annotations:
          summary: Table {{ $labels.table }} cannot be compacted. The log gives the cause.
