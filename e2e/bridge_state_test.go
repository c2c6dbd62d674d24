package e2e

import (
	"net"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// Mosquitto closes the connection on a PUBLISH that its window has no room for.
func TestBridgeHoldsItsStateBackWhileTheOtherSideIsFull(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	mqtttest.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	hub, limits := &scriptedHub{t, listener}, packets.Properties{ReceiveMaximum: new(uint16(1))}
	site := mqtttest.Start(t, bridging(bridgeTo("mqtt://"+listener.Addr().String(), goingOut("up"))))
	conn, err := listener.Accept()
	mqtttest.Check(t, err)
	bridge := mqtttest.NewClient(t, conn, v5)
	mqtttest.Expect[*packets.Connect](bridge)
	bridge.Send(&packets.Connack{Properties: &limits})
	bridge.Take(siteState, "1")
	mqtttest.Expect[*packets.Pingreq](bridge)
	bridge.Send(&packets.Pingresp{})

	local := site.Connect(v5, "writer")
	local.Publish("up", "first", 2)
	local.Publish("up", "second", 2)
	bridge.ExpectMessage("up", "first")
	bridge.Close()

	bridge = hub.accept(true, limits)
	bridge.Take("up", "first")
	bridge.Take(siteState, "1")
	bridge.Take("up", "second")
}

func TestBridgeOfMQTT3IsSentNoMoreQoS2ThanAMosquittoTakes(t *testing.T) {
	t.Parallel()
	hub := mqtttest.Start(t)
	bridge, writer := hub.Dial(mqtttest.V311), hub.Connect(v5, "writer")
	bridge.SendBytes(mqtttest.Frame(0x10, "\x00\x04MQTT\x84\x02\x00\x00\x00\x04edge"))
	mqtttest.Expect[*packets.Connack](bridge)
	bridge.Subscribe(2, "a")
	for _, qos := range []byte{1, 2} {
		for range 30 {
			writer.Publish("a", "", qos)
		}
		var sent []*mqtttest.Message
		for range []int{1: 30, 2: 20}[qos] {
			sent = append(sent, bridge.Receive())
		}
		bridge.ExpectNothing()
		for _, m := range sent {
			bridge.Ack(m)
		}
	}
	bridge.Receive()
}
