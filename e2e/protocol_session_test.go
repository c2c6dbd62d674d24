package e2e

import (
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestAPersistentSessionQueuesAndACleanStartEndsIt(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		publisher := broker.Connect(version, "publisher")
		expectSessionPresent(t, broker.Connect(version, "c", mqtttest.Persistent), false).Subscribe(2, "t").Disconnect()
		for qos := range byte(3) {
			publisher.Publish("t", numbered(int(qos), 1), qos)
		}
		awaitDrops(t, broker, "c", "offline", 1)
		c := expectSessionPresent(t, broker.Connect(version, "c", mqtttest.Persistent), true)
		expectSame(t, "DUP on a first attempt", c.Take("t", "1").Duplicate, false)
		c.Take("t", "2")
		c.Disconnect()

		publisher.Publish("t", "discarded", 1)
		expectSessionPresent(t, broker.Connect(version, "c"), false).Subscribe(1, "t").Disconnect()
		publisher.Publish("t", "for nobody", 1)
		expectAlive(expectSessionPresent(t, broker.Connect(version, "c", mqtttest.Persistent), false).Subscribe(1, "alive"))
	})
}

func TestAResumedSessionIsSentWhatItHadNotAcknowledged(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		c, publisher := broker.Connect(version, "c", mqtttest.Persistent).Subscribe(2, "t"), broker.Connect(version, "publisher")
		var sent []*mqtttest.Message
		for i, qos := range []byte{2, 1, 1, 2, 2} {
			publisher.Publish("t", numbered(i, 1), qos)
			sent = append(sent, c.ExpectMessage("t", numbered(i, 1)))
		}
		c.Send(&packets.Pubrec{PacketID: sent[0].PacketID})
		mqtttest.Expect[*packets.Pubrel](c)
		c.Ack(sent[2])
		c.Ack(sent[4])
		c.Ping()
		dropConnection(t, broker, c)
		publisher.Publish("t", "new", 1)

		// The second time is a takeover, and in another version.
		for _, next := range []mqtttest.Version{version, v31 + (version+1)%3} {
			c = broker.Connect(next, "c", mqtttest.Persistent)
			expectSame(t, "PUBREL", mqtttest.Expect[*packets.Pubrel](c).PacketID, sent[0].PacketID)
			for _, was := range []*mqtttest.Message{sent[1], sent[3]} {
				if m := c.ExpectMessage("t", was.Text()); !m.Duplicate || m.PacketID != was.PacketID || m.QoS != was.QoS {
					t.Fatalf("got %v; want a DUP of %v", m, was)
				}
			}
			c.ExpectMessage("t", "new")
			c.ExpectNothing()
		}
	})
}

func TestALongBacklogKeepsItsOrderWhilePublishingGoesOn(t *testing.T) {
	withAndWithoutStore(t, func(_ *testing.T, broker *mqtttest.Broker) {
		const backlog, size = 400, 2000 // several pages
		publisher := broker.Connect(v311, "publisher")
		broker.Connect(v5, "c", mqtttest.Persistent).Subscribe(1, "t").Disconnect()
		fill(publisher, "t", backlog, size)
		for _, leg := range []struct {
			version    mqtttest.Version
			first, end int
		}{{v5, 0, backlog / 2}, {v311, backlog / 2, 2 * backlog}} {
			c := broker.Connect(leg.version, "c", mqtttest.Persistent)
			for i := leg.first; i < leg.end; i++ {
				if i < backlog {
					publisher.Send(&packets.Publish{Topic: "t", Payload: []byte(numbered(backlog+i, size)), QoS: 1, PacketID: publisher.NextID()})
				}
				c.Take("t", numbered(i, size))
			}
			c.Disconnect()
		}
	}, func(cfg *heirmq.Config) { cfg.Limits.MaxInFlight = 20 })
}

func TestReceiveMaximumBoundsWhatIsInFlight(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	c, publisher := broker.Connect(v5, "c", mqtttest.Persistent, mqtttest.ReceiveMaximum(3)).Subscribe(2, "t"), broker.Connect(v5, "publisher")
	for i := range 6 {
		publisher.Publish("t", numbered(i, 1), 2)
	}
	first, second, _ := c.ExpectMessage("t", "0"), c.ExpectMessage("t", "1"), c.ExpectMessage("t", "2")
	c.Send(&packets.Pubrec{PacketID: first.PacketID})
	mqtttest.Expect[*packets.Pubrel](c)
	c.ExpectNothing() // only PUBCOMP frees the place
	c.Send(&packets.Pubcomp{PacketID: first.PacketID})
	c.ExpectMessage("t", "3")
	c.Send(&packets.Pubrec{PacketID: second.PacketID, ReasonCode: 0x80}) // so does a refusal, with no PUBREL
	c.ExpectMessage("t", "4")
	c.ExpectNothing()

	c = broker.Connect(v5, "c", mqtttest.Persistent, mqtttest.ReceiveMaximum(1))
	for i := 2; i < 6; i++ {
		m := c.ExpectMessage("t", numbered(i, 1))
		c.ExpectNothing()
		c.Ack(m)
	}
}

func TestSessionExpiry(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	goodbye := func(c *mqtttest.Client, seconds uint32) *mqtttest.Client {
		c.Send(&packets.Disconnect{Properties: &packets.Properties{SessionExpiryInterval: &seconds}})
		return c
	}
	stays := broker.Connect(v5, "stays", mqtttest.Expiry(1)).Subscribe(1, "alive")
	goodbye(broker.Connect(v5, "prolonged", mqtttest.Expiry(1)), 600).ExpectClose()
	goodbye(broker.Connect(v5, "cut short", mqtttest.Persistent), 0).ExpectClose()
	goodbye(broker.Connect(v5, "too late"), 600).ExpectDisconnect(packets.DisconnectProtocolError)
	broker.Connect(v5, "none", mqtttest.Expiry(0)).Disconnect()
	broker.Connect(v5, "fresh and kept", mqtttest.Persistent, mqtttest.CleanStart).Disconnect()
	broker.Connect(v5, "latest counts", mqtttest.Persistent).Disconnect()
	broker.Connect(v5, "latest counts", mqtttest.Expiry(0)).Disconnect()

	broker.Reload(func(cfg *heirmq.Config) { cfg.Limits.MaxSessionExpiry = time.Second })
	left := time.Now()
	broker.Connect(v5, "brief", mqtttest.Expiry(1)).Disconnect()
	broker.Connect(v311, "limited 3.1.1", mqtttest.Persistent).Disconnect()
	limited := broker.Connect(v5, "limited 5", mqtttest.Persistent)
	expectSame(t, "the expiry in CONNACK", valueOf(limited.Connack.Properties.SessionExpiryInterval), "1")
	goodbye(limited, 600).ExpectClose()
	for _, id := range []string{"brief", "limited 3.1.1", "limited 5"} {
		if awaitSessionEnd(t, broker, id); time.Since(left) < time.Second {
			t.Errorf("%s ended early", id)
		}
	}

	expectAlive(stays) // the interval starts when the connection ends
	for id, kept := range map[string]bool{
		"prolonged": true, "fresh and kept": true,
		"cut short": false, "too late": false, "none": false, "latest counts": false, "brief": false,
	} {
		expectSame(t, "the session of "+id, broker.Connect(v5, id, mqtttest.Persistent).Connack.SessionPresent, kept)
	}
}

func TestQueuedMessagesExpire(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	broker.Connect(v311, "away", mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	busy, publisher := broker.Connect(v5, "busy", mqtttest.ReceiveMaximum(1)).Subscribe(1, "t"), broker.Connect(v5, "publisher")
	publisher.Publish("t", "first", 1)
	publisher.PublishPacket(publishWith("t", "lasting", 1, packets.Properties{MessageExpiry: new(uint32(600))}))
	publisher.PublishPacket(publishWith("t", "brief", 1, packets.Properties{MessageExpiry: new(uint32(1))}))
	publisher.Publish("t", "last", 1)
	awaitDrops(t, broker, "away", "expired", 1)

	away := broker.Connect(v311, "away", mqtttest.Persistent)
	for _, payload := range []string{"first", "lasting", "last"} {
		away.Take("t", payload)
		left := busy.Take("t", payload).Properties.MessageExpiry
		if (left != nil) != (payload == "lasting") || left != nil && (*left >= 600 || *left < 500) {
			t.Errorf("%q has %s seconds left", payload, valueOf(left))
		}
	}
	awaitDrops(t, broker, "busy", "expired", 1)
}
