package e2e

import (
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestAWillIsPublishedUnlessTheClientSaysGoodbye(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		watcher := broker.Connect(version, "watcher").Subscribe(2, "will")
		broker.Connect(version, "polite", mqtttest.Will("will", "polite", 1)).Disconnect()
		ends := map[string]func(*mqtttest.Client){
			"lost":                 (*mqtttest.Client).Close,
			"protocol error":       func(c *mqtttest.Client) { c.Send(version.Hello("again")) },
			"malformed DISCONNECT": func(c *mqtttest.Client) { c.SendBytes([]byte{0xE0, 2, 0, 9}) },
		}
		if version == v5 {
			ends["with will"] = func(c *mqtttest.Client) {
				c.Send(&packets.Disconnect{ReasonCode: packets.DisconnectDisconnectWithWillMessage})
			}
			ends["with an error"] = func(c *mqtttest.Client) { c.Send(&packets.Disconnect{ReasonCode: packets.DisconnectUnspecifiedError}) }
		}
		for name, end := range ends {
			for qos := range byte(3) {
				end(broker.Connect(version, name, mqtttest.Persistent, mqtttest.Will("will", name, qos)))
				expectSame(t, "QoS", watcher.Take("will", name).QoS, qos)
			}
			// A will is its connection's, not its session's.
			dropConnection(t, broker, broker.Connect(version, name, mqtttest.Persistent))
		}
		watcher.Subscribe(2, "will").ExpectNothing()
	})
}

func TestAWillKeepsItsRetainFlagAndProperties(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		given := packets.Properties{
			PayloadFormat: new(byte(1)), ContentType: "text/plain", ResponseTopic: "r", CorrelationData: []byte("c"),
			MessageExpiry: new(uint32(600)), User: []packets.User{{Key: "k", Value: "1"}, {Key: "k", Value: "2"}},
		}
		watcher := broker.Connect(v5, "watcher").Subscribe(1, "status")
		broker.Connect(version, "device", mqtttest.Will("status", "offline", 1), func(c *packets.Connect) {
			c.WillRetain, c.WillProperties = true, &given
		}).Close()
		if got := watcher.Take("status", "offline").Properties; version == v5 {
			expectSame(t, "the properties", got, &given)
		}
		expectSame(t, "RETAIN", watcher.Subscribe(1, "status").Take("status", "offline").Retain, true)
	})
}

func TestTheWillOfATakeoverComesOnceAndBeforeTheNewConnectionsMessages(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		watcher := broker.Connect(version, "watcher").Subscribe(1, "status")
		will := func(c *packets.Connect) {
			mqtttest.Will("status", "offline", 1)(c)
			c.WillRetain = true
		}
		old := broker.Connect(version, "device", will)
		for _, session := range []mqtttest.Option{mqtttest.CleanStart, mqtttest.Persistent, mqtttest.Persistent, mqtttest.CleanStart} {
			c := broker.Dial(version)
			c.Send(version.Hello("device", will, session), &packets.Publish{Topic: "status", Payload: []byte("online"), Retain: true})
			old.ExpectDisconnect(packets.DisconnectSessionTakenOver)
			watcher.Take("status", "offline")
			watcher.Take("status", "online")
			mqtttest.Expect[*packets.Connack](c)
			old = c
		}
		watcher.Subscribe(1, "status").Take("status", "online")
		watcher.ExpectNothing()
	})
}

func TestWillDelay(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	watcher := broker.Connect(v5, "watcher").Subscribe(1, "will")
	connect := func(id string, delay, expiry uint32) *mqtttest.Client {
		return broker.Connect(v5, id, mqtttest.Will("will", id, 1), mqtttest.WillDelay(delay), mqtttest.Expiry(expiry),
			func(c *packets.Connect) { c.WillProperties.MessageExpiry = new(uint32(600)) })
	}

	// The end of the session ends the delay.
	connect("no session", 600, 0).Close()
	watcher.Take("will", "no session")
	dropConnection(t, broker, connect("clean start", 600, 600))
	connect("clean takeover", 600, 600)
	watcher.ExpectNothing()
	for _, id := range []string{"clean start", "clean takeover"} {
		broker.Connect(v5, id)
		watcher.Take("will", id)
	}

	// These two would be due before those below, had they not been cancelled.
	connect("taken over", 1, 600)
	broker.Connect(v5, "taken over", mqtttest.Persistent)
	connect("back in time", 1, 600).Close()
	broker.Connect(v5, "back in time", mqtttest.Persistent)

	lost := time.Now()
	dropConnection(t, broker, connect("delayed", 1, 600))
	expectSame(t, "the expiry, which starts at publication", valueOf(watcher.Take("will", "delayed").Properties.MessageExpiry), "600")
	if time.Since(lost) < time.Second {
		t.Error("the will came early")
	}
	dropConnection(t, broker, connect("session expires", 600, 1))
	watcher.Take("will", "session expires")
	broker.Connect(v5, "delayed")
	watcher.ExpectNothing()
}
