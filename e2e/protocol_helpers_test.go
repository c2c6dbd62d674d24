package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"runtime"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const (
	v31  = mqtttest.V31
	v311 = mqtttest.V311
	v5   = mqtttest.V5
)

// inEachVersion runs a parallel test, with a broker for each version.
func inEachVersion(t *testing.T, test func(*testing.T, *mqtttest.Broker, mqtttest.Version), tweaks ...mqtttest.Tweak) {
	t.Parallel()
	mqtttest.EachVersion(t, func(t *testing.T, version mqtttest.Version) { test(t, mqtttest.Start(t, tweaks...), version) })
}

// withAndWithoutStore runs a parallel test twice, since backlogs take another
// path when they are paged from a disk.
func withAndWithoutStore(t *testing.T, test func(*testing.T, *mqtttest.Broker), tweaks ...mqtttest.Tweak) {
	t.Parallel()
	for _, durability := range []config.Durability{heirmq.DurabilitySync, heirmq.DurabilityMemory} {
		t.Run(string(durability), func(t *testing.T) {
			t.Parallel()
			test(t, mqtttest.Start(t, append([]mqtttest.Tweak{func(cfg *heirmq.Config) { cfg.Durability = durability }}, tweaks...)...))
		})
	}
}

// expectSame compares values by how they print.
func expectSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if got, want := fmt.Sprint(got), fmt.Sprint(want); got != want {
		t.Fatalf("%s: got %.400s; want %.400s", what, got, want)
	}
}

// valueOf prints an optional property.
func valueOf[T any](property *T) string {
	if property == nil {
		return "absent"
	}
	return fmt.Sprint(*property)
}

func clientState(t *testing.T, broker *mqtttest.Broker, id string) (state api.Client) {
	t.Helper()
	if status, answer := broker.Request("GET", "/api/v1/clients/"+url.PathEscape(id), ""); status != 404 {
		mqtttest.Check(t, json.Unmarshal([]byte(answer), &state))
	}
	return state
}

// dropConnection cuts a client off, and waits until the broker has noticed.
func dropConnection(t *testing.T, broker *mqtttest.Broker, c *mqtttest.Client) {
	t.Helper()
	c.Close()
	mqtttest.Eventually(t, c.ID+" to be offline", func() bool { return !clientState(t, broker, c.ID).Online })
	broker.Settle()
}

func awaitSessionEnd(t *testing.T, broker *mqtttest.Broker, id string) {
	t.Helper()
	mqtttest.Eventually(t, "the session of "+id+" to end", func() bool { return clientState(t, broker, id).ID == "" })
}

// awaitDrops waits until a client's only drops are count for this reason.
func awaitDrops(t *testing.T, broker *mqtttest.Broker, id, reason string, count int) {
	t.Helper()
	mqtttest.Eventually(t, fmt.Sprintf("%d drops of %s as %s", count, id, reason), func() bool {
		return maps.Equal(clientState(t, broker, id).Drops, map[string]uint64{reason: uint64(count)})
	})
}

func expectSessionPresent(t *testing.T, c *mqtttest.Client, want bool) *mqtttest.Client {
	t.Helper()
	// In MQTT 3.1 the flag's byte is reserved.
	expectSame(t, "Session Present", c.Connack.SessionPresent, want && c.Version != v31)
	return c
}

// expectAlive proves that the broker still routes for a client subscribed to "alive".
func expectAlive(bystander *mqtttest.Client) {
	bystander.Publish("alive", "yes", 1)
	bystander.Take("alive", "yes")
}

// takeNumbered expects what fill published, from first up to end.
func takeNumbered(c *mqtttest.Client, topic string, first, end, size int) {
	for i := first; i < end; i++ {
		c.Take(topic, numbered(i, size))
	}
}

func publishWith(topic, payload string, qos byte, properties packets.Properties) *packets.Publish {
	return &packets.Publish{Topic: topic, Payload: []byte(payload), QoS: qos, Properties: &properties}
}

func subscribeWithID(c *mqtttest.Client, filter string, qos byte, id int) {
	c.SubscribeWith(&packets.Properties{SubscriptionIdentifier: &id}, packets.SubOptions{Topic: filter, QoS: qos})
}

// liveHeapBytes means something only in a test that is not parallel.
func liveHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
