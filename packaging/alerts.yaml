# Prometheus alert rules. docs/operations.md says what to do about each.
# HeirMQDown expects the scrape job to be named heirmq.
groups:
  - name: heirmq
    rules:
      - alert: HeirMQDown
        expr: up{job="heirmq"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."

      - alert: HeirMQNotReady
        expr: heirmq_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not route or store. Its /readyz gives the cause."

      - alert: HeirMQClientUncovered
        expr: heirmq_sessions_waiting > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} failed clients on {{ $labels.instance }} have nobody to stand in for them."

      - alert: HeirMQQueueOverflow
        expr: increase(heirmq_messages_dropped_total{reason="queue_full"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} drops acknowledged messages from a full queue."

      - alert: HeirMQPublishersRefused
        expr: increase(heirmq_messages_refused_total{reason=~"disk_full|memory_full|too_few_copies|queue_full|retained_full|node_backlog_full|acl_unavailable"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses messages, for the reason {{ $labels.reason }}."

      - alert: HeirMQDiskLow
        expr: heirmq_disk_low == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is running low, and publishers are refused once it is full."
          description: >-
            {{ range printf "sort_desc(heirmq_largest_queue_bytes{job=%q,instance=%q})" $labels.job $labels.instance | query -}}
            {{ .Labels.kind }} {{ printf "%q" .Labels.name }} holds {{ .Value | humanize1024 }}B.
            {{ end -}}
            Make the disk larger, or shorten the largest queues: bring a client back or purge its queue, retry or remove
            dead letters, and start or remove the node that a backlog waits for. heirmq status gives the commands.

      - alert: HeirMQMemoryNearBound
        expr: heirmq_memory_bytes / (heirmq_max_memory_bytes > 0) > 0.4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of its max-memory."

      - alert: HeirMQMemoryShort
        expr: increase(heirmq_memory_steps_total{step=~"closed|refused"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $labels.step }} clients to stay within max-memory."

      - alert: HeirMQDeadLetters
        expr: heirmq_dead_letters > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} dead letters wait for an operator on {{ $labels.instance }}."

      - alert: HeirMQDeliveriesFailing
        expr: increase(heirmq_deliveries_failed_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Consumers on {{ $labels.instance }} keep failing with messages unacknowledged."

      - alert: HeirMQEndpointsFailing
        expr: heirmq_endpoints_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} webhooks, SOAP subscriptions or bridges on {{ $labels.instance }} do not take their messages."

      - alert: HeirMQBridgeDown
        expr: heirmq_bridge_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The bridge {{ $labels.bridge }} on {{ $labels.instance }} is not connected, so its messages wait."

      - alert: HeirMQConsumerBehind
        expr: heirmq_oldest_message_age_seconds{consumer="online"} > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A connected consumer on {{ $labels.instance }} has yet to acknowledge a message from {{ $value | humanizeDuration }} ago."

      - alert: HeirMQMessagesAbandoned
        expr: heirmq_oldest_message_age_seconds{consumer="offline"} > 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A message on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for a client that is away."

      - alert: HeirMQAcknowledgementsSlow
        expr: histogram_quantile(0.5, rate(heirmq_publish_to_ack_seconds_bucket[5m])) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Half the messages on {{ $labels.instance }} take over a minute from publish to acknowledgement."

      - alert: HeirMQDroppedByACL
        expr: increase(heirmq_messages_dropped_total{reason="denied"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The ACL on {{ $labels.instance }} keeps messages from clients that have subscribed to them."

      - alert: HeirMQMessagesSetAside
        expr: increase(heirmq_messages_set_aside_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A successor on {{ $labels.instance }} cannot take some of what it inherits."

      - alert: HeirMQTagsReachNobody
        expr: increase(heirmq_tag_misses_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages on {{ $labels.instance }} match no worker's tags."

      - alert: HeirMQBacklogGrowing
        expr: heirmq_queued_messages > 10000 and deriv(heirmq_queued_messages[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages wait on {{ $labels.instance }}, and the number is growing."

      - alert: HeirMQOpenFilesLow
        expr: process_open_fds / process_max_fds > 0.7 and on (job, instance) heirmq_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files, at which it closes new connections."

      - alert: HeirMQCertificateExpiring
        expr: heirmq_tls_certificate_expiry_timestamp_seconds{setting!="tls-crl"} - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A certificate in {{ $labels.setting }} on {{ $labels.instance }} has less than 21 days left."

      - alert: HeirMQRevocationListOverdue
        expr: heirmq_tls_certificate_expiry_timestamp_seconds{setting="tls-crl"} < time()
        labels: {severity: warning}
        annotations:
          summary: "A list in tls-crl on {{ $labels.instance }} is past its next update."

      - alert: HeirMQFileReloadFailing
        expr: heirmq_file_reload_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Files on {{ $labels.instance }} have changed and cannot be loaded, so the old ones hold."

      - alert: HeirMQAccessFilesDiffer
        expr: heirmq_cluster_access_differs == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.setting }} of {{ $labels.instance }} differs from that of other nodes."

      - alert: HeirMQShortOfBackups
        expr: heirmq_cluster_backups < heirmq_cluster_backups_wanted
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has only {{ $value }} backups."

      - alert: HeirMQTakeoverStuck
        expr: max by (job) (heirmq_cluster_takeovers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A takeover in {{ $labels.job }} does not end."

      - alert: HeirMQGroupRedisFailing
        expr: heirmq_cluster_group_redis_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its group's Redis."
