groups:
  - name: shaper
    rules:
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
