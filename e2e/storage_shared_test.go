package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// maxCopyBytes is the disk that a message may take for each session that waits for it.
const maxCopyBytes = 60

// A readership is absent sessions on one topic, and the messages that they are to get.
type readership struct {
	sessions int
	payloads []string
}

// newReadership is small, unless HEIRMQ_TEST_READERSHIP gives the sessions, messages and bytes.
func newReadership(t *testing.T) (r readership, large bool) {
	t.Helper()
	// The store frees no space for less than 512 KiB.
	sessions, messages, size := 150, 160, 3500
	text, large := os.LookupEnv("HEIRMQ_TEST_READERSHIP")
	if large {
		_, err := fmt.Sscanf(text, "%d,%d,%d", &sessions, &messages, &size)
		mqtttest.Check(t, err)
	}
	for range messages {
		payload := make([]byte, size)
		_, _ = rand.Read(payload) // so that it does not compress
		r.payloads = append(r.payloads, string(payload))
	}
	r.sessions = sessions
	return r, large
}

func (r readership) subscribe(broker *mqtttest.Endpoints) {
	for i := range r.sessions {
		broker.Connect(v5, strconv.Itoa(i), mqtttest.Persistent).Subscribe(1, "news").Disconnect()
	}
}

func (r readership) publish(broker *mqtttest.Endpoints, atOnce int) {
	publisher := broker.Connect(v5, "publisher")
	for rest := r.payloads; len(rest) > 0; {
		var burst []packets.Packet
		for ; len(rest) > 0 && len(burst) < atOnce; rest = rest[1:] {
			burst = append(burst, &packets.Publish{Topic: "news", Payload: []byte(rest[0]), QoS: 1, PacketID: publisher.NextID()})
		}
		publisher.Send(burst...)
		for range burst {
			mqtttest.Expect[*packets.Puback](publisher)
		}
	}
	publisher.Disconnect()
}

func (r readership) drain(broker *mqtttest.Endpoints) {
	for i := range r.sessions {
		c := broker.Connect(v5, strconv.Itoa(i), mqtttest.Persistent)
		for _, payload := range r.payloads {
			c.Take("news", payload)
		}
		c.Disconnect()
	}
}

func (r readership) expectStoredOnce(t *testing.T, what string, bytes int64) {
	t.Helper()
	each := float64(bytes) / float64(r.sessions*len(r.payloads))
	if t.Logf("%s: %d bytes, %.1f for each copy", what, bytes, each); each >= maxCopyBytes {
		t.Errorf("%s: a copy takes %.1f bytes", what, each)
	}
}

// watchPeak samples the size of a folder, logs and all, until its result is called.
func watchPeak(t *testing.T, folder string) (stop func() int64) {
	var peak int64
	var stopped atomic.Bool
	var watching sync.WaitGroup
	watching.Go(func() {
		for ; !stopped.Load(); time.Sleep(10 * time.Millisecond) {
			peak = max(peak, allFolderBytes(folder))
		}
	})
	stop = func() int64 {
		stopped.Store(true)
		watching.Wait()
		return peak
	}
	t.Cleanup(func() { stop() })
	return stop
}

func TestStorageKeepsAMessageForManySessionsOnce(t *testing.T) {
	t.Parallel()
	mqtttest.OneProcess(t, "it measures one data folder")
	r, large := newReadership(t)
	for name, atOnce := range map[string]int{"burst": 1000, "one-at-a-time": 1} {
		t.Run(name, func(t *testing.T) {
			if !large {
				t.Parallel()
			}
			server := mqtttest.Serve(t)
			r.subscribe(&server.Endpoints)
			peak := watchPeak(t, server.Data)
			r.publish(&server.Endpoints, atOnce)
			// A start writes the logs into tables. Only a large store outweighs the logs' own room.
			if server.Restart(); large {
				r.expectStoredOnce(t, "the folder at its peak", peak())
			}
			full := folderBytes(server.Data)
			r.expectStoredOnce(t, "the tables", full)
			r.drain(&server.Endpoints)
			mqtttest.Eventually(t, "the space to come back", func() bool { return folderBytes(server.Data) < full/2 })
		})
	}
}

func TestClusterKeepsAMessageForManySessionsOnceAfterADrain(t *testing.T) {
	cluster, _ := serveNodes(t, 2, localMode)
	r, _ := newReadership(t)
	r.sessions, r.payloads = 40, r.payloads[:50]
	drained, other := cluster.Nodes[0], cluster.Nodes[1]
	r.subscribe(&drained.Endpoints)
	r.publish(&drained.Endpoints, 1000)
	succeed(t, drained, "cluster", "drain", "a")
	cluster.Stop(drained)
	cluster.Stop(other)
	cluster.Restart(other)
	if stored, copied := folderBytes(other.Data), int64(r.sessions*len(r.payloads)*len(r.payloads[0])); stored > copied/10 {
		t.Errorf("%d bytes are stored, where a copy for each session would take %d", stored, copied)
	}
	r.drain(&other.Endpoints)
}
