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
