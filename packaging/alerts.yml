# Prometheus rules for the metrics of `opsctl watch` or opsctl-doctor.timer.
groups:
  - name: opsctl
    rules:
      - alert: OpsctlCritical
        expr: opsctl_doctor_status == 2
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Run `opsctl doctor` on {{ $labels.instance }}"}
      - alert: OpsctlWarning
        expr: opsctl_doctor_status == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Run `opsctl doctor` on {{ $labels.instance }}"}
      - alert: OpsctlBlind
        expr: opsctl_doctor_complete == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "opsctl cannot check all of {{ $labels.instance }}"}
      - alert: OpsctlHealingStopped
        expr: opsctl_watch_healing_stopped == 1
        labels: {severity: critical}
        annotations: {summary: "Healing has stopped on {{ $labels.instance }}; run `opsctl history` there"}
      # The exporter goes on serving the last file, however old it is.
      - alert: OpsctlStale
        expr: time() - opsctl_doctor_timestamp_seconds > 300
        labels: {severity: warning}
        annotations: {summary: "opsctl has stopped checking {{ $labels.instance }}"}
