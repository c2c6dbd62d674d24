package sys

import (
	"maps"
	"runtime/metrics"
	"slices"
	"strconv"
	"time"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A Reporter makes the broker's statistics into messages, under Mosquitto's names.
type Reporter struct {
	// Retained has what is retained under $SYS. That is about this run, so it is never stored.
	Retained *retained.Index

	last       map[string]string // by topic
	reportedAt message.Time
	loads      map[string]load
	mostHeap   uint64
}

// NewReporter returns one that has reported nothing, for a broker that starts now.
func NewReporter(now message.Time) *Reporter {
	return &Reporter{Retained: retained.NewIndex(false), last: make(map[string]string), reportedAt: now, loads: make(map[string]load)}
}

// A figure is a number, and its topic under $SYS/broker/.
type figure struct {
	name  string
	value uint64
}

// Report publishes the statistics that have changed.
func (r *Reporter) Report(now message.Time, version string, t stats.Totals, publish func(*message.Message)) {
	set := func(name, value string) {
		if name = Prefix + "broker/" + name; r.last[name] != value {
			r.last[name] = value
			publish(&message.Message{Topic: name, Payload: []byte(value), Retain: true})
		}
	}
	set("version", "heirmq version "+version)
	set("uptime", strconv.Itoa(int(t.Uptime.Seconds()))+" seconds")
	for _, f := range slices.Concat(figuresOf(&t), r.heap()) {
		set(f.name, strconv.FormatUint(f.value, 10))
	}
	for _, f := range loadsOf(&t) {
		l := r.loads[f.name]
		l.advance(f.value, time.Duration(now-r.reportedAt))
		r.loads[f.name] = l
		for i, minutes := range loadMinutes {
			set("load/"+f.name+"/"+strconv.Itoa(minutes)+"min", strconv.FormatFloat(l.averages[i], 'f', 2, 64))
		}
	}
	r.reportedAt = now
}

func figuresOf(t *stats.Totals) []figure {
	online, offline := uint64(t.Online), uint64(t.Sessions-t.Online)
	stored := uint64(t.Retained) + uint64(t.Backlog.Messages)
	return []figure{
		{"clients/connected", online},
		{"clients/active", online},
		{"clients/disconnected", offline},
		{"clients/inactive", offline},
		{"clients/total", uint64(t.Sessions)},
		{"clients/maximum", uint64(t.MostOnline)},
		{"clients/expired", t.SessionsExpired},
		{"connections/socket/count", t.Sockets},
		{"subscriptions/count", uint64(t.Subscriptions - t.SharedSubscriptions)},
		{"shared_subscriptions/count", uint64(t.SharedSubscriptions)},
		{"retained messages/count", uint64(t.Retained)},
		{"messages/stored", stored},
		{"store/messages/count", stored},
		{"store/messages/bytes", uint64(t.RetainedBytes + t.Backlog.Bytes)},
		{"packet/out/bytes", uint64(t.Backlog.Unsent)},
		{"bytes/received", t.BytesReceived},
		{"bytes/sent", t.BytesSent},
		{"messages/received", t.MessagesReceived + t.ControlReceived},
		{"messages/sent", t.MessagesSent + t.ControlSent},
		{"publish/messages/received", t.MessagesReceived},
		{"publish/messages/sent", t.MessagesSent},
		{"publish/messages/dropped", dropped(t)},
		{"publish/bytes/received", t.PayloadReceived},
		{"publish/bytes/sent", t.PayloadSent},
	}
}

// loadsOf lists the counts whose rates are published under load/.
func loadsOf(t *stats.Totals) []figure {
	return []figure{
		{"bytes/received", t.BytesReceived},
		{"bytes/sent", t.BytesSent},
		{"messages/received", t.MessagesReceived + t.ControlReceived},
		{"messages/sent", t.MessagesSent + t.ControlSent},
		{"publish/received", t.MessagesReceived},
		{"publish/sent", t.MessagesSent},
		{"publish/dropped", dropped(t)},
		{"sockets", t.Sockets},
		{"connections", t.Connects + t.RefusedConnects},
	}
}

func dropped(t *stats.Totals) (all uint64) {
	for _, count := range t.Dropped {
		all += count
	}
	return all
}

// heap asks the runtime in a way that, unlike ReadMemStats, stops no other goroutine.
func (r *Reporter) heap() []figure {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	current := sample[0].Value.Uint64()
	r.mostHeap = max(r.mostHeap, current)
	return []figure{{"heap/current", current}, {"heap/maximum", r.mostHeap}}
}

// Covers reports whether anything can be published that a $SYS filter matches.
func (r *Reporter) Covers(filter string, statistics bool) bool {
	overlaps := func(published string) bool { return topic.Overlap(filter, published) }
	return slices.ContainsFunc([]string{Prefix + "clients/+/connected", Prefix + "clients/+/disconnected", BridgeStateFilter}, overlaps) ||
		statistics && slices.ContainsFunc(slices.Collect(maps.Keys(r.last)), overlaps)
}
