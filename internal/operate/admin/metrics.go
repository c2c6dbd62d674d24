package admin

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/heirmq/heirmq/internal/api"
)

// metrics has a registry of its own, so that a program can embed several brokers.
func (s *Server) metrics() handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collect(out, s.options.Status(), s.options.Version) }),
		prometheus.CollectorFunc(s.collectExpiries),
		prometheus.CollectorFunc(s.collectBridges),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "heirmq_file_reload_failing", Help: "Whether files have changed and cannot be loaded."},
			func() float64 { return oneIf(s.options.StaleFiles != nil && s.options.StaleFiles()) }),
	)
	exposition := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return func(c *call) error {
		if err := http.NewResponseController(c.out).SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
			return err
		}
		exposition.ServeHTTP(c.out, c.Request)
		return nil
	}
}

func (s *Server) collectExpiries(out chan<- prometheus.Metric) {
	if s.options.Expiries == nil {
		return
	}
	desc := prometheus.NewDesc("heirmq_tls_certificate_expiry_timestamp_seconds",
		"When the first certificate in a setting's file expires, or the first revocation list is due for its next update.", []string{"setting"}, nil)
	for _, expiry := range s.options.Expiries() {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(expiry.Time.Unix()), expiry.Setting)
	}
}

// maxLabelCharacters bounds the name of a large queue.
const maxLabelCharacters = 200

// collect has no label that a client can choose, but for the names of the few largest queues
// while the disk is low. So the number of series is bounded.
func collect(out chan<- prometheus.Metric, status api.Status, version string) {
	report := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		desc := prometheus.NewDesc("heirmq_"+name, help, nil, labels)
		metric, err := prometheus.NewConstMetric(desc, kind, value)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	gauge := func(name, help string, value float64) { report(prometheus.GaugeValue, name, help, value, nil) }
	counter := func(name, help string, value uint64) {
		report(prometheus.CounterValue, name, help, float64(value), nil)
	}
	countersBy := func(label, name, help string, counts map[string]uint64) {
		for value, count := range counts {
			report(prometheus.CounterValue, name, help, float64(count), prometheus.Labels{label: value})
		}
	}
	whether := func(name, help string, holds bool) { gauge(name, help, oneIf(holds)) }

	report(prometheus.GaugeValue, "info", "The broker's name and version.", 1, prometheus.Labels{"node": status.Node, "version": version})
	whether("ready", "Whether the broker routes and stores.", status.Problem == "")
	gauge("uptime_seconds", "Time since the broker started.", time.Duration(status.Uptime).Seconds())
	gauge("clients_online", "Connected clients.", float64(status.Online))
	gauge("sessions", "Sessions, online or not.", float64(status.Sessions))
	gauge("subscriptions", "Subscriptions of all sessions.", float64(status.Subscriptions))
	gauge("retained_messages", "Topics with a retained message.", float64(status.Retained))
	gauge("queued_messages", "QoS 1 and 2 messages that wait to be sent or acknowledged.", float64(status.Queued))
	gauge("disk_bytes", "Disk space that the store takes.", float64(status.DiskBytes))
	gauge("disk_free_bytes", "Room that is left on the store's disk.", float64(status.Disk.FreeBytes))
	whether("disk_low", "Whether the store's disk is running out of room.", len(status.LowDisks) > 0)
	for i := 0; len(status.LowDisks) > 0 && i < len(status.LargestQueues); i++ {
		// The rank tells apart two names that begin alike.
		q := status.LargestQueues[i]
		report(prometheus.GaugeValue, "largest_queue_bytes", "Size of the node's largest queues, only while its disk is low.", float64(q.Bytes),
			prometheus.Labels{"rank": strconv.Itoa(i + 1), "kind": string(q.Kind), "name": fmt.Sprintf("%.*s", maxLabelCharacters, q.Name)})
	}
	for consumer, age := range map[string]api.Duration{"online": status.OldestWaiting.Online, "offline": status.OldestWaiting.Offline} {
		report(prometheus.GaugeValue, "oldest_message_age_seconds", "Time since the oldest message that waits was published.",
			time.Duration(age).Seconds(), prometheus.Labels{"consumer": consumer})
	}
	gauge("dead_letters", "Dead letters that are held.", float64(status.DeadLetters))
	gauge("memory_bytes", "Memory that counts against max-memory.", float64(status.MemoryBytes))
	gauge("max_memory_bytes", "The max-memory in force.", float64(status.MaxMemoryBytes))
	gauge("sessions_covered", "Sessions for which a successor stands in.", float64(status.Covered))
	gauge("sessions_waiting", "Sessions that need a successor and have none.", float64(status.Waiting))
	gauge("tagged_clients", "Clients in the tag table.", float64(status.TaggedClients))
	gauge("sequences", "Open sequences of web publishers.", float64(status.Sequences))
	gauge("sequence_held_messages", "Message numbers that wait behind a gap in their sequence.", float64(status.Held))
	gauge("sequence_held_bytes", "Size of the messages that wait behind a gap.", float64(status.HeldBytes))
	gauge("endpoints", "Webhooks, SOAP subscriptions and bridges.", float64(status.Endpoints))
	gauge("endpoints_failing", "Webhooks, SOAP subscriptions and bridges that are retrying or have failed.", float64(status.FailingEndpoints))

	counter("connects_total", "Connects accepted.", status.Connects)
	counter("connects_refused_total", "Connects refused.", status.RefusedConnects)
	counter("messages_received_total", "Messages received from publishers.", status.MessagesReceived)
	counter("messages_sent_total", "Messages sent to subscribers.", status.MessagesSent)
	counter("received_bytes_total", "Bytes of MQTT received.", status.BytesReceived)
	counter("sent_bytes_total", "Bytes of MQTT sent.", status.BytesSent)
	countersBy("reason", "messages_dropped_total", "Messages that a subscriber did not get.", status.Dropped)
	countersBy("reason", "messages_refused_total", "Messages not accepted from their publisher.", status.Refused)
	counter("retained_expired_total", "Retained messages that expired.", status.RetainedExpired)
	counter("commits_total", "Batches written to the store.", status.Commits)
	counter("hand_overs_total", "Times that a successor took over.", status.HandOvers)
	counter("messages_inherited_total", "Messages sent to a successor.", status.Inherited)
	counter("messages_set_aside_total", "Messages that a successor could not take.", status.SetAside)
	counter("messages_parked_total", "Messages that became dead letters.", status.Parked)
	counter("deliveries_failed_total", "Deliveries whose consumer failed with the message unacknowledged.", status.FailedDeliveries)
	countersBy("step", "memory_steps_total", "Steps taken to stay within max-memory.", status.MemorySteps)
	out <- ackTimes(status.AckTimes)
	counter("tag_misses_total", "Messages that matched a tagged filter by topic and reached no tagged subscriber.", status.TagMisses)
	counter("sequence_repeats_total", "Message numbers that came again, and were not published again.", status.SequenceRepeats)
	counter("sequence_gaps_total", "Message numbers that had not come when their sequence ended with later ones held.", status.SequenceGaps)

	p := status.Peering
	if p == nil {
		return
	}
	for state, count := range p.Nodes {
		report(prometheus.GaugeValue, "cluster_nodes", "Nodes of the cluster, as this one sees them.", float64(count), prometheus.Labels{"state": state})
	}
	for setting, differs := range p.AccessDiffers {
		report(prometheus.GaugeValue, "cluster_access_differs", "Whether this node's access file differs from that of most nodes.", oneIf(differs), prometheus.Labels{"setting": setting})
	}
	gauge("cluster_backups_wanted", "Backups that this node should have.", float64(p.BackupsWanted))
	gauge("cluster_backups", "Backups of this node that have caught up.", float64(p.Backups))
	gauge("cluster_nodes_short_of_backups", "Running nodes with too few backups, as this one sees them.", float64(p.ShortOfBackups))
	gauge("cluster_copies_held", "Copies of other nodes that this one holds.", float64(p.Copies))
	gauge("cluster_takeovers", "Takeovers under way in the cluster, as this node sees them.", float64(p.TakingOver))
	counter("cluster_takeovers_begun_total", "Times that this node has taken over from another.", p.Takeovers)
	gauge("cluster_takeover_sessions", "Sessions that this node has taken over, and has yet to move.", float64(p.TakeoverSessions))
	counter("cluster_crossed_out_total", "Copies of messages carried to other groups, as a representative.", p.CrossedOut)
	counter("cluster_crossed_in_total", "Copies of messages carried from other groups, as a representative.", p.CrossedIn)
	counter("cluster_crossed_out_bytes_total", "Bytes carried to other groups, as a representative.", p.CrossedBytesOut)
	counter("cluster_crossed_in_bytes_total", "Bytes carried from other groups, as a representative.", p.CrossedBytesIn)
	counter("cluster_transit_drops_total", "Frames that a representative could not pass on, and that are sent again.", p.TransitDrops)
	whether("cluster_group_redis_failing", "Whether the group's own Redis is out of use for this node.", p.GroupRedisFailing)
	gauge("cluster_routes", "Filters of this node's plain sessions, which every other node holds.", float64(p.Routes))
	gauge("cluster_remote_sessions", "Named sessions of other nodes, which this one holds.", float64(p.RemoteSessions))
	gauge("cluster_backlog_messages", "Messages held for other nodes, until they have stored them.", float64(p.Backlog))
	gauge("cluster_backlog_bytes", "Bytes held for other nodes, until they have stored them.", float64(p.BacklogBytes))
	counter("cluster_messages_forwarded_total", "Messages sent to other nodes, once for each node.", p.Forwarded)
	counter("cluster_messages_arrived_total", "Messages received from other nodes.", p.Arrived)
	counter("cluster_session_moves_total", "Sessions that have left for another node.", p.Moves)
	counter("redis_commands_total", "Commands sent to Redis.", p.RedisCommands)
	counter("redis_sent_bytes_total", "Bytes sent to other nodes through Redis.", p.BytesSent)
	counter("redis_received_bytes_total", "Bytes received from other nodes through Redis.", p.BytesReceived)
	counter("redis_resends_total", "Times that unacknowledged bytes were sent to a node again.", p.Resends)
	counter("redis_channel_sent_total", "Messages published on Redis channels.", p.Mirrored)
	counter("redis_channel_received_total", "Messages taken from Redis channels.", p.Relayed)
	counter("redis_channel_dropped_total", "Messages lost on their way to or from Redis channels.", p.ChannelDrops)
	counter("redis_channel_gaps_total", "Times that the subscription to Redis channels was lost.", p.ChannelGaps)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func ackTimes(h api.Histogram) prometheus.Metric {
	buckets := make(map[float64]uint64, len(h.Buckets))
	for _, bucket := range h.Buckets {
		buckets[time.Duration(bucket.UpTo).Seconds()] = bucket.Count
	}
	desc := prometheus.NewDesc("heirmq_publish_to_ack_seconds", "Time from a message's publish to a consumer's acknowledgement.", nil, nil)
	return prometheus.MustNewConstHistogram(desc, h.Count, h.SumSeconds, buckets)
}
