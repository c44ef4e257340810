# For `promtool test rules`.
rule_files: [alerts.yml]

tests:
  - name: a healthy fleet with a short outage and a follower on standby raises nothing
    interval: 1m
    input_series:
      - { series: 'cocache_stale_found_total{cache="product"}', values: 3+0x40 }
      - { series: 'cocache_degraded{cache="product"}', values: 0+0x38 1 1 }
      - { series: 'cocache_queued_evictions{cache="product"}', values: 0+0x38 5 5 }
      - { series: 'cocache_source_loads_total{cache="product"}', values: 0+1000x40 }
      - { series: 'cocache_load_errors_total{cache="product"}', values: 0+1x40 }
      - { series: 'cocache_uncacheable_values_total{cache="product"}', values: 0+0x40 }
      - { series: 'cocache_decode_failures_total{cache="product"}', values: 0+0x35 1+1x4 }
      - { series: 'cocache_unscoped_calls_total{cache="product"}', values: 0+0x40 }
      - { series: 'cocache_journal_oldest_age_seconds{journal="views"}', values: 1+0x40 }
      - { series: 'cocache_journal_dead_letters{journal="views"}', values: 0+0x40 }
      - { series: 'cocache_follower_following{slot="cocache", instance="a"}', values: 1+0x40 }
      - { series: 'cocache_follower_following{slot="cocache", instance="b"}', values: 0+0x40 }
      - { series: 'cocache_follower_rules_without_table{slot="cocache"}', values: 0+0x38 1 1 }
      - { series: 'cocache_follower_lag_seconds{slot="cocache"}', values: 0.01+0x40 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []

  - name: each lasting fault raises its alert
    interval: 1m
    input_series:
      - { series: 'cocache_stale_found_total{cache="product"}', values: 0+0x35 1+0x4 }
      - { series: 'cocache_degraded{cache="product"}', values: 1+0x40 }
      - { series: 'cocache_queued_evictions{cache="product"}', values: 5+0x40 }
      - { series: 'cocache_source_loads_total{cache="product"}', values: 0+1000x40 }
      - { series: 'cocache_load_errors_total{cache="product"}', values: 0+100x40 }
      - { series: 'cocache_uncacheable_values_total{cache="product"}', values: 0+1x40 }
      - { series: 'cocache_decode_failures_total{cache="product"}', values: 0+0x40 }
      - { series: 'cocache_unscoped_calls_total{cache="product"}', values: 0+1x40 }
      - { series: 'cocache_journal_oldest_age_seconds{journal="views"}', values: 0+60x40 }
      - { series: 'cocache_journal_dead_letters{journal="views"}', values: 1+0x40 }
      - { series: 'cocache_follower_following{slot="cocache"}', values: 0+0x40 }
      - { series: 'cocache_follower_following{slot="ended"}', values: 1+0x10 }
      - { series: 'cocache_follower_rules_without_table{slot="cocache"}', values: 1+0x40 }
      - { series: 'cocache_follower_lag_seconds{slot="cocache"}', values: 0+60x40 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="CoCacheStaleEntries"}', value: 1 }
          - { labels: '{alertname="CoCacheDegraded"}', value: 1 }
          - { labels: '{alertname="CoCacheEvictionsQueued"}', value: 1 }
          - { labels: '{alertname="CoCacheSourceFailing"}', value: 1 }
          - { labels: '{alertname="CoCacheUncacheableValues"}', value: 1 }
          - { labels: '{alertname="CoCacheUnscopedTransaction"}', value: 1 }
          - { labels: '{alertname="CoCacheJournalBehind"}', value: 1 }
          - { labels: '{alertname="CoCacheDeadLetters"}', value: 1 }
          - { labels: '{alertname="CoCacheFollowerStopped"}', value: 1 }
          - { labels: '{alertname="CoCacheFollowerGone"}', value: 1 }
          - { labels: '{alertname="CoCacheFollowerTableGone"}', value: 1 }
          - { labels: '{alertname="CoCacheFollowerLagging"}', value: 1 }
