# promtool test rules alerts.test.yml
#
# Each rule has a case just short of it, and one that fires it. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - name: WardMQQueueStuck stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_queue_oldest_message_age_seconds{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 840x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQQueueStuck, exp_alerts: []}

  - name: WardMQQueueStuck fires
    interval: 1m
    input_series:
      - series: 'wardmq_queue_oldest_message_age_seconds{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 0+60x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQQueueStuck
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", queue: "orders", owner: "group:shop", severity: "warning"}
            exp_annotations:
              summary: "Queue orders in namespace / holds a message that is over 15 minutes old."
              description: "Its consumers are gone, too slow, or keep returning the message. `wardmq consumer list` shows what each waits for."

  - name: WardMQQueueStuck lasts through a change of leader, and ends when the queue moves
    interval: 1m
    input_series:
      - series: 'wardmq_queue_oldest_message_age_seconds{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 1000+60x9 stale
      - series: 'wardmq_queue_oldest_message_age_seconds{job="wardmq",instance="n2",namespace="/",queue="orders",owner="group:shop"}'
        values: _x11 1660+60x8 0x10
    alert_rule_test:
      - eval_time: 10m
        alertname: WardMQQueueStuck
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", queue: "orders", owner: "group:shop", severity: "warning"}
            exp_annotations:
              summary: "Queue orders in namespace / holds a message that is over 15 minutes old."
              description: "Its consumers are gone, too slow, or keep returning the message. `wardmq consumer list` shows what each waits for."
      - eval_time: 11m
        alertname: WardMQQueueStuck
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", queue: "orders", owner: "group:shop", severity: "warning"}
            exp_annotations:
              summary: "Queue orders in namespace / holds a message that is over 15 minutes old."
              description: "Its consumers are gone, too slow, or keep returning the message. `wardmq consumer list` shows what each waits for."
      - {eval_time: 25m, alertname: WardMQQueueStuck, exp_alerts: []}

  - name: WardMQQueueGrowing stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_queue_messages{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 90000-100x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQQueueGrowing, exp_alerts: []}

  - name: WardMQQueueGrowing fires
    interval: 1m
    input_series:
      - series: 'wardmq_queue_messages{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 20000+100x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQQueueGrowing
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", queue: "orders", owner: "group:shop", severity: "warning"}
            exp_annotations:
              summary: "Queue orders in namespace / has over 10,000 messages, and has grown for 30 minutes."
              description: "Its consumers do not keep up. Add some, or slow its publishers."

  - name: WardMQQueueDropsMessages stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_queue_dropped_total{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 7x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQQueueDropsMessages, exp_alerts: []}

  - name: WardMQQueueDropsMessages fires
    interval: 1m
    input_series:
      - series: 'wardmq_queue_dropped_total{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 0+1x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQQueueDropsMessages
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", queue: "orders", owner: "group:shop", severity: "warning"}
            exp_annotations:
              summary: "Queue orders in namespace / drops messages."
              description: "They were rejected, expired or over a limit, and no dead-letter route took them."

  - name: WardMQQueueFull stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_queue_refused_total{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 7x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQQueueFull, exp_alerts: []}

  - name: WardMQQueueFull fires
    interval: 1m
    input_series:
      - series: 'wardmq_queue_refused_total{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 0+1x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQQueueFull
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", queue: "orders", owner: "group:shop", severity: "warning"}
            exp_annotations:
              summary: "Queue orders in namespace / is full, and refuses messages."
              description: "Consume from it, or raise its length limit."

  - name: WardMQDeadLettersWaiting stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_queue_dead_letters_waiting{job="wardmq",instance="n1",namespace="/",queue="orders"}'
        values: 0x55 3x5
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQDeadLettersWaiting, exp_alerts: []}

  - name: WardMQDeadLettersWaiting fires
    interval: 1m
    input_series:
      - series: 'wardmq_queue_dead_letters_waiting{job="wardmq",instance="n1",namespace="/",queue="orders"}'
        values: 3x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQDeadLettersWaiting
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", queue: "orders", severity: "warning"}
            exp_annotations:
              summary: "Queue orders in namespace / has dead letters that cannot leave."
              description: "Their route is suspended, or their target is missing or full. See `wardmq route list`."

  - name: WardMQQueuesNotScraped stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_queues{job="wardmq",instance="n1",namespace="/"}'
        values: 1x60
      - series: 'wardmq_queue_messages{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: 0x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQQueuesNotScraped, exp_alerts: []}

  - name: WardMQQueuesNotScraped fires
    interval: 1m
    input_series:
      - series: 'wardmq_queues{job="wardmq",instance="n1",namespace="/"}'
        values: 1x60
      - series: 'wardmq_queue_messages{job="wardmq",instance="n1",namespace="/",queue="orders",owner="group:shop"}'
        values: _x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQQueuesNotScraped
        exp_alerts:
          - exp_labels: {job: "wardmq", severity: "warning"}
            exp_annotations:
              summary: "Job wardmq sees no queue, so no alert on a queue can fire."
              description: "Give the scraper's user `queues:get` in every namespace."

  - name: WardMQUnroutableMessages stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_messages_unroutable_total{job="wardmq",instance="n1",namespace="/",result="dropped"}'
        values: 7x60
      - series: 'wardmq_messages_unroutable_total{job="wardmq",instance="n1",namespace="/",result="returned"}'
        values: 0+1x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQUnroutableMessages, exp_alerts: []}

  - name: WardMQUnroutableMessages fires
    interval: 1m
    input_series:
      - series: 'wardmq_messages_unroutable_total{job="wardmq",instance="n1",namespace="/",result="dropped"}'
        values: 0+1x60
      - series: 'wardmq_messages_unroutable_total{job="wardmq",instance="n1",namespace="/",result="returned"}'
        values: 0x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQUnroutableMessages
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", severity: "warning"}
            exp_annotations:
              summary: "Namespace / drops publishes that have nowhere to go."
              description: "A queue or a binding is missing. wardmq_exchange_unroutable_total names the exchange."

  - name: WardMQRoutesSuspended stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_routes_suspended{job="wardmq",instance="n1",namespace="/"}'
        values: 0x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQRoutesSuspended, exp_alerts: []}

  - name: WardMQRoutesSuspended fires
    interval: 1m
    input_series:
      - series: 'wardmq_routes_suspended{job="wardmq",instance="n1",namespace="/"}'
        values: 1x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQRoutesSuspended
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", severity: "warning"}
            exp_annotations:
              summary: "Namespace / has suspended routes."
              description: "Nobody who made them holds the rights any more. See `wardmq route list`."

  - name: WardMQLinksDown stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_links_down{job="wardmq",instance="n1",namespace="/"}'
        values: 0x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQLinksDown, exp_alerts: []}

  - name: WardMQLinksDown fires
    interval: 1m
    input_series:
      - series: 'wardmq_links_down{job="wardmq",instance="n1",namespace="/"}'
        values: 1x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQLinksDown
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", severity: "warning"}
            exp_annotations:
              summary: "Namespace / has shovels or federation links that are down."
              description: "`wardmq shovel list` and `wardmq federation list` give the reasons."

  - name: WardMQQuotaNearlyUsed stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_tenant_quota_used_ratio{job="wardmq",instance="n1",tenant="group:shop"}'
        values: 0.7x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQQuotaNearlyUsed, exp_alerts: []}

  - name: WardMQQuotaNearlyUsed fires
    interval: 1m
    input_series:
      - series: 'wardmq_tenant_quota_used_ratio{job="wardmq",instance="n1",tenant="group:shop"}'
        values: 0.9x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQQuotaNearlyUsed
        exp_alerts:
          - exp_labels: {job: "wardmq", tenant: "group:shop", severity: "warning"}
            exp_annotations:
              summary: "group:shop holds over 80% of its quota."
              description: "At 100% publishes to its queues are held back or refused."

  - name: WardMQTenantHeldBack stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_tenant_held_back{job="wardmq",instance="n1",tenant="group:shop",cause="max-bytes"}'
        values: _x58 1x2
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQTenantHeldBack, exp_alerts: []}

  - name: WardMQTenantHeldBack fires
    interval: 1m
    input_series:
      - series: 'wardmq_tenant_held_back{job="wardmq",instance="n1",tenant="group:shop",cause="max-bytes"}'
        values: 1x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQTenantHeldBack
        exp_alerts:
          - exp_labels: {job: "wardmq", tenant: "group:shop", cause: "max-bytes", severity: "warning"}
            exp_annotations:
              summary: "Publishes are held back or refused for group:shop (max-bytes)."
              description: "Consume from its queues, or raise its quota."

  - name: WardMQNamespaceNearItsLimit stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_connections{job="wardmq",instance="n1",namespace="/"}'
        values: 80x60
      - series: 'wardmq_max_connections{job="wardmq",instance="n1",namespace="/"}'
        values: 100x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQNamespaceNearItsLimit, exp_alerts: []}

  - name: WardMQNamespaceNearItsLimit fires
    interval: 1m
    input_series:
      - series: 'wardmq_connections{job="wardmq",instance="n1",namespace="/"}'
        values: 95x60
      - series: 'wardmq_max_connections{job="wardmq",instance="n1",namespace="/"}'
        values: 100x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQNamespaceNearItsLimit
        exp_alerts:
          - exp_labels: {job: "wardmq", namespace: "/", severity: "warning"}
            exp_annotations:
              summary: "Namespace / has over 90% of the connections or queues that it may have."
              description: "Look for an application that leaks them, or raise the limit."

  - name: WardMQDown stays quiet
    interval: 1m
    input_series:
      - series: 'up{job="wardmq",instance="n1"}'
        values: 1x59 0
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQDown, exp_alerts: []}

  - name: WardMQDown fires
    interval: 1m
    input_series:
      - series: 'up{job="wardmq",instance="n1"}'
        values: 0x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQDown
        exp_alerts:
          - exp_labels: {job: "wardmq", instance: "n1", severity: "critical"}
            exp_annotations:
              summary: "n1 cannot be scraped."
              description: "The node is down, its cluster has no leader, or the scraper's token has ended."

  - name: WardMQPublishersBlocked stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_alarm{job="wardmq",instance="n1",cause="disk"}'
        values: 0x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQPublishersBlocked, exp_alerts: []}

  - name: WardMQPublishersBlocked fires
    interval: 1m
    input_series:
      - series: 'wardmq_alarm{job="wardmq",instance="n1",cause="disk"}'
        values: 1x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQPublishersBlocked
        exp_alerts:
          - exp_labels: {job: "wardmq", instance: "n1", cause: "disk", severity: "critical"}
            exp_annotations:
              summary: "n1 holds all publishers back for lack of disk."
              description: "Consume, purge or delete queues, or give the node more."

  - name: WardMQMemoryHigh stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_resident_memory_bytes{job="wardmq",instance="n1"}'
        values: 800x60
      - series: 'wardmq_memory_watermark_bytes{job="wardmq",instance="n1"}'
        values: 1000x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQMemoryHigh, exp_alerts: []}

  - name: WardMQMemoryHigh fires
    interval: 1m
    input_series:
      - series: 'wardmq_resident_memory_bytes{job="wardmq",instance="n1"}'
        values: 900x60
      - series: 'wardmq_memory_watermark_bytes{job="wardmq",instance="n1"}'
        values: 1000x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQMemoryHigh
        exp_alerts:
          - exp_labels: {job: "wardmq", instance: "n1", severity: "warning"}
            exp_annotations:
              summary: "n1 uses over 85% of its memory watermark."
              description: "At the watermark all publishers are held back."

  - name: WardMQDiskFillingUp stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_disk_free_bytes{job="wardmq",instance="n1"}'
        values: 100000-10x60
      - series: 'wardmq_disk_min_free_bytes{job="wardmq",instance="n1"}'
        values: 1000x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQDiskFillingUp, exp_alerts: []}

  - name: WardMQDiskFillingUp fires
    interval: 1m
    input_series:
      - series: 'wardmq_disk_free_bytes{job="wardmq",instance="n1"}'
        values: 100000-1000x60
      - series: 'wardmq_disk_min_free_bytes{job="wardmq",instance="n1"}'
        values: 1000x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQDiskFillingUp
        exp_alerts:
          - exp_labels: {job: "wardmq", instance: "n1", severity: "warning"}
            exp_annotations:
              summary: "At this rate the disk of n1 is full within 6 hours."
              description: "Look for a growing queue, or a stream without retention."

  - name: WardMQOpenFilesHigh stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_open_files{job="wardmq",instance="n1"}'
        values: 500x60
      - series: 'wardmq_max_open_files{job="wardmq",instance="n1"}'
        values: 1000x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQOpenFilesHigh, exp_alerts: []}

  - name: WardMQOpenFilesHigh fires
    interval: 1m
    input_series:
      - series: 'wardmq_open_files{job="wardmq",instance="n1"}'
        values: 700x60
      - series: 'wardmq_max_open_files{job="wardmq",instance="n1"}'
        values: 1000x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQOpenFilesHigh
        exp_alerts:
          - exp_labels: {job: "wardmq", instance: "n1", severity: "warning"}
            exp_annotations:
              summary: "n1 has over 60% of the files open that it may have."
              description: "Part of the rest is set aside, so clients may soon be refused. Raise the hard limit, and restart."

  - name: WardMQSlowDisk stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_sync_seconds_sum{job="wardmq",instance="n1"}'
        values: 0+1x60
      - series: 'wardmq_sync_seconds_count{job="wardmq",instance="n1"}'
        values: 0+100x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQSlowDisk, exp_alerts: []}

  - name: WardMQSlowDisk fires
    interval: 1m
    input_series:
      - series: 'wardmq_sync_seconds_sum{job="wardmq",instance="n1"}'
        values: 0+20x60
      - series: 'wardmq_sync_seconds_count{job="wardmq",instance="n1"}'
        values: 0+100x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQSlowDisk
        exp_alerts:
          - exp_labels: {job: "wardmq", instance: "n1", severity: "warning"}
            exp_annotations:
              summary: "A sync on n1 takes over 100 ms on average."
              description: "Every confirm of a persistent message waits that long."

  - name: WardMQLoginSourceDown stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_recheck_users_in_grace{job="wardmq",instance="n1",chain="default",realm="corp"}'
        values: 0x60
      - series: 'wardmq_login_outages_total{job="wardmq",instance="n1",chain="default",realm="corp"}'
        values: 2x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQLoginSourceDown, exp_alerts: []}

  - name: WardMQLoginSourceDown fires
    interval: 1m
    input_series:
      - series: 'wardmq_recheck_users_in_grace{job="wardmq",instance="n1",chain="default",realm="corp"}'
        values: 0x60
      - series: 'wardmq_login_outages_total{job="wardmq",instance="n1",chain="default",realm="corp"}'
        values: 0+1x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQLoginSourceDown
        exp_alerts:
          - exp_labels: {job: "wardmq", chain: "default", realm: "corp", severity: "warning"}
            exp_annotations:
              summary: "The source of realm corp does not answer."
              description: "Its users cannot log in, and their connections close when the grace period ends."

  - name: WardMQMemberUnreachable stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_cluster_members{job="wardmq",instance="n1"}'
        values: 3x60
      - series: 'wardmq_cluster_members_reachable{job="wardmq",instance="n1"}'
        values: 3x58 2x1
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQMemberUnreachable, exp_alerts: []}

  - name: WardMQMemberUnreachable fires
    interval: 1m
    input_series:
      - series: 'wardmq_cluster_members{job="wardmq",instance="n1"}'
        values: 3x60
      - series: 'wardmq_cluster_members_reachable{job="wardmq",instance="n1"}'
        values: 2x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQMemberUnreachable
        exp_alerts:
          - exp_labels: {job: "wardmq", severity: "critical"}
            exp_annotations:
              summary: "A member of the cluster in job wardmq does not answer."
              description: "The loss of another may stop the cluster. See `wardmq cluster status`."

  - name: WardMQMemberLagging stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_cluster_lag_entries{job="wardmq",instance="n1"}'
        values: 50x60
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQMemberLagging, exp_alerts: []}

  - name: WardMQMemberLagging fires
    interval: 1m
    input_series:
      - series: 'wardmq_cluster_lag_entries{job="wardmq",instance="n1"}'
        values: 20000x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQMemberLagging
        exp_alerts:
          - exp_labels: {job: "wardmq", instance: "n1", severity: "warning"}
            exp_annotations:
              summary: "n1 is far behind its leader."
              description: "Its disk or its network is too slow."

  - name: WardMQFrequentElections stays quiet
    interval: 1m
    input_series:
      - series: 'wardmq_cluster_elections_total{job="wardmq",instance="n1"}'
        values: 1x50 3x9
    alert_rule_test:
      - {eval_time: 1h, alertname: WardMQFrequentElections, exp_alerts: []}

  - name: WardMQFrequentElections fires
    interval: 1m
    input_series:
      - series: 'wardmq_cluster_elections_total{job="wardmq",instance="n1"}'
        values: 0+1x60
    alert_rule_test:
      - eval_time: 1h
        alertname: WardMQFrequentElections
        exp_alerts:
          - exp_labels: {job: "wardmq", severity: "warning"}
            exp_annotations:
              summary: "The cluster in job wardmq keeps changing its leader."
              description: "Each change closes all connections. Look for a stalling disk or network."
