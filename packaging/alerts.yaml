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
        expr: increase(heirmq_messages_refused_total{reason=~"disk_full|too_few_copies|queue_full|retained_full|node_backlog_full|acl_unavailable"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses messages, for the reason {{ $labels.reason }}."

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
