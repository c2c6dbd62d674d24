package transport_test

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/edge/transport"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// On Linux no listener uses streams, so the end-to-end tests do not.
func TestStreamsCarryEveryTransport(t *testing.T) {
	transport.WithoutLoops(t)
	authority := mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, authority.Secure, func(cfg *heirmq.Config) {
		cfg.Listen = append(cfg.Listen, "mqtts://127.0.0.1:0", "ws://127.0.0.1:0", "wss://127.0.0.1:0")
	})
	other := broker.Connect(mqtttest.V5, "other").Subscribe(1, "out")
	payload := func(i int) string { return strings.Repeat(string(rune('A'+i)), []int{500_000, 100, 9_000}[i%3]) }
	for _, url := range broker.Listeners {
		dial := func() *mqtttest.Client {
			return broker.Adopt(mqtttest.Dial(t, url, authority.ClientTLS()), mqtttest.V5).Connect("c", mqtttest.Will("out", "will", 1))
		}
		c := dial().Subscribe(1, "in")
		const count = 48 // several times what a socket holds
		for i := range count {
			other.Publish("in", payload(i), 1)
		}
		for i := range count {
			c.Take("in", payload(i))
			c.Publish("out", payload(i), 1)
			other.Take("out", payload(i))
		}
		c.Close()
		other.Take("out", "will")

		c = dial()
		c.SendBytes(mqtttest.Frame(0, ""))
		c.ExpectDisconnect(packets.DisconnectMalformedPacket)
		other.Take("out", "will")
	}
}
