package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestRetainedMessagesAreReplacedAndCleared(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		publisher := broker.Connect(version, "publisher")
		for qos := range byte(3) {
			publisher.Retain("t", numbered(int(qos), 1), qos)
			publisher.Publish("t", "not retained", qos)
			c := broker.Connect(version, "late")
			c.Send(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "t", QoS: 1}}})
			mqtttest.Expect[*packets.Suback](c)
			if m := c.Take("t", numbered(int(qos), 1)); !m.Retain || m.QoS != min(qos, 1) {
				t.Fatalf("got %v", m)
			}
			c.Disconnect()
		}
		c := broker.Connect(version, "c").Subscribe(1, "t")
		c.Take("t", "2")
		publisher.Retain("t", "", 1)
		expectSame(t, "RETAIN on a live message", c.Take("t", "").Retain, false)
		expectAlive(c.Subscribe(1, "t", "alive"))
	})
}

// retainNumbered retains a message on each of count topics, whose names are in order.
func retainNumbered(publisher *mqtttest.Client, count int, payload string, qos byte) {
	var all []packets.Packet
	for i := range count {
		all = append(all, &packets.Publish{Topic: numbered(i, 5), Payload: []byte(payload), QoS: qos, Retain: true, PacketID: publisher.NextID()})
	}
	for burst := range slices.Chunk(all, 1000) {
		publisher.Send(burst...)
		for range len(burst) * int(qos) {
			mqtttest.Expect[*packets.Puback](publisher)
		}
	}
	publisher.Ping()
}

func TestEveryRetainedMessageReachesASlowReaderUnprompted(t *testing.T) {
	// A Unix socket holds little, so the broker soon has to wait for the reader.
	withAndWithoutStore(t, func(t *testing.T, broker *mqtttest.Broker) {
		const count = 12_500
		payload := strings.Repeat("x", 64)
		retainNumbered(broker.Connect(v311, "publisher"), count, payload, 1)
		c := broker.Connect(v311, "slow")
		for qos := range byte(2) {
			c.Subscribe(qos, "#")
			expectAlive(broker.Connect(v5, "bystander").Subscribe(1, "alive"))
			for i := range count {
				c.Take(numbered(i, 5), payload)
			}
			c.Take("alive", "yes")
			expectSame(t, "drops", clientState(t, broker, "slow").Dropped, 0)
		}
	}, onUnixSocket(t))
}

func TestRetainedReplayGivesEveryTopicAValue(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, broker *mqtttest.Broker) {
		const count = 10
		publisher := broker.Connect(v5, "publisher")
		for _, update := range []struct {
			name   string
			qos    byte
			leaves bool
		}{{"QoS 0", 0, false}, {"QoS 1", 1, false}, {"QoS 1 while away", 1, true}, {"QoS 0 while away", 0, true}} {
			retainNumbered(publisher, count, "old", 1)
			c := broker.Connect(v5, update.name, mqtttest.Persistent, mqtttest.ReceiveMaximum(1)).Subscribe(1, "#")
			if update.leaves {
				dropConnection(t, broker, c)
			}
			publisher.Retain(numbered(count-1, 5), "new", update.qos)
			publisher.Publish("end", "", 1)
			if update.leaves {
				c = broker.Connect(v5, c.ID, mqtttest.Persistent)
			}
			latest := map[string]string{}
			for m := c.Receive(); m.Topic != "end"; m = c.Receive() {
				latest[m.Topic] = m.Text()
				c.Ack(m)
			}
			expectSame(t, "topics with a value, after an update at "+update.name, len(latest), count)
			expectSame(t, "the last value, after an update at "+update.name, latest[numbered(count-1, 5)], "new")
		}
	})
}

func TestARetainedMessageCountsDownAndIsFreedUnprompted(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	const lifetime = 3
	c := broker.Connect(v5, "c")
	before := time.Now()
	c.PublishPacket(&packets.Publish{Topic: "t", Payload: []byte("x"), QoS: 1, Retain: true, Properties: &packets.Properties{MessageExpiry: new(uint32(lifetime))}})
	mqtttest.Eventually(t, "the expiry to count down", func() bool {
		left := *c.Subscribe(0, "t").Take("t", "x").Properties.MessageExpiry
		if float64(left) < lifetime-1-time.Since(before).Seconds() {
			t.Fatalf("only %d s are left after %s", left, time.Since(before))
		}
		return left < lifetime
	})
	awaitStored(t, &broker.Endpoints, "/api/v1/status", `"retained":0`)
	if time.Since(before) < lifetime*time.Second {
		t.Error("it was freed early")
	}
	expectAlive(c.Subscribe(1, "t", "alive"))
}

func TestALargeRetainedDeviceListIsAccepted(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	list := strings.Repeat(`{"id":"1"}`, 500_000)
	broker.Connect(v311, "bridge").Retain("devices", list, 1)
	broker.Connect(v311, "old").Subscribe(0, "devices").Take("devices", list)
	broker.Connect(v5, "new").Subscribe(1, "devices").Take("devices", list)
}
