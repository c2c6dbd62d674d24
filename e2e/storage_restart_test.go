package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

func TestStorageSurvivesKills(t *testing.T) {
	t.Parallel()
	for seed, durability := range []string{"sync", "async"} {
		t.Run(durability, func(t *testing.T) {
			t.Parallel()
			const kills = 8
			ctx, cancel := context.WithTimeout(t.Context(), 3*mqtttest.Patience)
			defer cancel()
			server := mqtttest.Serve(t, "--durability", durability)
			load, random := workload.New(uint64(seed)), rand.New(rand.NewPCG(uint64(seed), 0))
			load.Subscribe(ctx, net.JoinHostPort(server.HostPort()))
			for range kills {
				address, enough := net.JoinHostPort(server.HostPort()), load.Acknowledged()+1+random.IntN(300)
				load.CheckRetained(ctx, address)
				stop := load.Start(ctx, address)
				mqtttest.Eventually(t, "traffic", func() bool { return load.Acknowledged() >= enough || load.Err() != nil })
				server.Kill()
				stop()
				server.Restart()
			}
			load.Finish(ctx, net.JoinHostPort(server.HostPort()))
			mqtttest.Check(t, load.Err())
			t.Logf("%d messages were acknowledged", load.Acknowledged())
		})
	}
}

func TestStorageKeepsOfflineSessionAcrossRestart(t *testing.T) {
	t.Parallel()
	mqtttest.EachVersion(t, func(t *testing.T, version mqtttest.Version) {
		broker := mqtttest.Start(t)
		away := broker.Connect(version, "away", mqtttest.Persistent).Subscribe(2, "jobs/#", "withdrawn")
		away.Unsubscribe("withdrawn")
		away.Disconnect()
		broker.Connect(version, "publisher").Publish("jobs/a", "before", 1)
		broker.Restart()
		publisher := broker.Connect(version, "publisher")
		publisher.Publish("withdrawn", "unwanted", 1)
		publisher.Publish("jobs/a", "after", 2)

		away = broker.Connect(version, "away", mqtttest.Persistent)
		if version != mqtttest.V31 && !away.Connack.SessionPresent {
			t.Error("the session is not present")
		}
		away.Take("jobs/a", "before")
		away.Take("jobs/a", "after")
	})
}

func TestStorageForgetsDiscardedSessionsAndClearedTopics(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t)
	server.Connect(mqtttest.V5, "device", mqtttest.Persistent).Subscribe(1, "a").Disconnect()
	publisher := server.Connect(mqtttest.V5, "publisher")
	publisher.Retain("a", "cleared", 1)
	publisher.Retain("a", "", 1)
	publisher.Retain("b", "kept", 1)
	server.Connect(mqtttest.V5, "device")
	server.Restart()

	device := server.Connect(mqtttest.V5, "device", mqtttest.Persistent)
	if device.Connack.SessionPresent {
		t.Error("a session that a clean start had discarded is back")
	}
	device.Subscribe(1, "+").Take("b", "kept")
}

func TestStoragePublishesWillsAfterKill(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t)
	server.Connect(mqtttest.V5, "polite", mqtttest.Will("wills/polite", "gone", 1)).Disconnect()
	server.Connect(mqtttest.V311, "clean", mqtttest.Will("wills/clean", "gone", 1))
	server.Connect(mqtttest.V5, "delayed", mqtttest.Persistent, mqtttest.Will("wills/delayed", "gone", 1), mqtttest.WillDelay(1))
	server.Connect(mqtttest.V5, "watcher", mqtttest.Persistent).Subscribe(1, "wills/#").Disconnect()
	server.Restart()

	watcher := server.Connect(mqtttest.V5, "watcher", mqtttest.Persistent)
	watcher.Take("wills/clean", "gone")
	watcher.Take("wills/delayed", "gone")
	watcher.Subscribe(1, "end") // its answer waits until the acknowledgements are stored
	server.Restart()
	server.Connect(mqtttest.V5, "publisher").Publish("end", "no will comes twice", 1)
	server.Connect(mqtttest.V5, "watcher", mqtttest.Persistent).Take("end", "no will comes twice")
}

func TestStorageKeepsExpiryTimes(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	broker.Connect(mqtttest.V5, "brief", mqtttest.Expiry(1)).Subscribe(1, "a").Disconnect()
	broker.Connect(mqtttest.V5, "lasting", mqtttest.Persistent).Subscribe(1, "a").Disconnect()
	publisher := broker.Connect(mqtttest.V5, "publisher")
	// The one that expires is behind one that does not.
	publisher.Publish("a", "lasting", 1)
	publisher.PublishPacket(&packets.Publish{
		Topic: "a", Payload: []byte("brief"), QoS: 1, Retain: true, Properties: &packets.Properties{MessageExpiry: new(uint32(1))},
	})
	broker.Restart()

	awaitStored(t, &broker.Endpoints, "/api/v1/clients/brief", `"status":404`)
	awaitStored(t, &broker.Endpoints, "/api/v1/clients/lasting", `"queued":1,`, `"expired":1`)
	awaitStored(t, &broker.Endpoints, "/api/v1/status", `"retained":0,`)
	broker.Connect(mqtttest.V5, "lasting", mqtttest.Persistent).Take("a", "lasting")
}

// awaitStored waits until an answer of the API holds every one of parts.
func awaitStored(t *testing.T, broker *mqtttest.Endpoints, path string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		mqtttest.Eventually(t, fmt.Sprintf("%s to hold %s", path, part), func() bool {
			_, answer := broker.Request("GET", path, "")
			return strings.Contains(answer, part)
		})
	}
}

// numbered is a payload of a known size that tells its place in a stream.
func numbered(number, size int) string { return fmt.Sprintf("%0*d", size, number) }

// fill publishes messages 0 to count-1 at QoS 1, many at a time.
func fill(publisher *mqtttest.Client, topic string, count, size int) {
	const atOnce = 200
	for first := 0; first < count; first += atOnce {
		var burst []packets.Packet
		for i := first; i < min(first+atOnce, count); i++ {
			burst = append(burst, &packets.Publish{Topic: topic, Payload: []byte(numbered(i, size)), QoS: 1, PacketID: publisher.NextID()})
		}
		publisher.Send(burst...)
		for range burst {
			mqtttest.Expect[*packets.Puback](publisher)
		}
	}
}

func TestStorageOverflowOfStoredQueue(t *testing.T) {
	t.Parallel()
	const (
		count, size = 3000, 1000
		// A message counts as its topic, its payload and 64 bytes.
		fits  = 1000
		limit = fits * (1 + size + 64)
	)
	start := func(t *testing.T, tweak mqtttest.Tweak) *mqtttest.Broker {
		t.Parallel()
		broker := mqtttest.Start(t, tweak, func(cfg *heirmq.Config) { cfg.Limits.MaxQueueSize = limit })
		broker.Connect(mqtttest.V5, "away", mqtttest.Persistent).Subscribe(1, "a").Disconnect()
		return broker
	}
	drain := func(broker *mqtttest.Broker, first int) {
		away := broker.Connect(mqtttest.V5, "away", mqtttest.Persistent)
		for i := first; i < first+fits; i++ {
			away.Take("a", numbered(i, size))
		}
		away.ExpectNothing()
	}

	t.Run("drop-oldest", func(t *testing.T) {
		broker := start(t, func(*heirmq.Config) {})
		fill(broker.Connect(mqtttest.V5, "publisher"), "a", count, size)
		awaitStored(t, &broker.Endpoints, "/api/v1/clients/away", `"queue_full":2000`)
		broker.Restart()
		awaitStored(t, &broker.Endpoints, "/api/v1/clients/away", `"queue_full":2000`, `"queued":1000,`)
		drain(broker, count-fits)
	})
	t.Run("reject", func(t *testing.T) {
		broker := start(t, func(cfg *heirmq.Config) { cfg.Limits.Overflow = heirmq.OverflowReject })
		fill(broker.Connect(mqtttest.V5, "publisher"), "a", fits, size)
		broker.Restart()
		publisher := broker.Connect(mqtttest.V5, "publisher")
		if reason := publisher.TryPublish(&packets.Publish{Topic: "a", QoS: 1}); reason != 0x97 {
			t.Errorf("a message for a full queue was answered with 0x%02X", reason)
		}
		drain(broker, 0)
		publisher.Publish("a", "there is room again", 1)
	})
}
