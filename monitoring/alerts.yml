# Prometheus alert rules for CoCache. docs/operations.md explains the series.
groups:
  - name: cocache
    rules:
      - alert: CoCacheStaleEntries
        expr: increase(cocache_stale_found_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "The audit has found stale entries in {{ $labels.cache }}"
          description: "A write does not evict, or an event was lost. The log of {{ $labels.instance }} names the keys."

      - alert: CoCacheDegraded
        expr: cocache_degraded == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cache }} cannot use Redis on {{ $labels.instance }}"
          description: "Reads go to the source. The log names the cause, and so does `cocache doctor`."

      - alert: CoCacheEvictionsQueued
        expr: cocache_queued_evictions > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Evictions of {{ $labels.cache }} are not delivered from {{ $labels.instance }}"
          description: "Other instances may serve old values until they are. Do not kill this instance before Redis is back."

      - alert: CoCacheSourceFailing
        expr: sum by (job, cache) (rate(cocache_load_errors_total[5m])) / sum by (job, cache) (rate(cocache_source_loads_total[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over 5% of the loads of {{ $labels.cache }} fail"
          description: "Callers get errors, or expired entries if the cache has grace."

      - alert: CoCacheUncacheableValues
        expr: rate(cocache_uncacheable_values_total[5m]) + rate(cocache_decode_failures_total[5m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cache }} keeps meeting values that it cannot store or read"
          description: "Each is loaded again. The log of {{ $labels.instance }} names the cause."

      - alert: CoCacheUnscopedTransaction
        expr: increase(cocache_unscoped_calls_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A write of {{ $labels.cache }} ran in a transaction without a scope"
          description: "It can leave a stale value. The log of {{ $labels.instance }} names the method."

      - alert: CoCacheJournalBehind
        expr: max by (job, journal) (cocache_journal_oldest_age_seconds) > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The journal {{ $labels.journal }} is over a minute behind"
          description: "Its sink is down or slow. At `max_backlog`, new updates fail. See `cocache journal`."

      - alert: CoCacheDeadLetters
        expr: max by (job, journal) (cocache_journal_dead_letters) > 0
        labels:
          severity: warning
        annotations:
          summary: "The journal {{ $labels.journal }} has dead letters"
          description: "The database lacks those updates. See `cocache journal dead`."

      - alert: CoCacheFollowerStopped
        expr: max by (job, slot) (cocache_follower_following) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No follower has the slot {{ $labels.slot }}"
          description: "Writes from outside leave stale values, and PostgreSQL keeps its log."

      - alert: CoCacheFollowerGone
        expr: max by (job, slot) (max_over_time(cocache_follower_following[1h])) unless max by (job, slot) (cocache_follower_following)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Every follower of the slot {{ $labels.slot }} has ended"
          description: "Start one, or run `cocache follow --remove`. Until then PostgreSQL keeps its log."

      - alert: CoCacheFollowerTableGone
        expr: max by (job, slot) (cocache_follower_rules_without_table) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "A rule of the slot {{ $labels.slot }} has lost its table"
          description: "The table is gone, or cannot be published. The follower's log has the remedy."

      - alert: CoCacheFollowerLagging
        expr: max by (job, slot) (cocache_follower_lag_seconds) > 10 or max by (job, slot) (cocache_follower_retained_wal_bytes) > 2^30
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The follower of the slot {{ $labels.slot }} is behind"
          description: "It is over 10 s or 1 GiB behind, and caches are stale for that long."
