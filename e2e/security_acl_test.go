package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestACLReloadReachesConnectedClientsAndQueues(t *testing.T) {
	t.Parallel()
	const others = "user writer\ntopic #\n"
	broker := mqtttest.Start(t, underACL(t, others+"user zoë\ntopic old\n"))
	writer := broker.Connect(mqtttest.V5, "writer", mqtttest.Login("writer", ""))
	online := broker.Connect(mqtttest.V5, "online", mqtttest.Login("zoë", "")).Subscribe(1, "#")
	dying := broker.Connect(mqtttest.V5, "dying", mqtttest.Login("zoë", ""), mqtttest.Will("old", "will", 1))
	broker.Connect(mqtttest.V5, "away", mqtttest.Login("zoë", ""), mqtttest.Persistent).Subscribe(1, "#").Disconnect()
	writer.Publish("new", "too early", 1)
	writer.Retain("old", "before", 1)
	online.Take("old", "before")

	broker.Reload(underACL(t, savedOnWindows(others+"user zoë\ntopic new\n")))
	writer.Publish("old", "after", 1)
	writer.Publish("new", "after", 1)
	online.Take("new", "after")
	online.Subscribe(1, "old").ExpectNothing()
	away := broker.Connect(mqtttest.V5, "away", mqtttest.Login("zoë", ""), mqtttest.Persistent)
	away.Take("new", "after")

	writer.Subscribe(1, "old").Take("old", "before")
	if reason := online.TryPublish(&packets.Publish{Topic: "old", QoS: 1}); reason != 0x87 {
		t.Errorf("a forbidden publish got 0x%02X", reason)
	}
	newAPIUser(t, &broker.Endpoints).do("DELETE clients/dying/connection", "")
	dying.Drain()
	writer.ExpectNothing()
}

func TestABadReloadChangesNothing(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, withPasswordFile(t, "ann"), underACL(t, "user ann\ntopic a\n"))
	ann := broker.Connect(mqtttest.V5, "ann", ownLogin("ann")).Subscribe(1, "a")

	withPasswordFile(t, "bob")(&broker.Config)
	broker.Config.Admission.ConnectionsPerUser = 1
	mqtttest.Check(t, os.WriteFile(broker.Config.ACLFile, []byte("user bob\r\n\r\ntopik a\r\n"), 0o600))
	expectBadReload(t, broker, broker.Config.ACLFile+":3: ")
	expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, "bob", ownLogin("bob"))
	broker.Connect(mqtttest.V5, "ann-2", ownLogin("ann")).Publish("a", "still", 1)
	ann.Take("a", "still")

	broker.Reload(underACL(t, ""))
	broker.Connect(mqtttest.V5, "bob", ownLogin("bob"))
	expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, "ann-3", ownLogin("ann"))
}

func TestUnreadableFiltersCanBeRefused(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, underACL(t, "topic read a/b\n"))
	broker.Connect(mqtttest.V5, "before").Subscribe(1, "b")
	broker.Reload(func(cfg *heirmq.Config) { cfg.RefuseUnreadableFilters = true })
	for version, refusal := range map[mqtttest.Version]byte{mqtttest.V311: 0x80, mqtttest.V5: 0x87} {
		got := broker.Connect(version, "after").TrySubscribe(1, "#", "b", "$share/g/a/+", "$share/g/b", "$heir/standby")
		if want := []byte{1, refusal, 1, refusal, refusal}; !slices.Equal(got, want) {
			t.Errorf("MQTT %s: got % X; want % X", version, got, want)
		}
	}
}
