package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// startSmall runs a broker with the least max-memory.
func startSmall(t *testing.T, tweaks ...mqtttest.Tweak) *mqtttest.Broker {
	mqtttest.OneProcess(t, "it fills one broker's memory")
	t.Parallel()
	return mqtttest.Start(t, append(tweaks, func(cfg *heirmq.Config) { cfg.Limits.MaxMemory = 64 * heirmq.MiB })...)
}

// untilRefused counts the tries before the first that gets 0x97.
func untilRefused(t *testing.T, most int, try func(i int) (reason byte)) int {
	t.Helper()
	for i := range most {
		if try(i) == packets.PubackQuotaExceeded {
			return i
		}
	}
	t.Fatalf("all %d were accepted", most)
	return 0
}

func TestLastingStateLeavesRoomForClientsThatBehave(t *testing.T) {
	broker := startSmall(t, mqtttest.InMemory)
	greedy := broker.Connect(v5, "greedy", mqtttest.Persistent)
	retain := func(i int) byte {
		return greedy.TryPublish(&packets.Publish{Topic: numbered(i, 60_000), Payload: []byte("x"), QoS: 1, Retain: true})
	}
	retained := untilRefused(t, 1000, retain)
	expectSame(t, "replacing a retained message", retain(0), packets.PubackNoMatchingSubscribers)
	untilRefused(t, 150, func(i int) byte { return greedy.TrySubscribe(0, "f"+numbered(i, 60_000))[0] })
	untilRefused(t, 1000, func(i int) byte {
		c := broker.Dial(v5)
		defer c.Close()
		return c.TryConnect(numbered(i, 14_000), mqtttest.Persistent)
	})
	broker.Log.Await("step=refused")

	greedy.Disconnect()
	greedy = broker.Connect(v5, "greedy", mqtttest.Persistent)
	healthy := broker.Connect(v5, "healthy", mqtttest.Will("will", "gone", 1)).Subscribe(1, "a/+", "b/#")
	greedy.Publish("a/1", "served", 1)
	healthy.Take("a/1", "served")

	broker.Reload(func(cfg *heirmq.Config) { cfg.Limits.MaxMemory = 128 * heirmq.MiB })
	expectSame(t, "retaining after a reload", retain(retained), packets.PubackNoMatchingSubscribers)
}

func TestWithoutAStoreABacklogIsRefusedAndNeverDropped(t *testing.T) {
	const size = 200_000
	broker := startSmall(t, mqtttest.InMemory)
	broker.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "backlog").Disconnect()
	healthy, publisher := broker.Connect(v5, "healthy", mqtttest.Persistent).Subscribe(1, "live"), broker.Connect(v5, "publisher")
	accepted := untilRefused(t, 200, func(i int) byte {
		return publisher.TryPublish(&packets.Publish{Topic: "backlog", Payload: []byte(numbered(i, size)), QoS: 1})
	})
	broker.Log.Await("refusing message", "max-memory")
	publisher.Publish("live", "served", 1)
	healthy.Take("live", "served")

	back := broker.Connect(v5, "away", mqtttest.Persistent)
	for i := range accepted {
		back.Take("backlog", numbered(i, size))
	}
	back.ExpectNothing()
	back.Disconnect()
	mqtttest.Eventually(t, "room again", func() bool {
		return publisher.TryPublish(&packets.Publish{Topic: "backlog", Payload: []byte("more"), QoS: 1}) == 0
	})
}

func TestWhatAClosedClientWasOwedIsPagedOutAndNotLost(t *testing.T) {
	const clients, messages, size = 4, 18, 500_000
	broker := startSmall(t)
	publisher := broker.Connect(v5, "publisher")
	var silent []*mqtttest.Client
	for i := range clients {
		silent = append(silent, broker.Connect(v5, fmt.Sprint("silent-", i), mqtttest.Persistent).Subscribe(1, fmt.Sprint("t/", i)))
	}
	closed := make(map[*mqtttest.Client]bool)
	hear := func(c *mqtttest.Client) {
		switch p := c.Next().(type) {
		case nil:
			t.Fatalf("%s was closed without a reason", c.ID)
		case *packets.Disconnect:
			closed[c] = true
			expectSame(t, "the reason", p.ReasonCode, packets.DisconnectQuotaExceeded)
		}
	}
	for i := range clients * messages {
		publisher.Publish(fmt.Sprint("t/", i%clients), numbered(i, size), 1)
		if c := silent[i%clients]; !closed[c] {
			hear(c)
		}
	}
	line := broker.Log.Await("closing connection", "hold most")
	broker.Log.Await("step=paged_out")
	for i, c := range silent {
		for strings.Contains(line, c.ID) && !closed[c] {
			hear(c)
		}
		c.Close()
		c = broker.Connect(v5, c.ID, mqtttest.Persistent)
		for n := range messages {
			c.Take(fmt.Sprint("t/", i), numbered(n*clients+i, size))
		}
		c.ExpectNothing()
	}
}

func TestAMessageForManyIsCountedOnce(t *testing.T) {
	broker := startSmall(t, mqtttest.InMemory)
	var subscribers []*mqtttest.Client
	for i := range 50 {
		subscribers = append(subscribers, broker.Connect(v311, fmt.Sprint(i)).Subscribe(1, "t"))
	}
	publisher, payload := broker.Connect(v311, "publisher"), strings.Repeat("x", 1<<20)
	publisher.Publish("t", payload, 1)
	// Messages that nobody gets, but which are kept for a moment, cause one census after another.
	for range 20 {
		publisher.Retain("other", payload, 1)
	}
	for _, c := range subscribers {
		c.Take("t", payload)
	}
	expectSame(t, "lines about closing or paging", len(broker.Log.Lines("step=closed"))+len(broker.Log.Lines("hold most")), 0)
}

func TestALargeEventIsWrittenInPiecesAndArrivesWhole(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory)
	stream, publisher := web.Subscribe("filter=t"), broker.Connect(v5, "publisher")
	for _, payload := range []string{strings.Repeat("é€\x01\"<\n😀", 10_000), strings.Repeat("\xFFab\x00", 25_000), "small"} {
		publisher.Publish("t", payload, 1)
		stream.Take("t", payload)
	}
}
