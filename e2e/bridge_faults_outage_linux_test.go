package e2e

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// TestBridgeFaultsOutage queues more than the site's memory may hold, and then lets it drain.
func TestBridgeFaultsOutage(t *testing.T) {
	t.Parallel()
	const (
		// maxMemory is near the least that can be set, and the manual promises 1.25 times that.
		maxMemory    = 72 * config.MiB
		mostResident = maxMemory * 5 / 4
		batch        = 100
	)
	count := 10 * bridgedMessages(t) / batch * batch
	// A small run has large messages, so that its queue cannot be in memory either.
	payloadBytes := max(int(mostResident)/count, 200)
	// Random bytes, which the store cannot compress.
	payloadOf := func(number int) []byte {
		var seed [32]byte
		binary.BigEndian.PutUint64(seed[:], uint64(number))
		payload := make([]byte, payloadBytes)
		_, _ = rand.NewChaCha8(seed).Read(payload)
		copy(payload, seed[:8])
		return payload
	}
	for _, far := range []centre{mosquittoCentre(), heirmqCentre()} {
		t.Run(far.name, func(t *testing.T) {
			t.Parallel()
			address := far.start(t)
			link := newTCPLink(t, address)
			site := mqtttest.Serve(t, "--max-memory", maxMemory.String(), "--config", writeBridgeSettings(t, link, heirmq.BridgeMQTT5))
			awaitConnected(t, &site.Endpoints)
			link.Plug("")

			began, publisher := time.Now(), site.Connect(v5, "publisher")
			for first := 0; first < count; first += batch {
				all := make([]packets.Packet, batch)
				for i := range all {
					all[i] = &packets.Publish{Topic: "load/0", QoS: 1, PacketID: publisher.NextID(), Payload: payloadOf(first + i)}
				}
				publisher.Send(all...)
				for range all {
					expectSame(t, "a PUBACK's code", mqtttest.Expect[*packets.Puback](publisher).ReasonCode, 0)
				}
			}
			filling, peakWhenFull := time.Since(began), peakResident(t, site.PID())
			awaitBridgeWhere(t, &site.Endpoints, "holds them all", func(b api.Bridge) bool { return b.Queued == count })

			reader := mqtttest.NewClient(t, mqtttest.Dial(t, "mqtt://"+address, nil), v5).Connect("reader", mqtttest.Persistent).Subscribe(1, "load/0")
			began = time.Now()
			link.Plug(address)
			for number := range count {
				m := reader.Receive()
				if !bytes.Equal(m.Payload, payloadOf(number)) {
					t.Fatalf("in place of message %d came one that begins with % X", number, m.Payload[:min(8, len(m.Payload))])
				}
				reader.Ack(m)
			}
			draining := time.Since(began)
			awaitBridgeWhere(t, &site.Endpoints, "holds nothing", func(b api.Bridge) bool { return b.Queued == 0 })
			reader.ExpectNothing()
			expectSame(t, "the topics of the dead letters", parkedTopics(t, &site.Endpoints), "")

			peak := peakResident(t, site.PID())
			t.Logf("%d messages of %d bytes were queued in %v and drained in %v; the peak was %d MiB when full, and %d MiB at the end",
				count, payloadBytes, filling.Round(time.Millisecond), draining.Round(time.Millisecond), peakWhenFull/config.MiB, peak/config.MiB)
			info, _ := debug.ReadBuildInfo()
			raced := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
			if peak > mostResident && !raced {
				t.Errorf("want a peak of at most %v", mostResident)
			}
		})
	}
}
