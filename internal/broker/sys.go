package broker

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// sysPrefix starts the topics on which the broker reports on itself.
const sysPrefix = "$SYS/"

// retainedFor returns the index for a topic or filter. What is retained under
// $SYS is about this run of the broker, so it is kept apart and never stored.
func (b *Broker) retainedFor(name string) *retained.Index {
	if strings.HasPrefix(name, sysPrefix) {
		return b.sys.retained
	}
	return b.retained
}

// sys publishes the broker's statistics under Mosquitto's names.
type sys struct {
	retained *retained.Index
	last     map[string]string
	timer    timer
}

func (s *sys) init() {
	s.retained, s.last, s.timer.owner = retained.NewIndex(false), make(map[string]string), s
}

func (s *sys) due(w *Worker) {
	b := w.broker
	if b.settings.SysInterval == 0 {
		return
	}
	b.timers.set(&s.timer, w.now.Add(b.settings.SysInterval))
	status := b.totals()
	var dropped uint64
	for _, count := range status.Dropped {
		dropped += count
	}
	number := func(n uint64) string { return strconv.FormatUint(n, 10) }
	for _, statistic := range [][2]string{
		{"version", "heirmq version " + b.settings.Version},
		{"uptime", strconv.Itoa(int(time.Duration(status.Uptime).Seconds())) + " seconds"},
		{"clients/connected", strconv.Itoa(status.Online)},
		{"clients/active", strconv.Itoa(status.Online)},
		{"clients/disconnected", strconv.Itoa(status.Sessions - status.Online)},
		{"clients/inactive", strconv.Itoa(status.Sessions - status.Online)},
		{"clients/total", strconv.Itoa(status.Sessions)},
		{"clients/maximum", strconv.Itoa(b.mostOnline)},
		{"subscriptions/count", strconv.Itoa(status.Subscriptions)},
		{"retained messages/count", strconv.Itoa(status.Retained)},
		{"bytes/received", number(status.BytesReceived)},
		{"bytes/sent", number(status.BytesSent)},
		{"messages/received", number(status.MessagesReceived + b.stats.controlReceived.Load())},
		{"messages/sent", number(status.MessagesSent + b.stats.controlSent.Load())},
		{"publish/messages/received", number(status.MessagesReceived)},
		{"publish/messages/sent", number(status.MessagesSent)},
		{"publish/messages/dropped", number(dropped)},
	} {
		if name, value := sysPrefix+"broker/"+statistic[0], statistic[1]; s.last[name] != value {
			s.last[name] = value
			w.announce(&message.Message{Topic: name, Payload: []byte(value), Retain: true}, fromNode)
		}
	}
}

// A presence is the payload of a connect or disconnect event.
type presence struct {
	Client  string    `json:"client"`
	User    string    `json:"user,omitempty"`
	Address string    `json:"address"`
	Time    time.Time `json:"time"`
	// Reason is how a connection ended: goodbye, failure, takeover or shutdown.
	Reason string `json:"reason,omitempty"`
}

var levelEscaper = strings.NewReplacer("%", "%25", "/", "%2F", "+", "%2B", "#", "%23")

// escapeLevel makes text one level of a topic or a client id.
func escapeLevel(text string) string { return levelEscaper.Replace(text) }

// announcePresence publishes that a client has come or gone. Both happen under
// the exclusive state lock, so a client's events are in order.
func (w *Worker) announcePresence(c *Conn, event, reason string) {
	name := sysPrefix + "clients/" + escapeLevel(c.client.ClientID) + "/" + event
	if w.lookUp("", name); !w.route.matched() || len(name) > math.MaxUint16 {
		return
	}
	payload := mustJSON(presence{Client: c.client.ClientID, User: c.client.User, Address: showAddress(c.peer.Address), Time: timeOf(w.now), Reason: reason})
	w.announce(&message.Message{Topic: name, Payload: payload, QoS: 1}, fromClient)
}
