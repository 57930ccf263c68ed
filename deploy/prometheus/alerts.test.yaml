# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: stale for a quarter of an hour, and then mended
    interval: 1m
    input_series:
      - series: afresh_stale_seconds{instance="a",rule="web"}
        values: 0+60x20 0x5
      - series: afresh_hold{instance="a",rule="web",kind="window"}
        values: 0x25
      - series: afresh_hold{instance="a",rule="web",kind="pause"}
        values: 1x25
      - series: afresh_stale_seconds{instance="b",rule="web"}
        values: 0+60x25
      - series: afresh_hold{instance="b",rule="web",kind="window"}
        values: 1x25
    alert_rule_test:
      - { alertname: AfreshStale, eval_time: 15m }
      - alertname: AfreshStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, rule: web }
            exp_annotations:
              summary: The new files of web are not in use on a
              description: "`afresh status` says what failed or what it waits for."
      - { alertname: AfreshStale, eval_time: 21m }

  - name: invalid for long, and not for a moment
    interval: 1m
    input_series:
      - series: afresh_rule_state{instance="a",rule="web",state="invalid"}
        values: 1x10
      - series: afresh_rule_state{instance="b",rule="web",state="invalid"}
        values: 0x4 1 1 0x4
      - series: afresh_rule_state{instance="c",rule="web",state="current"}
        values: 1x10
    alert_rule_test:
      - { alertname: AfreshInvalid, eval_time: 4m }
      - alertname: AfreshInvalid
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, rule: web, state: invalid }
            exp_annotations:
              summary: The files of web are unusable on a
              description: "The program would fail on its next start. `afresh status` names the file."

  - name: one alert for a halted fleet
    interval: 1m
    input_series:
      - series: afresh_rollout_halted{namespace="shop",instance="a",pod="web-1",rule="web"}
        values: 0x10
      - series: afresh_rollout_halted{namespace="shop",instance="b",pod="web-2",rule="web"}
        values: 1x10
      - series: afresh_rollout_halted{namespace="shop",instance="c",pod="web-3",rule="web"}
        values: 1x10
      - series: afresh_rollout_halted{namespace="blog",instance="d",pod="web-1",rule="web"}
        values: 1x2 0x8
    alert_rule_test:
      - { alertname: AfreshRolloutHalted, eval_time: 2m }
      - alertname: AfreshRolloutHalted
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: shop, rule: web }
            exp_annotations:
              summary: A failed restart has halted the rollout of web
              description: "Mend the replica that `afresh status` names, or delete the Lease to go on."

  - name: each problem has one alert
    interval: 1m
    input_series:
      - series: afresh_problem{instance="a",rule="web",kind="down"}
        values: 1x20
      - series: afresh_problem{instance="a",rule="web",kind="expiring"}
        values: 1x20
      - series: afresh_problem{instance="a",rule="web",kind="halted"}
        values: 1x20
    alert_rule_test:
      - { alertname: AfreshProblem, eval_time: 1m }
      - alertname: AfreshProblem
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, rule: web, kind: down }
            exp_annotations:
              summary: web has the problem down on a
              description: "`afresh status` gives the cause and the remedy."
      - alertname: AfreshWarning
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, rule: web, kind: expiring }
            exp_annotations:
              summary: web has the problem expiring on a
              description: "`afresh status` gives the cause and the remedy."
      - alertname: AfreshRolloutHalted
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, rule: web }
            exp_annotations:
              summary: A failed restart has halted the rollout of web
              description: "Mend the replica that `afresh status` names, or delete the Lease to go on."

  # The clock starts at 0, so 606600 is a week and half an hour away.
  - name: the certificate in use counts, whatever is on disk
    interval: 1m
    input_series:
      - series: afresh_certificate_expiry_timestamp_seconds{instance="a",rule="web",path="/tls.crt",source="in_use"}
        values: 606600x60
      - series: afresh_certificate_expiry_timestamp_seconds{instance="a",rule="web",path="/tls.crt",source="disk"}
        values: 9000000x60
      - series: afresh_certificate_expiry_timestamp_seconds{instance="b",rule="web",path="/tls.crt",source="in_use"}
        values: 9000000x60
      - series: afresh_certificate_expiry_timestamp_seconds{instance="b",rule="web",path="/tls.crt",source="disk"}
        values: 606600x60
    alert_rule_test:
      - { alertname: AfreshCertificateExpiringInUse, eval_time: 30m }
      - alertname: AfreshCertificateExpiringInUse
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, rule: web, path: /tls.crt, source: in_use }
            exp_annotations:
              summary: The certificate that web serves on a expires within a week
              description: "Renew /tls.crt. If that is done, `afresh status` says why it is not in use."
