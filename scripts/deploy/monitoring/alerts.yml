# Alert rules for Prometheus. docs/monitoring.md describes them, and alerts.test.yml tests them.
#
# Rules about queues and tenants leave out `instance`, so that an alert stays the same one when a cluster's leader changes.
groups:
  - name: wardmq-queues
    rules:
      - alert: WardMQQueueStuck
        # The range carries the alert over the scrapes that a restart or an election loses.
        expr: max by (job, namespace, queue, owner) (max_over_time(wardmq_queue_oldest_message_age_seconds[2m])) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} in namespace {{ $labels.namespace }} holds a message that is over 15 minutes old."
          description: "Its consumers are gone, too slow, or keep returning the message. `wardmq consumer list` shows what each waits for."

      - alert: WardMQQueueGrowing
        expr: |
          max by (job, namespace, queue, owner) (wardmq_queue_messages) > 10000
          and
          max by (job, namespace, queue, owner) (deriv(wardmq_queue_messages[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} in namespace {{ $labels.namespace }} has over 10,000 messages, and has grown for 30 minutes."
          description: "Its consumers do not keep up. Add some, or slow its publishers."

      - alert: WardMQQueueDropsMessages
        expr: sum by (job, namespace, queue, owner) (increase(wardmq_queue_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} in namespace {{ $labels.namespace }} drops messages."
          description: "They were rejected, expired or over a limit, and no dead-letter route took them."

      - alert: WardMQQueueFull
        expr: sum by (job, namespace, queue, owner) (increase(wardmq_queue_refused_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} in namespace {{ $labels.namespace }} is full, and refuses messages."
          description: "Consume from it, or raise its length limit."

      - alert: WardMQDeadLettersWaiting
        expr: max by (job, namespace, queue) (wardmq_queue_dead_letters_waiting) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} in namespace {{ $labels.namespace }} has dead letters that cannot leave."
          description: "Their route is suspended, or their target is missing or full. See `wardmq route list`."

      - alert: WardMQQueuesNotScraped
        expr: |
          sum by (job) (wardmq_queues) > 0
          unless
          count by (job) (wardmq_queue_messages)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job }} sees no queue, so no alert on a queue can fire."
          description: "Give the scraper's user `queues:get` in every namespace."

  - name: wardmq-routing
    rules:
      - alert: WardMQUnroutableMessages
        expr: sum by (job, namespace) (increase(wardmq_messages_unroutable_total{result="dropped"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Namespace {{ $labels.namespace }} drops publishes that have nowhere to go."
          description: "A queue or a binding is missing. wardmq_exchange_unroutable_total names the exchange."

      - alert: WardMQRoutesSuspended
        expr: max by (job, namespace) (wardmq_routes_suspended) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Namespace {{ $labels.namespace }} has suspended routes."
          description: "Nobody who made them holds the rights any more. See `wardmq route list`."

      - alert: WardMQLinksDown
        expr: max by (job, namespace) (wardmq_links_down) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Namespace {{ $labels.namespace }} has shovels or federation links that are down."
          description: "`wardmq shovel list` and `wardmq federation list` give the reasons."

  - name: wardmq-quotas
    rules:
      - alert: WardMQQuotaNearlyUsed
        expr: max by (job, tenant) (wardmq_tenant_quota_used_ratio) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} holds over 80% of its quota."
          description: "At 100% publishes to its queues are held back or refused."

      - alert: WardMQTenantHeldBack
        expr: max by (job, tenant, cause) (wardmq_tenant_held_back) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Publishes are held back or refused for {{ $labels.tenant }} ({{ $labels.cause }})."
          description: "Consume from its queues, or raise its quota."

      - alert: WardMQNamespaceNearItsLimit
        expr: |
          max by (job, namespace) (wardmq_connections / wardmq_max_connections) > 0.9
          or
          max by (job, namespace) (wardmq_queues / wardmq_max_queues) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Namespace {{ $labels.namespace }} has over 90% of the connections or queues that it may have."
          description: "Look for an application that leaks them, or raise the limit."

  - name: wardmq-nodes
    rules:
      - alert: WardMQDown
        expr: up{job=~".*wardmq.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: "The node is down, its cluster has no leader, or the scraper's token has ended."

      - alert: WardMQPublishersBlocked
        expr: wardmq_alarm == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds all publishers back for lack of {{ $labels.cause }}."
          description: "Consume, purge or delete queues, or give the node more."

      - alert: WardMQMemoryHigh
        expr: wardmq_resident_memory_bytes / wardmq_memory_watermark_bytes > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 85% of its memory watermark."
          description: "At the watermark all publishers are held back."

      - alert: WardMQDiskFillingUp
        expr: predict_linear(wardmq_disk_free_bytes[1h], 6 * 3600) < wardmq_disk_min_free_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within 6 hours."
          description: "Look for a growing queue, or a stream without retention."

      - alert: WardMQOpenFilesHigh
        expr: wardmq_open_files / wardmq_max_open_files > 0.6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 60% of the files open that it may have."
          description: "Part of the rest is set aside, so clients may soon be refused. Raise the hard limit, and restart."

      - alert: WardMQSlowDisk
        expr: rate(wardmq_sync_seconds_sum[5m]) / rate(wardmq_sync_seconds_count[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A sync on {{ $labels.instance }} takes over 100 ms on average."
          description: "Every confirm of a persistent message waits that long."

      - alert: WardMQLoginSourceDown
        expr: |
          max by (job, chain, realm) (wardmq_recheck_users_in_grace) > 0
          or
          sum by (job, chain, realm) (increase(wardmq_login_outages_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The source of realm {{ $labels.realm }} does not answer."
          description: "Its users cannot log in, and their connections close when the grace period ends."

  - name: wardmq-cluster
    rules:
      - alert: WardMQMemberUnreachable
        expr: max by (job) (wardmq_cluster_members - wardmq_cluster_members_reachable) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A member of the cluster in job {{ $labels.job }} does not answer."
          description: "The loss of another may stop the cluster. See `wardmq cluster status`."

      - alert: WardMQMemberLagging
        expr: wardmq_cluster_lag_entries > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is far behind its leader."
          description: "Its disk or its network is too slow."

      - alert: WardMQFrequentElections
        expr: max by (job) (increase(wardmq_cluster_elections_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "The cluster in job {{ $labels.job }} keeps changing its leader."
          description: "Each change closes all connections. Look for a stalling disk or network."
