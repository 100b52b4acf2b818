# Prometheus alert rules for the /metrics of `assayline serve`, scraped under the job name `assayline`.
groups:
  - name: assayline
    rules:
      - alert: AssaylineUnwatched
        expr: up{job="assayline"} == 0 or absent(up{job="assayline"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot reach `assayline serve`, so no other Assayline alert can fire.

      - alert: AssaylineBroken
        expr: assayline_health{status="broken"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has no worker for its records, or cannot be read. /healthz says which."

      - alert: AssaylineWaiting
        expr: assayline_workers_waiting > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.pipeline }} are waiting. Nothing is lost; /healthz says what they wait for."

      # A lag that was above zero all along, so that the first record after a quiet spell is no stall.
      - alert: AssaylineStalled
        expr: >
          min_over_time(sum by (pipeline) (assayline_lag_offsets)[15m:1m]) > 0
          and max by (pipeline) (changes(assayline_route_records[15m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has records to decide, and has decided none for 15 minutes."

      - alert: AssaylineFallingBehind
        expr: assayline_lag_offsets > 10000 and deriv(assayline_lag_offsets[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.pipeline }} keeps growing. Start more workers."

      - alert: AssaylineMostlyRejected
        expr: >
          max by (pipeline) (delta(assayline_route_records{route="accepted"}[30m]))
          < 0.1 * max by (pipeline) (increase(assayline_records_total[30m]) > 100)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} accepts under a tenth of its records. `assayline quarantine` says why."

      - alert: AssaylineIncident
        expr: assayline_finding_open_incidents > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.finding }} went over its guard's limit in a crawl of {{ $labels.pipeline }}."

      - alert: AssaylineAssertionFailed
        expr: assayline_finding_assertion_failed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The assertion of {{ $labels.finding }} fails in {{ $labels.pipeline }}."
