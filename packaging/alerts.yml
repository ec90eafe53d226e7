# Prometheus rules for the metrics of opsctl-doctor.timer.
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
      # The exporter goes on serving the last file, however old it is.
      - alert: OpsctlStale
        expr: time() - opsctl_doctor_timestamp_seconds > 300
        labels: {severity: warning}
        annotations: {summary: "opsctl doctor has stopped running on {{ $labels.instance }}"}
