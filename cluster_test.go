package heirmq_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func oneOfTwo(redis *redistest.Server, name string) mqtttest.Tweak {
	return func(c *heirmq.Config) {
		c.Cluster, c.Node, c.ExpectNodes, c.Lease = redis.URL(), name, 2, 2*time.Second
	}
}

// awaitVerdict waits until what Ready returns, which is "<nil>" once the broker is ready, has a text.
func awaitVerdict(t *testing.T, b *mqtttest.Broker, text string) {
	t.Helper()
	mqtttest.Eventually(t, "Ready to say "+text, func() bool { return strings.Contains(fmt.Sprint(b.Embedded.Ready()), text) })
}

func TestNodeThatOnlyVotesHelpsToFoundACluster(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := mqtttest.Start(t, oneOfTwo(redis, "a"))
	awaitVerdict(t, a, "1 of the 2 of expect-nodes")
	voter := mqtttest.Start(t, oneOfTwo(redis, "v"), func(c *heirmq.Config) { c.Listen, c.BackupCapacity = []string{heirmq.ListenOff}, 0 })
	awaitVerdict(t, voter, "<nil>")
	awaitVerdict(t, a, "<nil>")
	if addresses := voter.Embedded.Addresses(); len(addresses) > 0 {
		t.Errorf("it listens on %q", addresses)
	}
	// It holds no copy, so an acknowledgement does not wait for one.
	a.Connect(mqtttest.V5, "").Retain("kept", "x", 1)
}

func TestTooFewCopiesRefusesOnlyWhatNeedsStoring(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	twoCopies := func(c *heirmq.Config) { c.MinCopies = 2 }
	a, b := mqtttest.Start(t, oneOfTwo(redis, "a"), twoCopies), mqtttest.Start(t, oneOfTwo(redis, "b"), twoCopies)
	awaitVerdict(t, a, "<nil>")
	awaitVerdict(t, b, "<nil>")
	a.Connect(mqtttest.V5, "away", mqtttest.Persistent).Subscribe(1, "stored").Disconnect()
	publisher, reader := a.Connect(mqtttest.V5, ""), a.Connect(mqtttest.V5, "").Subscribe(0, "passing")

	b.Stop()
	awaitVerdict(t, a, "fewer copies in sync than min-copies")
	for _, p := range []*packets.Publish{{Topic: "stored", QoS: 1}, {Topic: "kept", QoS: 1, Retain: true, Payload: []byte("x")}} {
		if reason := publisher.TryPublish(p); reason != packets.PubackQuotaExceeded {
			t.Errorf("%s is answered with %#x", p.Topic, reason)
		}
	}
	publisher.Publish("passing", "x", 0)
	reader.Take("passing", "x")

	b.Restart()
	awaitVerdict(t, a, "<nil>")
	a.Connect(mqtttest.V5, "").Publish("stored", "with enough", 1)
	a.Connect(mqtttest.V5, "away", mqtttest.Persistent).Take("stored", "with enough")
}
