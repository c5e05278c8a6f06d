# Cases for `promtool test rules`, which runs beside a copy of config/alerts.yml.
rule_files: [alerts.yml]
tests:
  - name: a cluster in good order has no alert
    interval: 1m
    input_series:
      - {series: 'allot_master_leader{job="allot", instance="a"}', values: 1+0x90}
      - {series: 'allot_master_leader{job="allot", instance="b"}', values: 0+0x90}
      - {series: 'allot_store_writable{instance="a"}', values: 1+0x90}
      - {series: 'allot_workers{instance="a", state="connected"}', values: 3+0x90}
      - {series: 'allot_devices{instance="a", resource="gpu", state="faulty"}', values: 0+0x90}
      - {series: 'allot_devices_busy{instance="a", resource="gpu"}', values: 0+0x90}
      - {series: 'allot_devices_allocated{instance="a", resource="gpu"}', values: 8+0x90}
      - {series: 'allot_queue_length{instance="a"}', values: 0+0x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}
  - name: one in which all is wrong has every alert
    interval: 1m
    input_series:
      - {series: 'allot_master_leader{job="allot", instance="b"}', values: 0+0x90}
      - {series: 'allot_store_writable{instance="a"}', values: 0+0x90}
      - {series: 'allot_outage{instance="a"}', values: 1+0x90}
      - {series: 'allot_workers{instance="a", state="lost"}', values: 3+0x90}
      - {series: 'allot_devices{instance="a", resource="gpu", state="faulty"}', values: 1+0x90}
      - {series: 'allot_executor_failures_total{instance="a", cause="allot"}', values: 0+1x90}
      - {series: 'allot_commit_seconds_bucket{instance="a", le="1.024"}', values: 0+1x90}
      - {series: 'allot_commit_seconds_bucket{instance="a", le="+Inf"}', values: 0+1x90}
      - {series: 'allot_queue_longest_wait_seconds{instance="a"}', values: 30000+60x90}
      - {series: 'allot_devices_busy{instance="a", resource="gpu"}', values: 1+0x90}
      - {series: 'allot_devices_allocated{instance="a", resource="gpu"}', values: 8+0x90}
      - {series: 'allot_queue_length{instance="a"}', values: 1+0x90}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 80m, exp_samples: [{labels: '{}', value: 9}]}
