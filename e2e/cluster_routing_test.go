package e2e

import (
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestClusterServesTheLatestRetainedMessageEverywhere(t *testing.T) {
	cluster, _ := serveNodes(t, 2)
	publisher := cluster.Nodes[0].Connect(v5, "publisher")
	const latest = "v2 \x00\xff\r\n"
	for _, payload := range []string{"v1", latest} {
		publisher.Retain("kept", payload, 1)
		publisher.Retain("cleared", payload, 1)
	}
	publisher.Retain("cleared", "", 1)
	expectLatest := func(node *mqtttest.Server) {
		c := node.Connect(v5, "").Subscribe(1, "#")
		expectSame(t, "RETAIN", c.Take("kept", latest).Retain, true)
		expectAlive(c)
		c.Disconnect()
	}
	expectLatest(cluster.Nodes[1])
	expectLatest(cluster.Join())
}

func TestClusterCarriesEveryProperty(t *testing.T) {
	cluster, _ := serveNodes(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	const lifetime = 600
	want := packets.Properties{
		PayloadFormat: new(byte(1)), ContentType: "text/plain", ResponseTopic: "answers/7", CorrelationData: []byte{0, 255},
		User: []packets.User{{Key: "b", Value: "1"}, {Key: "a", Value: ""}, {Key: "b", Value: "é"}},
	}
	expect := func(receiver *mqtttest.Client, qos byte) {
		t.Helper()
		m := receiver.Take("t", "é")
		if left := m.Properties.MessageExpiry; m.QoS != qos || !m.Retain || left == nil || *left > lifetime || *left < lifetime-100 {
			t.Fatalf("%s got %v with %s seconds left", receiver.ID, m, valueOf(left))
		}
		expectSame(t, "the subscription ids", m.SubscriptionIDs, []int{7})
		m.Properties.MessageExpiry, m.Properties.SubscriptionIdentifier = nil, nil
		expectSame(t, "the properties of "+receiver.ID, m.Properties, &want)
	}
	subscribed := func(receiver *mqtttest.Client) *mqtttest.Client {
		receiver.SubscribeWith(&packets.Properties{SubscriptionIdentifier: new(7)}, packets.SubOptions{Topic: "t", QoS: 2, RetainAsPublished: true})
		return receiver
	}
	live := subscribed(b.Connect(v5, "live"))
	subscribed(b.Connect(v5, "moving", mqtttest.Persistent)).Disconnect()

	publisher, sent := a.Connect(v5, "publisher"), want
	sent.MessageExpiry, sent.TopicAlias = new(uint32(lifetime)), new(uint16(1))
	for qos, topic := range []string{"t", "", ""} {
		publisher.PublishPacket(&packets.Publish{Topic: topic, Payload: []byte("é"), QoS: byte(qos), Retain: true, Properties: &sent})
		expect(live, byte(qos))
	}
	moved := c.Connect(v5, "moving", mqtttest.Persistent)
	expect(moved, 1)
	expect(moved, 2)
	expect(subscribed(c.Connect(v5, "late")), 2)
}

// streamThrough publishes bursts of large messages at QoS 0 and 1, each of which
// every subscriber takes before the next.
func streamThrough(publisher *mqtttest.Client, totalBytes int, subscribers ...*mqtttest.Client) {
	const burst, size = 8, 64 << 10
	payload := make([]byte, size)
	for sent := 0; sent < totalBytes; sent += burst * size {
		for i := range burst {
			publisher.Send(&packets.Publish{Topic: "bulk/x", Payload: payload, QoS: byte(i % 2), PacketID: publisher.NextID()})
		}
		for range burst / 2 {
			mqtttest.Expect[*packets.Puback](publisher)
		}
		for _, c := range subscribers {
			for range burst {
				c.Ack(c.Receive())
			}
		}
	}
}

func TestClusterSendsOneCopyToEachNodeWithASubscriberAndNoneToOthers(t *testing.T) {
	cluster, redis := serveNodes(t, 3, localMode) // backups would get copies too
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	publisher := a.Connect(v5, "publisher")
	expectCopies := func(want int, subscribers ...*mqtttest.Client) {
		t.Helper()
		const totalBytes, field = 1 << 20, "total_net_output_bytes"
		before := redisInfo(t, redis, field)
		streamThrough(publisher, totalBytes, subscribers...)
		cluster.Running().Settle()
		if copies := float64(redisInfo(t, redis, field)-before) / totalBytes; copies < float64(want) || copies > float64(want)+0.25 {
			t.Errorf("Redis sent out %.2f copies; want %d", copies, want)
		}
	}
	far := c.Connect(v5, "far").Subscribe(1, "other/#")
	expectCopies(0, a.Connect(v5, "near").Subscribe(1, "bulk/#"))
	first, second := b.Connect(v5, "first").Subscribe(1, "bulk/#"), b.Connect(v311, "second", mqtttest.Persistent).Subscribe(1, "+/x")
	expectCopies(1, first, second)
	expectCopies(2, first, second, far.Subscribe(1, "bulk/x"))
	far.Unsubscribe("bulk/x")
	expectCopies(1, first, second)
}

func TestClusterTopicsAreRedisChannelsBothWays(t *testing.T) {
	cluster, redis := serveNodes(t, 3, "--redis-channels", "orders/+/live", "--redis-channels", "orders/#")
	mqtttest.Eventually(t, "a node to listen", func() bool { return redis.Do("PUBLISH", "orders/probe", "") != "0" })
	var clients []*mqtttest.Client
	for _, node := range cluster.Nodes {
		clients = append(clients, node.Connect(v5, "").Subscribe(1, "+/+/live"))
	}
	backend := redis.Subscribe("*/live")
	// A second copy or an echo would come before the next message.
	expectEverywhere := func(payload string) {
		t.Helper()
		channel, got := backend.Next()
		expectSame(t, "what the backend got", []string{channel, got}, []string{"orders/é*/live", payload})
		for _, c := range clients {
			c.Take("orders/é*/live", payload)
		}
	}
	for qos, publisher := range clients {
		publisher.Publish("private/a/live", "unlisted", 1)
		for _, c := range clients {
			c.Take("private/a/live", "unlisted")
		}
		// The same bytes from both sides: a repeat is no echo.
		payload := fmt.Sprint("\x00\xff raw ", qos)
		for range 2 {
			publisher.Publish("orders/é*/live", payload, byte(qos))
			expectEverywhere(payload)
			redis.Do("PUBLISH", "orders/é*/live", payload)
			expectEverywhere(payload)
		}
	}
	redis.Do("PUBLISH", "private/a/live", "unlisted")
	backend.Next()
	redis.Do("PUBLISH", "orders/é*/live", "last")
	expectEverywhere("last")
	cluster.Running().Settle()
	for _, c := range clients {
		c.ExpectNothing()
	}
}

func TestClusterLeastInFlightLearnsToAvoidAStuckMemberElsewhere(t *testing.T) {
	cluster, _ := serveNodes(t, 3, "--share-strategy", "least-in-flight")
	publisher := cluster.Nodes[0].Connect(v5, "publisher")
	stuck, quick := cluster.Nodes[1].Connect(v5, "stuck").Subscribe(1, "$share/g/t"), cluster.Nodes[2].Connect(v5, "quick").Subscribe(1, "$share/g/t")
	sent, taken, run := 0, 0, 0
	mqtttest.Eventually(t, "20 messages in a row to go to the member that acknowledges", func() bool {
		publisher.Publish("t", "x", 1)
		sent++
		cluster.Running().Settle()
		got := readyMessages(t, quick)
		for _, m := range got {
			quick.Ack(m)
		}
		taken, run = taken+len(got), (run+1)*len(got)
		return run >= 20
	})
	expectSame(t, "messages with the stuck member", len(readyMessages(t, stuck)), sent-taken)
}

func TestClusterRefusesPublishersForAFullQueueElsewhere(t *testing.T) {
	cluster, _ := serveNodes(t, 2, "--overflow", "reject", "--max-queue-size", "100KiB", "--max-in-flight", "1")
	publisher := cluster.Nodes[0].Connect(v5, "publisher")
	for _, away := range []bool{false, true} {
		topic := fmt.Sprint("away/", away)
		full := cluster.Nodes[1].Connect(v5, topic, mqtttest.Persistent).Subscribe(1, topic)
		if away {
			full.Disconnect()
		}
		accepted := 0
		accepts := func() bool {
			reason := publisher.TryPublish(&packets.Publish{Topic: topic, Payload: []byte(numbered(accepted, overflowBytes)), QoS: 1})
			if reason == packets.PubackQuotaExceeded {
				return false
			}
			expectSame(t, "the answer", reason, 0)
			accepted++
			return true
		}
		mqtttest.Eventually(t, "a refusal", func() bool { return !accepts() })
		if away {
			full = cluster.Nodes[1].Connect(v5, topic, mqtttest.Persistent)
		}
		takeNumbered(full, topic, 0, accepted, overflowBytes)
		mqtttest.Eventually(t, "room again", accepts)
	}
}
