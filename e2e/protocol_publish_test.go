package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestEveryQoSReachesEveryVersionAtTheLowerQoS(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		granted := map[*mqtttest.Client]byte{}
		for _, theirs := range []mqtttest.Version{v31, v311, v5} {
			for qos := range byte(3) {
				c := broker.Connect(theirs, fmt.Sprint(theirs, "/", qos))
				expectSame(t, "SUBACK", c.TrySubscribe(qos, "a/+"), []byte{qos})
				granted[c] = qos
			}
		}
		publisher := broker.Connect(version, "publisher")
		for qos := range byte(3) {
			for _, payload := range []string{"", "\x00\xff binary"} {
				publisher.PublishPacket(&packets.Publish{
					Topic: "a/é", Payload: []byte(payload), QoS: qos, Duplicate: qos > 0, Properties: &packets.Properties{ContentType: "x"},
				})
				for c := range granted {
					m := c.Take("a/é", payload)
					expectSame(t, "QoS", m.QoS, min(qos, granted[c]))
					expectSame(t, "DUP or RETAIN", m.Duplicate || m.Retain, false)
				}
			}
		}
		for c := range granted {
			c.ExpectNothing()
		}
	})
}

func TestPayloadsOfEverySizeArriveIntactAndInOrder(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		subscriber, publisher := broker.Connect(version, "subscriber").Subscribe(1, "t"), broker.Connect(version, "publisher")
		for _, boundary := range []int{128, 4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10} {
			var burst []packets.Packet
			for size := boundary - 12; size <= boundary+1; size++ {
				burst = append(burst, &packets.Publish{Topic: "t", Payload: []byte(numbered(size, size)), QoS: byte(size % 2), PacketID: uint16(size%100 + 1)})
			}
			publisher.Send(burst...)
			for size := boundary - 12; size <= boundary+1; size++ {
				if subscriber.Take("t", numbered(size, size)).QoS == 1 {
					mqtttest.Expect[*packets.Puback](publisher)
				}
			}
		}
	})
}

func TestAcknowledgementsSayWhatHappened(t *testing.T) {
	t.Parallel()
	c := mqtttest.Start(t).Connect(v5, "c").Subscribe(2, "heard")
	for qos := byte(1); qos <= 2; qos++ {
		expectSame(t, "with no subscriber", c.TryPublish(&packets.Publish{Topic: "unheard", QoS: qos}), packets.PubackNoMatchingSubscribers)
		expectSame(t, "with a subscriber", c.TryPublish(&packets.Publish{Topic: "heard", QoS: qos}), packets.PubackSuccess)
		c.Take("heard", "")
	}
	const notFound = 0x92
	c.Send(&packets.Pubrel{PacketID: 900}, &packets.Pubrec{PacketID: 901}, &packets.Puback{PacketID: 902}, &packets.Pubcomp{PacketID: 903})
	expectSame(t, "PUBCOMP", mqtttest.Expect[*packets.Pubcomp](c).ReasonCode, notFound)
	expectSame(t, "PUBREL", mqtttest.Expect[*packets.Pubrel](c).ReasonCode, notFound)
	expectSame(t, "UNSUBACK", c.Unsubscribe("heard", "heard", "#"), []byte{0, 0x11, 0x11})
}

func TestAQoS2PublisherThatIsCutAndResendsIsDeliveredOnce(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		const count, released, arrived = 200, 50, 150
		subscriber := broker.Connect(version, "subscriber").Subscribe(2, "t")
		publishes := func(first, end int, dup bool) (burst []packets.Packet) {
			for i := first; i < end; i++ {
				burst = append(burst, &packets.Publish{Topic: "t", Payload: []byte(numbered(i, 3)), QoS: 2, PacketID: uint16(i + 1), Duplicate: dup})
			}
			return burst
		}
		releases := func(end int) (burst []packets.Packet) {
			for i := range end {
				burst = append(burst, &packets.Pubrel{PacketID: uint16(i + 1)})
			}
			return burst
		}
		publisher := broker.Connect(version, "publisher", mqtttest.Persistent)
		publisher.Send(publishes(0, arrived, false)...)
		for range arrived {
			mqtttest.Expect[*packets.Pubrec](publisher)
		}
		publisher.Send(releases(released / 2)...)
		publisher.SendBytes(version.Encode(publishes(arrived, count, false)...)[:105])
		dropConnection(t, broker, publisher)

		publisher = broker.Connect(version, "publisher", mqtttest.Persistent)
		publisher.Send(append(releases(released), publishes(released, count, true)...)...)
		for range released {
			mqtttest.Expect[*packets.Pubcomp](publisher)
		}
		for i := released; i < count; i++ {
			expectSame(t, "PUBREC", mqtttest.Expect[*packets.Pubrec](publisher).PacketID, uint16(i+1))
		}
		// A released id names a new message.
		publisher.Send(append(releases(count), &packets.Publish{Topic: "t", Payload: []byte("new"), QoS: 2, PacketID: 1})...)
		takeNumbered(subscriber, "t", 0, count, 3)
		subscriber.Take("t", "new")
		subscriber.ExpectNothing()
	})
}

func TestACleanStartForgetsQoS2PacketIDs(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		subscriber := broker.Connect(version, "subscriber").Subscribe(2, "t")
		for _, option := range []mqtttest.Option{mqtttest.Persistent, mqtttest.CleanStart} {
			publisher := broker.Connect(version, "publisher", option)
			publisher.Send(&packets.Publish{Topic: "t", QoS: 2, PacketID: 7})
			mqtttest.Expect[*packets.Pubrec](publisher)
			subscriber.Take("t", "")
		}
	})
}

func TestEachOfSeveralPublishersKeepsItsOrder(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, broker *mqtttest.Broker) {
		const publishers, each = 4, 150
		subscribers := []*mqtttest.Client{
			broker.Connect(v5, "narrow", mqtttest.Persistent, mqtttest.ReceiveMaximum(7)).Subscribe(1, "#"),
			broker.Connect(v311, "wide").Subscribe(2, "#"),
		}
		for p := range publishers {
			var burst []packets.Packet
			for i := range each {
				burst = append(burst, &packets.Publish{Topic: fmt.Sprint(p), Payload: []byte(numbered(i, 300)), QoS: byte(i % 3), PacketID: uint16(i + 1)})
			}
			conn, data := broker.Connect(v311, fmt.Sprint("publisher ", p)).Conn, v311.Encode(burst...)
			go func() { _, _ = conn.Write(data) }()
		}
		for _, c := range subscribers {
			next := map[string]int{}
			for range publishers * each {
				m := c.Receive()
				expectSame(t, "the next of publisher "+m.Topic, m.Text(), numbered(next[m.Topic], 300))
				next[m.Topic]++
				c.Ack(m)
			}
			c.ExpectNothing()
		}
	})
}

func TestPropertiesPassUnalteredAndCarryARequestAndItsResponse(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	sent := packets.Properties{
		PayloadFormat: new(byte(1)), ContentType: "text/plain", ResponseTopic: "answers/7", CorrelationData: []byte{0, 255},
		User: []packets.User{{Key: "b", Value: "1"}, {Key: "a", Value: ""}, {Key: "b", Value: "é"}, {Key: "heirloom", Value: "x"}},
	}
	forged := sent
	forged.User = append([]packets.User{{Key: "heir-term", Value: "99"}}, sent.User...)
	live := broker.Connect(v5, "live").Subscribe(0, "ask")
	broker.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "ask").Disconnect()

	asker := broker.Connect(v5, "asker").Subscribe(1, "answers/7")
	request := publishWith("ask", "time?", 1, forged)
	request.Retain = true
	asker.PublishPacket(request)
	for _, c := range []*mqtttest.Client{live, broker.Connect(v5, "away", mqtttest.Persistent), broker.Connect(v5, "late").Subscribe(1, "ask")} {
		got := c.Take("ask", "time?").Properties
		expectSame(t, "the properties of "+c.ID, got, &sent)
		c.PublishPacket(publishWith(got.ResponseTopic, "noon", 1, packets.Properties{CorrelationData: got.CorrelationData}))
		expectSame(t, "the correlation", asker.Take("answers/7", "noon").Properties.CorrelationData, sent.CorrelationData)
	}
}

func TestTopicAliasesBelongToOneConnectionAndDirection(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	takesTwo := func(c *packets.Connect) { c.Properties.TopicAliasMaximum = new(uint16(2)) }
	plain := []*mqtttest.Client{broker.Connect(v5, "plain").Subscribe(1, "#"), broker.Connect(v311, "old").Subscribe(0, "#")}
	aliased := broker.Connect(v5, "aliased", mqtttest.Persistent, takesTwo).Subscribe(1, "#")
	known, shortened := map[uint16]string{}, 0
	resolve := func(m *mqtttest.Message) string {
		alias := m.Properties.TopicAlias
		switch {
		case alias == nil:
			return m.Topic
		case *alias < 1 || *alias > 2:
			t.Fatalf("alias %d is outside the client's limit", *alias)
		case m.Topic == "":
			shortened++
		default:
			known[*alias] = m.Topic
		}
		return known[*alias]
	}

	publisher := broker.Connect(v5, "publisher", mqtttest.Persistent)
	steps := []struct {
		alias        uint16
		given, meant string
	}{{9, "a", "a"}, {9, "", "a"}, {64, "b", "b"}, {9, "c", "c"}, {9, "", "c"}, {64, "", "b"}}
	for i, step := range steps {
		publisher.PublishPacket(publishWith(step.given, "x", byte(i%2), packets.Properties{TopicAlias: &step.alias}))
		for _, c := range plain {
			expectSame(t, "an alias for "+c.ID, valueOf(c.Take(step.meant, "x").Properties.TopicAlias), "absent")
		}
		expectSame(t, "the topic", resolve(aliased.Receive()), step.meant)
	}
	if shortened == 0 {
		t.Error("no topic was replaced by its alias")
	}

	clear(known)
	aliased = broker.Connect(v5, "aliased", mqtttest.Persistent, takesTwo)
	for _, unacknowledged := range []string{"a", "c", "b"} {
		expectSame(t, "the topic after a reconnect", resolve(aliased.Receive()), unacknowledged)
	}
	publisher = broker.Connect(v5, "publisher", mqtttest.Persistent)
	publisher.Send(publishWith("", "x", 0, packets.Properties{TopicAlias: new(uint16(9))}))
	publisher.ExpectDisconnect(packets.DisconnectProtocolError)
}

func TestAMessageOverTheClientsPacketSizeIsSkippedAndCounted(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	const limit = 100
	small := func(c *packets.Connect) {
		c.Properties.MaximumPacketSize, c.Properties.TopicAliasMaximum = new(uint32(limit)), new(uint16(5))
	}
	c := broker.Connect(v5, "small", mqtttest.Persistent, mqtttest.ReceiveMaximum(1), small).Subscribe(2, "t")
	other, publisher := broker.Connect(v5, "other").Subscribe(0, "t"), broker.Connect(v5, "publisher")
	for qos := range byte(3) {
		fits := strings.Repeat("x", limit-len(v5.Encode(&packets.Publish{Topic: "t", QoS: qos})))
		for _, payload := range []string{fits + "x", fits} {
			publisher.Publish("t", payload, qos)
			other.Take("t", payload)
		}
		expectSame(t, "the packet's size", c.Take("t", fits).Size, limit)
	}
	awaitDrops(t, broker, "small", "too_large", 3)

	// The limit is the connection's, so it also applies to what is sent again.
	c = broker.Connect(v5, "small", mqtttest.Persistent)
	publisher.Publish("t", numbered(0, limit), 1)
	publisher.Publish("t", "short", 1)
	c.ExpectMessage("t", numbered(0, limit))
	expectSame(t, "what is resent", broker.Connect(v5, "small", mqtttest.Persistent, small).Receive().Text(), "short")
}

func TestReservedTopicsAreRefusedToPublishers(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		watcher := broker.Connect(version, "watcher").Subscribe(2, "$SYS/forged", "$heir/events", "$mine/#")
		publisher := broker.Connect(version, "publisher")
		for _, name := range []string{"$SYS/forged", "$heir/events", "$share/g/t"} {
			for qos := range byte(3) {
				reason := publisher.TryPublish(&packets.Publish{Topic: name, Payload: []byte("x"), QoS: qos, Retain: true})
				expectSame(t, name+" is refused", reason == packets.PubackNotAuthorized, version == v5 && qos > 0)
			}
		}
		broker.Log.Await("refusing message", "client=publisher", "reserved")
		dropConnection(t, broker, broker.Connect(version, "dying", mqtttest.Will("$SYS/forged", "x", 1)))
		watcher.Subscribe(2, "$SYS/forged")
		publisher.Publish("$mine/t", "allowed", 1)
		watcher.Take("$mine/t", "allowed")
	})
}
