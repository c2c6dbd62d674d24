package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestAPacketMustKeepArriving(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Limits.PacketTimeout = timeout })
	idle, stopped := broker.Connect(v5, "idle"), broker.Connect(v5, "stopped")
	trickling, slow := broker.Connect(v5, "trickling"), broker.Connect(v5, "slow")
	data := v5.Encode(&packets.Publish{Topic: "t", Payload: make([]byte, 150_000), QoS: 1, PacketID: 1})
	stopped.SendBytes(data[:100])
	pace, trickled := time.NewTicker(timeout/20), 0
	defer pace.Stop()
	for piece := range slices.Chunk(data, 5000) {
		<-pace.C
		slow.SendBytes(piece)
		_, _ = trickling.Conn.Write(data[trickled : trickled+10]) // until it is closed
		trickled += 10
	}
	mqtttest.Expect[*packets.Puback](slow)
	for _, c := range []*mqtttest.Client{stopped, trickling} {
		goodbye := mqtttest.Expect[*packets.Disconnect](c)
		if goodbye.ReasonCode != packets.DisconnectQuotaExceeded || !strings.Contains(goodbye.Properties.ReasonString, "packet-timeout of 1s") {
			t.Errorf("%s was told %v", c.ID, goodbye)
		}
	}
	idle.Ping()
}
