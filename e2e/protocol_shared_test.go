package e2e

import (
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// expectShared expects the members to have what fill published, each message once.
func expectShared(t *testing.T, count int, members ...*mqtttest.Client) {
	t.Helper()
	var got, want []string
	for _, c := range members {
		var own []string
		for _, m := range readyMessages(t, c) {
			own = append(own, m.Text())
			c.Ack(m)
		}
		if len(own) == 0 || !slices.IsSorted(own) {
			t.Errorf("%s got %q", c.ID, own)
		}
		got = append(got, own...)
	}
	for i := range count {
		want = append(want, numbered(i, 2))
	}
	expectSame(t, "the group's messages", slices.Sorted(slices.Values(got)), want)
}

func TestEachGroupGetsEachMessageOnceAndNoRetainedOnes(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		publisher := broker.Connect(version, "publisher")
		publisher.Retain("t", "kept", 1)
		member := func(id, filter string) *mqtttest.Client { return broker.Connect(version, id).Subscribe(1, filter) }
		a, b := member("a", "$share/g/t"), member("b", "$share/g/t")
		otherName, otherFilter := member("c", "$share/h/t"), member("d", "$share/g/+")
		fill(publisher, "t", 20, 2)
		expectShared(t, 20, a, b)
		expectShared(t, 20, otherName)
		expectShared(t, 20, otherFilter)

		b.Unsubscribe("$share/g/t")
		a.Unsubscribe("t")
		fill(publisher, "t", 20, 2)
		expectShared(t, 20, a)
		b.ExpectNothing()
	})
}

func TestAGroupSkipsItsOfflineMembers(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		member := func(id string) *mqtttest.Client {
			return broker.Connect(version, id, mqtttest.Persistent).Subscribe(1, "$share/g/t")
		}
		a, b, publisher := member("a"), member("b"), broker.Connect(version, "publisher")
		member("away").Disconnect()
		fill(publisher, "t", 30, 2)
		expectShared(t, 30, a, b)

		// With nobody online, it all waits for whoever is back first.
		a.Disconnect()
		b.Disconnect()
		fill(publisher, "t", 30, 2)
		first, seen := broker.Connect(version, "away", mqtttest.Persistent), map[string]bool{}
		for range 30 {
			m := first.Receive()
			seen[m.Text()] = true
			first.Ack(m)
		}
		expectSame(t, "distinct messages", len(seen), 30)
		expectAlive(broker.Connect(version, "a", mqtttest.Persistent).Subscribe(1, "alive"))
	})
}

func TestWhatAnEndedMemberLeavesGoesToAnotherUnlessQoS2HasBegun(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	publisher := broker.Connect(v5, "publisher")
	for _, end := range []struct {
		name    string
		version mqtttest.Version
		session mqtttest.Option
		do      func(*mqtttest.Client)
	}{
		{"lost", v311, mqtttest.CleanStart, (*mqtttest.Client).Close},
		{"goodbye", v31, mqtttest.CleanStart, (*mqtttest.Client).Disconnect},
		{"clean start", v5, mqtttest.Persistent, func(c *mqtttest.Client) { broker.Connect(v5, c.ID) }},
		{"expiry", v5, mqtttest.Expiry(1), (*mqtttest.Client).Close},
	} {
		filter := "$share/g/" + end.name
		leaving := broker.Connect(end.version, end.name, end.session).Subscribe(2, filter)
		for i, qos := range []byte{1, 2, 1, 1} {
			publisher.Publish(end.name, numbered(i, 1), qos)
		}
		leaving.Take(end.name, "0")
		leaving.Ping()
		other := broker.Connect(v5, "").Subscribe(2, filter)
		end.do(leaving)
		takeNumbered(other, end.name, 2, 4, 1)
		other.ExpectNothing()
	}
}

func TestAMemberThatCanResumeKeepsWhatItWasSentAndPassesOnTheRest(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	leaving := broker.Connect(v5, "leaving", mqtttest.Persistent, mqtttest.ReceiveMaximum(2)).Subscribe(2, "$share/g/t")
	publisher := broker.Connect(v5, "publisher")
	for i := range 4 {
		publisher.Publish("t", numbered(i, 1), 2)
	}
	other := broker.Connect(v5, "other").Subscribe(2, "$share/g/t")
	// A message that a member refuses is not offered to another [MQTT-4.8.2-6].
	leaving.Send(&packets.Pubrec{PacketID: leaving.ExpectMessage("t", "0").PacketID, ReasonCode: 0x80})
	leaving.ExpectMessage("t", "1")
	leaving.ExpectMessage("t", "2")
	leaving.Close()
	other.Take("t", "3")

	leaving = broker.Connect(v5, "leaving", mqtttest.Persistent)
	takeNumbered(leaving, "t", 1, 3, 1)
	leaving.ExpectNothing()
	other.ExpectNothing()
}
