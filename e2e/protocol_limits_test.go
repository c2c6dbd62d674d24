package e2e

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// inVersion picks what MQTT 5 says, or what the older versions say instead.
func inVersion(version mqtttest.Version, current, older byte) byte {
	if version == v5 {
		return current
	}
	return older
}

// expectOverQuota publishes a message that a limit refuses. MQTT 3 has no way to
// say so but to close the connection.
func expectOverQuota(t *testing.T, c *mqtttest.Client, p *packets.Publish) {
	t.Helper()
	if c.Version == v5 {
		expectSame(t, "the answer", c.TryPublish(p), packets.PubackQuotaExceeded)
		return
	}
	p.PacketID = c.NextID()
	c.Send(p)
	c.ExpectClose()
}

func TestThePacketSizeLimit(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		c := broker.Connect(version, "c").Subscribe(0, "t")
		fits := strings.Repeat("x", 1000-1-len(version.Encode(&packets.Publish{Topic: "t"})))
		c.Publish("t", fits, 0)
		expectSame(t, "the packet's size", c.Take("t", fits).Size, 1000)
		c.Send(&packets.Publish{Topic: "t", Payload: []byte(fits + "x")})
		c.ExpectDisconnect(packets.DisconnectPacketTooLarge)
		broker.Log.Await("client=c", "1001 bytes", "packet size limit of 1000")

		// The header is enough, and the reason is not lost in a reset if more follows.
		for _, sent := range []int{5, 1 << 20} {
			c = broker.Connect(version, "c")
			c.SendBytes(version.Encode(&packets.Publish{Topic: "t", Payload: make([]byte, 1<<20)})[:sent])
			c.ExpectDisconnect(packets.DisconnectPacketTooLarge)
		}
	}, func(cfg *heirmq.Config) { cfg.Limits.MaxPacketSize = 1000 })
}

func TestTheLargestPacketSizeLimitIsAdvertisedWithinTheProtocols(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Limits.MaxPacketSize = 256 << 20 })
	expectSame(t, "Maximum Packet Size", valueOf(broker.Connect(v5, "c").Connack.Properties.MaximumPacketSize), "268435455")
}

func TestTheLimitsOnTopicLevelsAndSubscriptions(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		c := broker.Connect(version, "c")
		invalid, full := inVersion(version, 0x8F, 0x80), inVersion(version, 0x97, 0x80)
		expectSame(t, "SUBACK", c.TrySubscribe(1, "a/b/c/d", "///", "a/+/#", "$share/g/x/y/z", "third"), []byte{invalid, invalid, 1, 1, full})
		broker.Log.Await("refusing subscription", "limit of 3 topic levels")
		broker.Log.Await("refusing subscription", "limit of 2 subscriptions")
		c.Subscribe(0, "a/+/#").Unsubscribe("$share/g/x/y/z")
		c.Subscribe(1, "third").Publish("a/b/c", "fits", 1)
		c.Take("a/b/c", "fits")
		c.Send(&packets.Publish{Topic: "a/b/c/d"})
		c.ExpectDisconnect(packets.DisconnectTopicNameInvalid)
		broker.Log.Await("closing connection", "limit of 3 topic levels")
	}, func(cfg *heirmq.Config) { cfg.Limits.MaxTopicLevels, cfg.Limits.MaxSubscriptions = 3, 2 })
}

func TestTheLimitsOnConnectionsAndSessions(t *testing.T) {
	mqtttest.OneProcess(t, "these limits guard each node's own memory")
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		full := inVersion(version, packets.ConnackQuotaExceeded, 3)
		broker.Connect(version, "a", mqtttest.Persistent)
		b := broker.Connect(version, "b", mqtttest.Persistent)
		expectConnack(t, broker.Dial(version), full, "c")
		broker.Log.Await("refusing connection", "limit of 2 connections")
		broker.Connect(version, "a", mqtttest.Persistent) // a takeover adds none

		b.Disconnect()
		broker.Connect(version, "c", mqtttest.Persistent).Disconnect()
		expectConnack(t, broker.Dial(version), full, "d")
		broker.Log.Await("refusing connection", "limit of 3 sessions")
		broker.Connect(version, "c").Disconnect()
		broker.Connect(version, "d")
	}, func(cfg *heirmq.Config) { cfg.Limits.MaxConnections, cfg.Limits.MaxSessions = 2, 3 })
}

func TestTheLimitOnRetainedMessages(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		c := broker.Connect(version, "c")
		c.Retain("a", "1", 1)
		c.Retain("b", "1", 1)
		expectOverQuota(t, broker.Connect(version, "over"), &packets.Publish{Topic: "c", Payload: []byte("1"), QoS: 1, Retain: true})
		broker.Log.Await("refusing message", "limit on retained messages")
		c.Retain("a", "2", 1)
		c.Retain("b", "", 1)
		c.Retain("d", "1", 1)
		c.Subscribe(1, "#").Take("a", "2")
		c.Take("d", "1")
		expectAlive(c)
	}, func(cfg *heirmq.Config) { cfg.Limits.MaxRetained = 2 })
}

func TestTheLimitOnMessagesInFlightToAClient(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		c := broker.Connect(version, "c", mqtttest.ReceiveMaximum(100)).Subscribe(1, "t")
		fill(broker.Connect(version, "publisher"), "t", 4, 1)
		c.ExpectMessage("t", "0")
		second := c.ExpectMessage("t", "1")
		c.ExpectNothing()
		c.Ack(second)
		c.ExpectMessage("t", "2")
		c.ExpectNothing()
	}, func(cfg *heirmq.Config) { cfg.Limits.MaxInFlight = 2 })
}

func TestTheBrokersReceiveMaximumBindsOnlyThoseWhoWereTold(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		c := broker.Connect(version, "c")
		for _, id := range []uint16{1, 2, 2} { // a repeat is not one more
			c.Send(&packets.Publish{Topic: "t", QoS: 2, PacketID: id})
			mqtttest.Expect[*packets.Pubrec](c)
		}
		c.Send(&packets.Publish{Topic: "t", QoS: 2, PacketID: 3})
		if version != v5 {
			mqtttest.Expect[*packets.Pubrec](c)
			return
		}
		expectSame(t, "Receive Maximum", valueOf(c.Connack.Properties.ReceiveMaximum), "2")
		c.ExpectDisconnect(packets.DisconnectReceiveMaximumExceeded)
	}, func(cfg *heirmq.Config) { cfg.Limits.ReceiveMaximum = 2 })
}

func TestTheLimitOnTopicAliases(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	for _, limit := range []uint16{1, 0} {
		broker.Reload(func(cfg *heirmq.Config) { cfg.Limits.MaxTopicAliases = int(limit) })
		c := broker.Connect(v5, "c", func(c *packets.Connect) { c.Properties.TopicAliasMaximum = new(uint16(100)) }).Subscribe(0, "#")
		for i := range uint16(2) {
			c.Publish(numbered(int(i), 1), "", 0)
			expectSame(t, "it has an alias", c.Receive().Properties.TopicAlias != nil, i < limit)
		}
		c.Send(publishWith("t", "", 0, packets.Properties{TopicAlias: new(limit + 1)}))
		c.ExpectDisconnect(packets.DisconnectTopicAliasInvalid)
	}
}

// Five messages of overflowBytes fit in a clean session's queue, and ten in a
// persistent one's.
const overflowBytes = 10_000

func smallQueues(cfg *heirmq.Config) {
	cfg.Limits.MaxCleanQueueSize, cfg.Limits.MaxQueueSize, cfg.Limits.MaxInFlight = 55_000, 105_000, 1
}

func TestAFullQueueDropsItsOldestMessages(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, broker *mqtttest.Broker) {
		const count = 40
		clean, persistent := broker.Connect(v5, "clean").Subscribe(1, "t"), broker.Connect(v311, "persistent", mqtttest.Persistent).Subscribe(1, "t")
		broker.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "t").Disconnect()
		fill(broker.Connect(v311, "publisher"), "t", count, overflowBytes)
		awaitDrops(t, broker, "clean", "queue_full", count-1-5)
		awaitDrops(t, broker, "persistent", "queue_full", count-1-10)
		awaitDrops(t, broker, "away", "queue_full", count-10)
		expectSame(t, "log lines", len(broker.Log.AwaitCount(3, "level=WARN", "dropping messages", "queue_full")), 3)

		for c, kept := range map[*mqtttest.Client]int{clean: 5, persistent: 10} {
			c.Take("t", numbered(0, overflowBytes)) // it was in flight
			takeNumbered(c, "t", count-kept, count, overflowBytes)
		}
		takeNumbered(broker.Connect(v5, "away", mqtttest.Persistent), "t", count-10, count, overflowBytes)
	}, smallQueues)
}

func TestAFullQueueCanRefusePublishersInstead(t *testing.T) {
	mqtttest.OneProcess(t, "other nodes learn of a full queue a moment later")
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		for _, queue := range []struct {
			topic   string
			session mqtttest.Option
			room    int
		}{{"clean", mqtttest.CleanStart, 1 + 5}, {"persistent", mqtttest.Persistent, 1 + 10}} {
			full, other := broker.Connect(version, queue.topic, queue.session).Subscribe(1, queue.topic), broker.Connect(version, "other").Subscribe(0, queue.topic)
			publisher := broker.Connect(version, "publisher")
			fill(publisher, queue.topic, queue.room, overflowBytes)
			for qos := byte(1); qos <= 2; qos++ {
				expectOverQuota(t, broker.Connect(version, "over"), &packets.Publish{Topic: queue.topic, Payload: make([]byte, overflowBytes), QoS: qos})
			}
			publisher.Publish("elsewhere", numbered(0, overflowBytes), 1)

			// A refused message reaches nobody, and nothing that was accepted is lost.
			for _, c := range []*mqtttest.Client{full, other} {
				takeNumbered(c, queue.topic, 0, queue.room, overflowBytes)
			}
			publisher.Publish(queue.topic, "room again", 1)
			full.Take(queue.topic, "room again")
			other.Take(queue.topic, "room again")
		}
		broker.Log.Await("refusing message", "queue is at its size limit")
	}, smallQueues, func(cfg *heirmq.Config) { cfg.Limits.Overflow = heirmq.OverflowReject })
}
