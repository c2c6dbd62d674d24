package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/tcplink"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

// bridgedMessages is how many go each way in a test of faults.
func bridgedMessages(t *testing.T) int {
	t.Helper()
	const least = 1000
	given := os.Getenv("HEIRMQ_TEST_MESSAGES")
	if given == "" {
		return least
	}
	count, err := strconv.Atoi(given)
	mqtttest.Check(t, err)
	return max(count, least)
}

// A centre is a kind of broker for the far side of a bridge. It never fails.
type centre struct {
	name string
	// start returns its HOST:PORT.
	start func(*testing.T) string
	// revokes is set for one that may send a message again after its PUBREL. Mosquitto does so if a
	// connection breaks before it has repeated that PUBREL.
	revokes bool
}

func heirmqCentre() centre {
	return centre{"heirmq", func(t *testing.T) string { return mqtttest.Serve(t).Address() }, false}
}

// mosquittoCentre has no limit on its queues, and its usual one on messages in flight.
func mosquittoCentre() centre {
	return centre{"mosquitto", func(t *testing.T) string {
		const options = "listener $1 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nconnection_messages false\n"
		return "127.0.0.1:" + startSavingMosquitto(t, options).ports[0]
	}, true}
}

// writeBridgeSettings returns the path of a file with the bridge b, on which load/0 goes out and load/1 comes in.
func writeBridgeSettings(t *testing.T, link *tcplink.Link, protocol heirmq.BridgeProtocol) string {
	t.Helper()
	return mqtttest.WriteFile(t, "heirmq.toml", fmt.Sprintf(`[[bridge]]
id = "b"
url = "mqtt://%s"
protocol = %q
min-backoff = "5ms"
max-backoff = "50ms"
topics = [{ filter = "load/0", direction = "out" }, { filter = "load/1", direction = "in" }]
`, link.Address(), protocol))
}

// crossing is numbered messages that go over that bridge, both ways at once.
type crossing struct {
	*workload.Streams
	t     *testing.T
	link  *tcplink.Link
	seed  uint64
	count int
}

// A crossingPlan says what crosses, and between which brokers.
type crossingPlan struct {
	centre   centre
	protocol heirmq.BridgeProtocol
	qos      byte
}

func (p crossingPlan) String() string {
	return fmt.Sprintf("%s,mqtt=%s,qos=%d", p.centre.name, p.protocol, p.qos)
}

// start needs a bridge that has subscribed. It sends nothing yet.
func (p crossingPlan) start(t *testing.T, seed uint64, link *tcplink.Link, site func() []string, centreAddress string) *crossing {
	t.Helper()
	c := &crossing{t: t, link: link, seed: seed, count: bridgedMessages(t)}
	// With a lead, every fault finds the publishers at work. At full size it is many windows.
	out := workload.Stream{
		QoS: p.qos, Version: packet.V5, Retain: true, Lead: uint32(c.count / 10),
		From: site, To: func() []string { return []string{centreAddress} },
	}
	if p.protocol == heirmq.BridgeMQTT311 {
		out.Version = packet.V311
	}
	in := out
	in.From, in.To = out.To, out.From
	// In MQTT 3 each SUBSCRIBE brings the retained messages again, as new ones that no bridge can tell from the others.
	in.Retain = p.protocol == heirmq.BridgeMQTT5
	c.Streams = workload.StartStreams(t.Context(), seed, out, in)
	t.Cleanup(c.Stop)
	if p.centre.revokes && p.qos == 2 {
		c.Revoked = workload.NewRevocations(out.Version)
		link.Tap(c.Revoked.Read)
		link.Plug(centreAddress) // so that the tap sees every message
	}
	mqtttest.Check(t, c.Err())
	return c
}

// breakLink has it break after some tens of messages, and at full size after a thousand or so.
func (c *crossing) breakLink() { c.link.BreakAtRandom(c.seed, min(100*c.count, 2<<20)) }

// await returns once the message of that number has arrived, both ways. Only a standstill uses up its patience.
func (c *crossing) await(number int) {
	c.t.Helper()
	for arrived, since := c.Arrived(), time.Now(); slices.Min(arrived) < number; time.Sleep(time.Millisecond) {
		if now := c.Arrived(); !slices.Equal(now, arrived) {
			arrived, since = now, time.Now()
		} else if c.Err() != nil || time.Since(since) > mqtttest.Patience {
			c.Judge()
			c.t.Fatalf("the messages have stopped after the numbers %d, with the connections %+v:\n%v", arrived, c.link.Counts(), c.Err())
		}
	}
}

// finish proves that all messages have arrived, in order, and at QoS 2 once.
func (c *crossing) finish(site *mqtttest.Endpoints) {
	c.t.Helper()
	c.Allow(c.count)
	c.await(c.count)
	// A last message, on a new connection, comes behind any repeat.
	c.link.Mend()
	c.Allow(c.count + 1)
	c.await(c.count + 1)
	awaitBridgeWhere(c.t, site, "holds nothing", func(b api.Bridge) bool { return b.State == api.BridgeConnected && b.Queued == 0 })
	expectSame(c.t, "the topics of the dead letters", parkedTopics(c.t, site), "")
	repeats, counts := c.Judge(), c.link.Counts()
	mqtttest.Check(c.t, c.Err())
	if counts.Closed+counts.Reset == 0 {
		c.t.Error("the link never broke")
	}
	c.t.Logf("%d messages each way, through %d closes and %d resets, with %d repeats", c.count, counts.Closed, counts.Reset, repeats)
	if c.Revoked != nil {
		c.t.Logf("the centre sent a message again after its PUBREL %d times", c.Revoked.Total())
	}
}
