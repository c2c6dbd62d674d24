package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestFiltersHaveALimitInBytes(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Limits.MaxSubscriptions = 100 })
	client := broker.Connect(mqtttest.V5, "greedy")
	const size, fit = 60_000, 1 << 20 / 60_000
	for i := range fit {
		client.Subscribe(0, numbered(i, size))
	}
	if codes := client.TrySubscribe(0, numbered(fit, size)); !slices.Equal(codes, []byte{0x97}) {
		t.Fatalf("SUBACK % X", codes)
	}
	client.Unsubscribe(numbered(0, size))
	client.Subscribe(0, numbered(fit, size))
}

func TestAnAnswerIsNeverOverTheClientsPacketLimit(t *testing.T) {
	t.Parallel()
	client := mqtttest.Start(t).Connect(mqtttest.V5, "small", func(c *packets.Connect) { c.Properties.MaximumPacketSize = new(uint32(100)) })
	client.Send(&packets.Subscribe{PacketID: 1, Subscriptions: slices.Repeat([]packets.SubOptions{{Topic: "a"}}, 200)})
	client.ExpectDisconnect(0x95)
}

func TestAConnackIsNeverOverTheClientsPacketLimit(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	within := func(size uint32) mqtttest.Option {
		return func(c *packets.Connect) { c.Properties.MaximumPacketSize = &size }
	}
	present := broker.Connect(v5, "c", within(16))
	expectConnack(t, broker.Dial(v5), packets.ConnackPacketTooLarge, "c", within(15))
	expectConnack(t, broker.Dial(v5), packets.ConnackPacketTooLarge, "", within(40)) // no room for an assigned id
	broker.Log.Await("refusing connection", "CONNACK would be")
	tiny := broker.Dial(v5)
	tiny.Send(v5.Hello("c", within(4)))
	tiny.ExpectClose()
	present.Ping()
}

func TestFewLargeConnectsMayArriveAtOnce(t *testing.T) {
	mqtttest.OneProcess(t, "the limit guards each node's own memory")
	t.Parallel()
	broker := mqtttest.Start(t)
	large := mqtttest.Will("will", strings.Repeat("x", 20_000), 0)
	hello := mqtttest.V5.Encode(mqtttest.V5.Hello("large", large))
	for range 257 {
		broker.Dial(mqtttest.V5).SendBytes(hello[:len(hello)-1])
	}
	broker.Log.Await("refusing connection", "256 large CONNECT packets")
	broker.Connect(mqtttest.V5, "usual").Ping()
}
