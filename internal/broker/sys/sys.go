// Package sys owns the topics under $SYS, on which the broker reports on itself.
package sys

import (
	"net/netip"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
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
