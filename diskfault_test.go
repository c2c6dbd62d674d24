package heirmq_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// startWithBacklog returns a broker on which "away" has one message waiting.
func startWithBacklog(t *testing.T) (*heirmq.Broker, *disk, *mqtttest.Log) {
	t.Helper()
	d, log := newDisk(vfs.NewCrashableMem()), mqtttest.NewLog(t, "broker")
	broker, _, err := startOn(d, log)
	mqtttest.Check(t, err)
	t.Cleanup(func() { mqtttest.Check(t, broker.Close()) })
	connectTo(t, broker, mqtttest.V5, "away", mqtttest.Persistent).Subscribe(1, "kept").Disconnect()
	connectTo(t, broker, mqtttest.V5, "first").Publish("kept", "before", 1)
	return broker, d, log
}

func awaitReadiness(t *testing.T, broker *heirmq.Broker, want int) {
	t.Helper()
	mqtttest.Eventually(t, "/readyz to answer "+http.StatusText(want), func() bool {
		answer, err := http.Get("http://" + broker.HTTPAddress() + "/readyz")
		mqtttest.Check(t, err)
		mqtttest.Check(t, answer.Body.Close())
		return answer.StatusCode == want
	})
}

func TestFailedWriteIsNeverAcknowledged(t *testing.T) {
	t.Parallel()
	mqtttest.EachVersion(t, func(t *testing.T, version mqtttest.Version) {
		broker, d, log := startWithBacklog(t)
		publisher := connectTo(t, broker, version, "publisher")
		d.broken.Store(true)
		publisher.Send(&packets.Publish{Topic: "kept", Payload: []byte("unsafe"), QoS: 1, PacketID: 1})
		for _, answer := range publisher.Drain() {
			if _, acknowledged := answer.(*packets.Puback); acknowledged {
				t.Fatal("a message that was not stored was acknowledged")
			}
		}
		awaitReadiness(t, broker, http.StatusServiceUnavailable)
		log.Await("ERROR", errBrokenDisk.Error())
		if err := broker.Publish(t.Context(), heirmq.Message{Topic: "kept", QoS: 1}); !errors.Is(err, heirmq.ErrClosed) {
			t.Errorf("Publish returned %v, want ErrClosed", err)
		}

		d.broken.Store(false)
		awaitReadiness(t, broker, http.StatusOK)
		connectTo(t, broker, version, "publisher").Publish("kept", "after", 1)
		away := connectTo(t, broker, mqtttest.V5, "away", mqtttest.Persistent)
		away.Take("kept", "before")
		away.Take("kept", "after")
	})
}

func TestFullDiskRefusesOnlyWhatNeedsIt(t *testing.T) {
	t.Parallel()
	const quotaExceeded = 0x97
	broker, d, log := startWithBacklog(t)
	watcher := connectTo(t, broker, mqtttest.V5, "watcher").Subscribe(1, "live", "kept")
	d.full.Store(true)
	awaitReadiness(t, broker, http.StatusServiceUnavailable)
	log.Await("the disk is full")

	publisher := connectTo(t, broker, mqtttest.V5, "publisher")
	for _, p := range []*packets.Publish{
		{Topic: "kept", Payload: []byte("refused"), QoS: 1},
		{Topic: "kept", Payload: []byte("refused"), QoS: 2},
		{Topic: "live", Payload: []byte("refused"), QoS: 1, Retain: true},
	} {
		if reason := publisher.TryPublish(p); reason != quotaExceeded {
			t.Errorf("%v was answered with 0x%02X", p, reason)
		}
	}
	old := connectTo(t, broker, mqtttest.V311, "old")
	old.Send(&packets.Publish{Topic: "kept", Payload: []byte("refused"), QoS: 1, PacketID: 1})
	old.ExpectClose()

	publisher.Publish("live", "needs no disk", 1)
	watcher.Take("live", "needs no disk")
	away := connectTo(t, broker, mqtttest.V5, "away", mqtttest.Persistent)
	away.Take("kept", "before")

	d.full.Store(false)
	awaitReadiness(t, broker, http.StatusOK)
	publisher.Publish("kept", "after", 1)
	away.Take("kept", "after")
}
