groups:
  - name: afresh
    rules:
      # By age and not by state, since a rule that keeps retrying passes through `pending`. A pause
      # does count, since it may have been forgotten.
      - alert: AfreshStale
        expr: afresh_stale_seconds > 15 * 60 unless ignoring (kind) afresh_hold{kind="window"} == 1
        labels:
          severity: warning
        annotations:
          summary: "The new files of {{ $labels.rule }} are not in use on {{ $labels.instance }}"
          description: "`afresh status` says what failed or what it waits for."

      # A set is invalid for a moment in many rotations.
      - alert: AfreshInvalid
        expr: afresh_rule_state{state="invalid"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The files of {{ $labels.rule }} are unusable on {{ $labels.instance }}"
          description: "The program would fail on its next start. `afresh status` names the file."

      # One alert for a fleet, though the failed replica and all that wait report it. The kubelet's
      # back-off can look like one for a few minutes.
      - alert: AfreshRolloutHalted
        expr: max without (instance, pod, node, kind) (afresh_rollout_halted or afresh_problem{kind="halted"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "A failed restart has halted the rollout of {{ $labels.rule }}"
          description: "Mend the replica that `afresh status` names, or delete the Lease to go on."

      # `halted` has the alert above, which is one for a whole fleet.
      - alert: AfreshProblem
        expr: afresh_problem{kind=~"expired|down|misconfigured|rolled_back|stuck"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.rule }} has the problem {{ $labels.kind }} on {{ $labels.instance }}"
          description: "`afresh status` gives the cause and the remedy."

      # `expiring`, `held`, `suspicious`, and any kind that a later release adds.
      - alert: AfreshWarning
        expr: afresh_problem{kind!~"expired|down|misconfigured|rolled_back|stuck|halted"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.rule }} has the problem {{ $labels.kind }} on {{ $labels.instance }}"
          description: "`afresh status` gives the cause and the remedy."

      # Lower the seven days if your certificates are renewed later than that.
      - alert: AfreshCertificateExpiringInUse
        expr: afresh_certificate_expiry_timestamp_seconds{source="in_use"} - time() < 7 * 24 * 3600
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "The certificate that {{ $labels.rule }} serves on {{ $labels.instance }} expires within a week"
          description: "Renew {{ $labels.path }}. If that is done, `afresh status` says why it is not in use."
