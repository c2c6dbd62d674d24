package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func expectHeapWithin(t *testing.T, before, allowedBytes int64) {
	t.Helper()
	if grown := liveHeapBytes() - before; grown > allowedBytes {
		t.Errorf("the heap grew by %d bytes; want at most %d", grown, allowedBytes)
	}
}

func TestALengthThatIsClaimedButNotSentTakesNoMemory(t *testing.T) {
	mqtttest.OneProcess(t, "it measures one broker's heap")
	const claimedBytes = 15 << 20
	broker := startOnEveryTransport(t, mqtttest.InMemory)
	before := liveHeapBytes()
	for _, url := range broker.Listeners {
		for _, sent := range []int{0, 100, 70_000} {
			c := broker.dial(url, v5).Connect("")
			claim := binary.AppendUvarint([]byte{0x30}, claimedBytes)
			c.SendBytes(bytes.Join([][]byte{v5.Encode(new(packets.Pingreq)), claim, make([]byte, sent)}, nil))
			mqtttest.Expect[*packets.Pingresp](c)
		}
	}
	expectHeapWithin(t, before, claimedBytes/2)
}

func TestASubscriberThatNeverReadsCostsLittleAndSlowsNobody(t *testing.T) {
	mqtttest.OneProcess(t, "it measures one broker's heap")
	const limitBytes, floodBytes, burst = 1 << 20, 18 << 20, 8
	broker := startOnEveryTransport(t, mqtttest.InMemory, func(cfg *heirmq.Config) {
		cfg.Limits.MaxUnsentQoS0, cfg.Limits.MaxCleanQueueSize = limitBytes, limitBytes
	})
	healthy, publisher := broker.Connect(v311, "healthy").Subscribe(1, "t"), broker.Connect(v311, "publisher")
	var stuck []*mqtttest.Client
	for _, url := range []string{broker.listener("mqtt"), broker.listener("mqtts")} { // an event loop's, and a stream
		stuck = append(stuck, broker.dial(url, v311).Connect(url).Subscribe(0, "t"))
	}
	broker.Connect(v5, "never acknowledges", mqtttest.ReceiveMaximum(1)).Subscribe(1, "t")

	before, count := liveHeapBytes(), 0
	for sent := 0; sent < floodBytes; count += burst {
		size := []int{6000, 60_000}[count/burst%2] // one is copied for each receiver, and one shared
		publisher.SendBytes(bytes.Repeat(v311.Encode(&packets.Publish{Topic: "t", Payload: make([]byte, size), QoS: 1, PacketID: 1}), burst))
		for range burst {
			mqtttest.Expect[*packets.Puback](publisher)
			healthy.Ack(healthy.Receive())
		}
		sent += burst * size
	}
	expectHeapWithin(t, before, floodBytes/2)
	expectSame(t, "the healthy subscriber's drops", clientState(t, broker.Broker, "healthy").Dropped, 0)
	broker.Log.Await("dropping messages", "never acknowledges", "queue_full")

	// Every message is either counted as dropped, or still arrives.
	for _, c := range stuck {
		dropped := int(clientState(t, broker.Broker, c.ID).Drops["slow"])
		if dropped == 0 {
			t.Errorf("%s has no drops", c.ID)
		}
		for range count - dropped {
			c.Receive()
		}
		c.ExpectNothing()
	}
}

// pingUntilStuck returns how many pings a client that does not read got rid of.
func pingUntilStuck(t *testing.T, c *mqtttest.Client) int {
	t.Helper()
	const leastBytes, mostBytes = 400 << 10, 8 << 20
	pings, sent := bytes.Repeat(v311.Encode(new(packets.Pingreq)), 16<<10), 0
	mqtttest.Eventually(t, "the broker to stop reading", func() bool {
		_ = c.Conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
		count, err := c.Conn.Write(pings[sent%2:])
		stuck := errors.Is(err, os.ErrDeadlineExceeded)
		if sent += count; sent > mostBytes || err != nil && !stuck {
			t.Fatalf("after %d bytes of pings: %v", sent, err)
		}
		return stuck && count == 0 && sent > leastBytes
	})
	return sent / 2
}

func TestAClientThatPingsAndNeverReadsIsPausedAndStillMourned(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, onUnixSocket(t))
	bystander := broker.Connect(v5, "bystander").Subscribe(1, "alive", "will")
	flooder := broker.Connect(v311, "flooder", mqtttest.Will("will", "flooder", 1))
	pingUntilStuck(t, flooder)
	expectAlive(bystander)
	flooder.Close()
	bystander.Take("will", "flooder")
}

func TestAPausedClientThatReadsAgainGetsEveryAnswer(t *testing.T) {
	t.Parallel()
	c := mqtttest.Start(t, onUnixSocket(t)).Connect(v311, "flooder")
	want := bytes.Repeat([]byte{0xD0, 0}, pingUntilStuck(t, c))
	got := make([]byte, len(want))
	mqtttest.Check(t, c.Conn.SetReadDeadline(time.Now().Add(mqtttest.Patience)))
	_, err := io.ReadFull(c.Conn, got)
	mqtttest.Check(t, err)
	expectSame(t, "all are PINGRESP", bytes.Equal(got, want), true)
}

func TestClientsThatComeAndGoLeaveNothingBehind(t *testing.T) {
	broker := mqtttest.Start(t, mqtttest.InMemory)
	const nameBytes = 30_000
	nodes := len(broker.Nodes())
	rounds := 40 * nodes * nodes // enough to dwarf the buffers between them
	before := liveHeapBytes()
	for i := range rounds {
		name := numbered(i, nameBytes)
		c := broker.Connect(v5, fmt.Sprint(i), mqtttest.Will(name, name, 1), mqtttest.WillDelay(600)).Subscribe(2, name, "$share/g/"+name)
		c.Send(&packets.Publish{Topic: name, QoS: 2, PacketID: 1, Properties: &packets.Properties{TopicAlias: new(uint16(1))}})
		c.Disconnect()
	}
	awaitStored(t, &broker.Endpoints, "/api/v1/status", `"sessions":0`, `"subscriptions":0`)
	expectHeapWithin(t, before, int64(rounds)*nameBytes/2)
}
