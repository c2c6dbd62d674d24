package e2e

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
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

func TestABurstOfPublishesIsAcknowledgedInOrder(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		broker.Connect(version, "away", mqtttest.Persistent).Subscribe(1, "stored").Disconnect()
		publisher := broker.Connect(version, "publisher")
		publisher.Send(
			&packets.Publish{Topic: "passing", QoS: 1, PacketID: 1}, &packets.Publish{Topic: "stored", QoS: 2, PacketID: 2},
			&packets.Publish{Topic: "stored", QoS: 2, PacketID: 2, Duplicate: true}, &packets.Publish{Topic: "passing", QoS: 1, PacketID: 3},
			new(packets.Pingreq), &packets.Publish{Topic: "stored", QoS: 1, PacketID: 4}, new(packets.Disconnect),
		)
		expectSame(t, "the first", mqtttest.Expect[*packets.Puback](publisher).PacketID, 1)
		expectSame(t, "the second", mqtttest.Expect[*packets.Pubrec](publisher).PacketID, 2)
		expectSame(t, "its repeat", mqtttest.Expect[*packets.Pubrec](publisher).PacketID, 2)
		expectSame(t, "the third", mqtttest.Expect[*packets.Puback](publisher).PacketID, 3)
		mqtttest.Expect[*packets.Pingresp](publisher)
		expectSame(t, "the last", mqtttest.Expect[*packets.Puback](publisher).PacketID, 4)
	})
}

func TestABurstOfPubacksSettlesOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	subscriber, publisher := broker.Connect(v311, "subscriber", mqtttest.Persistent).Subscribe(2, "t"), broker.Connect(v311, "publisher")
	var acks []packets.Packet
	for i, qos := range []byte{1, 1, 1, 1, 1, 2} {
		publisher.Publish("t", strconv.Itoa(i), qos)
		acks = append(acks, &packets.Puback{PacketID: subscriber.Receive().PacketID})
	}
	subscriber.Send(acks[0], acks[1], acks[3], acks[1], acks[2], acks[4], acks[5])
	subscriber.ExpectClose() // for the last, which wants a PUBREC
	subscriber = broker.Connect(v311, "subscriber", mqtttest.Persistent)
	subscriber.Take("t", "5")
	subscriber.ExpectNothing()
}
