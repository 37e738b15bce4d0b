groups:
  - name: shaper
    rules:
      # It finds the service by a metric that it once had, whatever its job is called.
      - alert: ShaperServiceDown
        expr: up == 0 and on (job, instance) (last_over_time(shaper_build_info[7d]) or up{job=~".*shaper.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The shaper service on {{ $labels.instance }} does not answer"
          description: Its limits stay as they were until a reboot, but no file, quota or new interface is followed.
      - alert: ShaperStateNotSaved
        expr: shaper_state_saved == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save its state"
          description: A reboot would lose the latest commands, bans and usage. The service's log says why.
      - alert: ShaperNotAttached
        expr: shaper_attached == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Nothing limits {{ $labels.interface }} on {{ $labels.instance }}"
          description: Read the service's log, and run `shaper doctor` on the interface.
      - alert: ShaperPolicyNotInForce
        expr: shaper_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs an older policy than its file holds"
          description: The service's log names the line and the mend.
      - alert: ShaperTotalRateReached
        expr: rate(shaper_rule_dropped_packets_total{reason="total_rate"}[2m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} on {{ $labels.instance }} is at its total rate"
          description: New sources are being turned away, by a flood or by growth.
      - alert: ShaperOutTotalRateReached
        expr: rate(shaper_out_rule_dropped_packets_total{reason="total_rate"}[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} on {{ $labels.instance }} has sent at its out-total-rate for half an hour"
          description: Its busy sources get less than their own out-rate.
      - alert: ShaperTableUnderPressure
        expr: rate(shaper_table_untracked_packets_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} sees more sources than it can track"
          description: The addresses are probably forged. Only a total-rate limits those.
      - alert: ShaperQueueOverflows
        expr: rate(shaper_queue_dropped_packets_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "fq drops delayed frames on {{ $labels.interface }} of {{ $labels.instance }}"
          description: Over 100,000 frames are waiting. Shorten the queues, or set a total-rate.
      - alert: ShaperFleetStoreUnreachable
        expr: shaper_fleet_connected == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} is out of touch with its fleet"
          description: "Its totals are an equal share, and its bans and sources' rates are its own. The service's log says why."
      - alert: ShaperFleetMemberSilent
        expr: max by (job) (shaper_fleet_silent_members) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Members of the fleet have stopped reporting"
          description: "An equal share of each total is kept for them for 15 minutes. Start their service again."
      - alert: ShaperFleetPoliciesDiffer
        expr: shaper_fleet_differing_rules > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} and another member have different rules"
          description: "`shaper stats` names them. Give all members the same file."
      - alert: ShaperFleetStoreHoldsNonsense
        expr: increase(shaper_fleet_ignored_values_total[10m]) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has ignored values in the fleet's store"
          description: "See who else writes to that server."
