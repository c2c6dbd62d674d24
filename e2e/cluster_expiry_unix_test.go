//go:build unix

package e2e

import (
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestAMessageThatExpiresBetweenNodesIsNotDelivered(t *testing.T) {
	cluster, _ := serveNodes(t, 2, localMode, "--lease", "30s", "--log-level", "debug")
	near, far := cluster.Nodes[0], cluster.Nodes[1]
	near.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	subscriber, publisher := far.Connect(v5, "subscriber").Subscribe(1, "t"), near.Connect(v5, "publisher")

	far.Freeze()
	for qos := range byte(2) {
		publisher.PublishPacket(publishWith("t", "brief", qos, packets.Properties{MessageExpiry: new(uint32(1))}))
	}
	publisher.Publish("t", "lasting", 1)
	near.Stderr.Await("dropping messages", "client=away", "expired")
	far.Thaw()
	subscriber.Take("t", "lasting")
	newAPIUser(t, &far.Endpoints).awaits("GET clients/subscriber", `{"drops":{"expired":2}}`)
}
