package e2e

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/mqtttest"
)

// aBurst returns messages that mostly differ from the one before only in their payload.
func aBurst(random *rand.Rand, count int) (all []*packets.Publish) {
	topic, contentType := "t/a", ""
	for i := range count {
		padding := random.IntN(200)
		switch random.IntN(40) {
		case 0:
			topic = []string{"t/a", "t/b", "t/aa"}[random.IntN(3)]
		case 1:
			contentType = []string{"", "x", "y"}[random.IntN(3)]
		case 2:
			padding = random.IntN(10_000)
		}
		all = append(all, &packets.Publish{
			Topic: topic, Payload: []byte(strconv.Itoa(i) + strings.Repeat(".", padding)), Retain: random.IntN(50) == 0,
			Properties: &packets.Properties{ContentType: contentType},
		})
	}
	return all
}

func sendAtOnce(c *mqtttest.Client, burst []*packets.Publish) {
	var all []packets.Packet
	for _, p := range burst {
		all = append(all, p)
	}
	c.Send(all...)
}

func TestEachMessageOfABurstArrivesAsItWouldAlone(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		const smallLimit = 200
		old, modern := broker.Connect(v311, "old").Subscribe(0, "t/+"), broker.Connect(v5, "modern").Subscribe(1, "t/#")
		small := broker.Connect(v5, "small", func(c *packets.Connect) { c.Properties.MaximumPacketSize = new(uint32(smallLimit)) }).Subscribe(0, "t/b")
		burst := aBurst(rand.New(rand.NewPCG(1, 2)), 600)
		sendAtOnce(broker.Connect(version, "publisher"), burst)
		for _, p := range burst {
			if p.Retain = false; version != v5 {
				p.Properties.ContentType = ""
			}
			old.Take(p.Topic, string(p.Payload))
			m := modern.Take(p.Topic, string(p.Payload))
			expectSame(t, "the content type", m.Properties.ContentType, p.Properties.ContentType)
			expectSame(t, "RETAIN", m.Retain, false)
			if p.Topic == "t/b" && len(v5.Encode(p)) <= smallLimit {
				small.Take(p.Topic, string(p.Payload))
			}
		}
		for _, c := range []*mqtttest.Client{old, modern, small} {
			c.ExpectNothing()
		}
	})
}

func TestABurstIsCountedAndHeldToThePacketSizeLimit(t *testing.T) {
	t.Parallel()
	mqtttest.OneProcess(t, "it reads one node's totals")
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Limits.MaxPacketSize = 100 })
	first, second := broker.Connect(v5, "first").Subscribe(0, "t"), broker.Connect(v311, "second").Subscribe(0, "t")
	payloads := []string{"1", "", "3", "4"}
	var burst []*packets.Publish
	for _, payload := range append(payloads, strings.Repeat("x", 100), "after") {
		burst = append(burst, &packets.Publish{Topic: "t", Payload: []byte(payload)})
	}
	publisher := broker.Connect(v5, "publisher")
	sendAtOnce(publisher, burst)
	publisher.ExpectDisconnect(packets.DisconnectPacketTooLarge)
	for _, c := range []*mqtttest.Client{first, second} {
		for _, payload := range payloads {
			c.Take("t", payload)
		}
		c.ExpectNothing()
	}
	expectTotals(t, &broker.Endpoints, map[string]int{"messages_received_total": 4, "messages_sent_total": 8})
}
