# Example alerts for Prometheus. They take the masters of one cluster to be the job "allot".
groups:
  - name: allot
    rules:
      - alert: AllotHasNoLeader
        expr: absent(allot_master_leader{job="allot"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No master leads. Running work goes on, and nothing new starts.

      - alert: AllotCannotWriteItsStore
        expr: allot_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The master cannot write its store. See `allot status`.

      - alert: AllotRefusesWorkForLackOfRoomInEtcd
        expr: increase(allot_store_full_refusals_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: etcd is near its quota. Kill work that waits, or raise the quota.

      - alert: AllotCannotCompactEtcd
        expr: allot_etcd_compaction_refused == 1
        labels: {severity: warning}
        annotations:
          summary: etcd refuses compaction, and will fill up. See `allot status`.

      - alert: AllotMostWorkersAreSilent
        expr: allot_outage == 1
        labels: {severity: critical}
        annotations:
          summary: Most workers are silent together. Look at the master's network first.

      - alert: AllotWorkersAreLost
        expr: allot_workers{state="lost"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Lost workers: {{ $value }}. Bring them back, or `allot forget` them."

      - alert: AllotDevicesAreFaulty
        expr: allot_devices{state="faulty"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Faulty {{ $labels.resource }} devices: {{ $value }}. See `allot devices`."

      - alert: AllotCannotStartWork
        expr: increase(allot_executor_failures_total{cause="allot"}[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Many commands could not be started. See the failed ones in `allot apps`.

      - alert: AllotCommitsAreSlow
        expr: histogram_quantile(0.99, rate(allot_commit_seconds_bucket[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The master's disk or etcd is slow, and every launch waits for it.

      - alert: AllotQueueIsStuck
        expr: allot_queue_longest_wait_seconds > 6 * 3600
        labels: {severity: info}
        annotations:
          summary: An application has waited for over six hours. See `allot why`.

      - alert: AllotDevicesAreHeldAndIdle
        expr: allot_devices_busy < 0.2 * allot_devices_allocated and on (instance) allot_queue_length > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Work waits while the {{ $labels.resource }} devices that are held do next to nothing."
