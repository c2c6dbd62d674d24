// Package sys owns the topics under $SYS, on which the broker reports on itself.
package sys

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// Prefix starts the topics on which the broker reports on itself.
const Prefix = "$SYS/"

// A Presence is the payload of a connect or disconnect event.
type Presence struct {
	Client  string    `json:"client"`
	User    string    `json:"user,omitempty"`
	Address string    `json:"address"`
	Time    time.Time `json:"time"`
	// Reason is how a connection ended: goodbye, failure, takeover or shutdown.
	Reason string `json:"reason,omitempty"`
}

var levelEscaper = strings.NewReplacer("%", "%25", "/", "%2F", "+", "%2B", "#", "%23")

// EscapeLevel makes text one level of a topic or a client id.
func EscapeLevel(text string) string { return levelEscaper.Replace(text) }

// BridgeStateFilter is where a Mosquitto bridge reports its state, on the broker that it connects to.
const BridgeStateFilter = "$SYS/broker/connection/+/state"

// TimeOf converts a time for showing. Zero stays zero.
func TimeOf(t message.Time) time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t)).UTC()
}

// ShowAddress is "local" for a client on a Unix socket or in this process.
func ShowAddress(address netip.AddrPort) string {
	if !address.IsValid() {
		return "local"
	}
	return address.String()
}

// A Reporter makes the broker's statistics into messages, under Mosquitto's names.
type Reporter struct {
	// Retained has what is retained under $SYS. That is about this run, so it is never stored.
	Retained *retained.Index
	last     map[string]string
}

// NewReporter returns one that has reported nothing.
func NewReporter() *Reporter {
	return &Reporter{Retained: retained.NewIndex(false), last: make(map[string]string)}
}

// Report publishes the statistics that have changed.
func (r *Reporter) Report(version string, status stats.Totals, publish func(*message.Message)) {
	var dropped uint64
	for _, count := range status.Dropped {
		dropped += count
	}
	number := func(n uint64) string { return strconv.FormatUint(n, 10) }
	for _, statistic := range [][2]string{
		{"version", "heirmq version " + version},
		{"uptime", strconv.Itoa(int(status.Uptime.Seconds())) + " seconds"},
		{"clients/connected", strconv.Itoa(status.Online)},
		{"clients/active", strconv.Itoa(status.Online)},
		{"clients/disconnected", strconv.Itoa(status.Sessions - status.Online)},
		{"clients/inactive", strconv.Itoa(status.Sessions - status.Online)},
		{"clients/total", strconv.Itoa(status.Sessions)},
		{"clients/maximum", strconv.Itoa(status.MostOnline)},
		{"subscriptions/count", strconv.Itoa(status.Subscriptions)},
		{"retained messages/count", strconv.Itoa(status.Retained)},
		{"bytes/received", number(status.BytesReceived)},
		{"bytes/sent", number(status.BytesSent)},
		{"messages/received", number(status.MessagesReceived + status.ControlReceived)},
		{"messages/sent", number(status.MessagesSent + status.ControlSent)},
		{"publish/messages/received", number(status.MessagesReceived)},
		{"publish/messages/sent", number(status.MessagesSent)},
		{"publish/messages/dropped", number(dropped)},
	} {
		if name, value := Prefix+"broker/"+statistic[0], statistic[1]; r.last[name] != value {
			r.last[name] = value
			publish(&message.Message{Topic: name, Payload: []byte(value), Retain: true})
		}
	}
}

// Covers reports whether anything can be published that a $SYS filter matches.
func (r *Reporter) Covers(filter string, statistics bool) bool {
	overlaps := func(published string) bool { return topic.Overlap(filter, published) }
	return slices.ContainsFunc([]string{Prefix + "clients/+/connected", Prefix + "clients/+/disconnected", BridgeStateFilter}, overlaps) ||
		statistics && slices.ContainsFunc(slices.Collect(maps.Keys(r.last)), overlaps)
}
