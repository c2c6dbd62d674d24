package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestConnackAdvertisesTheDefaultLimitsAndEveryFeature(t *testing.T) {
	t.Parallel()
	told := mqtttest.Start(t).Connect(v5, "c", mqtttest.KeepAlive(60)).Connack.Properties
	expectSame(t, "the limits",
		[]string{valueOf(told.MaximumPacketSize), valueOf(told.ReceiveMaximum), valueOf(told.TopicAliasMaximum), valueOf(told.ServerKeepAlive), told.AssignedClientID},
		[]string{"16777216", "1024", "64", "absent", ""})
	for _, feature := range []*byte{told.RetainAvailable, told.WildcardSubAvailable, told.SubIDAvailable, told.SharedSubAvailable} {
		if feature != nil && *feature == 0 {
			t.Errorf("a feature is turned off: %v", told)
		}
	}
	expectSame(t, "Maximum QoS", valueOf(told.MaximumQOS), "absent")
}

func TestClientIDs(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		var all []*mqtttest.Client
		for _, id := range []string{"a", "A", "a ", "é/+#", "\ufeffa", strings.Repeat("x", 65535)} {
			all = append(all, broker.Connect(version, id))
		}
		notValid := map[mqtttest.Version]byte{v31: 2, v311: 2, v5: packets.ConnackInvalidClientID}[version]
		expectConnack(t, broker.Dial(version), notValid, "$web/mine")

		switch version {
		case v31:
			expectConnack(t, broker.Dial(version), notValid, "")
		case v311:
			expectConnack(t, broker.Dial(version), notValid, "", mqtttest.Persistent)
			all = append(all, broker.Connect(version, ""), broker.Connect(version, ""))
		case v5:
			first := broker.Connect(version, "", mqtttest.Persistent)
			all = append(all, broker.Connect(version, ""))
			first.Disconnect()
			expectSessionPresent(t, broker.Connect(version, first.Connack.Properties.AssignedClientID, mqtttest.Persistent), true)
		}
		for _, c := range all {
			c.Ping() // none has taken another's place
		}
	})
}

func TestPlaceholderCredentialsAreAcceptedWithNoPasswordFile(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		logins := []mqtttest.Option{
			mqtttest.Login("DVES_USER", "DVES_PASS"), mqtttest.Login("", ""), mqtttest.Login("user", "\x00\xff"),
			func(c *packets.Connect) { c.UsernameFlag, c.Username = true, "no password" },
		}
		if version == v5 {
			logins = append(logins, func(c *packets.Connect) { c.PasswordFlag, c.Password = true, []byte("no user") })
		}
		for _, login := range logins {
			broker.Connect(version, "device", login).Disconnect()
		}
	})
}

func TestAChangedPlaceholderDoesNotLockADeviceOut(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	broker.Connect(v311, "device", mqtttest.Persistent, mqtttest.Login("DVES_USER", "DVES_PASS")).Disconnect()
	expectSessionPresent(t, broker.Connect(v311, "device", mqtttest.Persistent), true)
}

func TestPacketsMayFollowConnectAtOnce(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		watcher := broker.Connect(version, "watcher").Subscribe(0, "#")
		c := broker.Dial(version)
		c.Send(version.Hello("hasty", mqtttest.Will("will", "", 0)), &packets.Publish{Topic: "first"},
			new(packets.Disconnect), &packets.Publish{Topic: "too late"})
		mqtttest.Expect[*packets.Connack](c)
		c.ExpectClose()
		watcher.Take("first", "")

		c = broker.Dial(version)
		c.Send(version.Hello("$web/refused"), &packets.Publish{Topic: "refused"})
		mqtttest.Expect[*packets.Connack](c)
		c.ExpectClose()
		watcher.ExpectNothing()
	})
}

func TestTheLastOfManyConnectionsWithOneIDStaysUp(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		last := broker.Connect(version, "twin")
		for i := range 200 {
			var options []mqtttest.Option
			if i%20 < 3 {
				options = append(options, mqtttest.Persistent)
			}
			next := broker.Connect(version, "twin", options...)
			last.ExpectDisconnect(packets.DisconnectSessionTakenOver)
			last = next
		}
		expectAlive(last.Subscribe(1, "alive"))
	})
}

func TestOneOfManySimultaneousConnectionsWithOneIDStaysUp(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	var all, standing []*mqtttest.Client
	for range 200 {
		all = append(all, broker.Dial(v5))
	}
	for _, c := range all {
		c.Send(v5.Hello("twin", mqtttest.Persistent))
	}
	for _, c := range all {
		expectSame(t, "CONNACK", mqtttest.Expect[*packets.Connack](c).ReasonCode, 0)
	}
	for _, c := range all {
		_, _ = c.Conn.Write(v5.Encode(new(packets.Pingreq))) // the broker may have closed it
		if goodbye, ended := c.Next().(*packets.Disconnect); ended {
			expectSame(t, "the reason", goodbye.ReasonCode, packets.DisconnectSessionTakenOver)
			c.ExpectClose()
		} else {
			standing = append(standing, c)
		}
	}
	expectSame(t, "connections left", len(standing), 1)
	expectAlive(standing[0].Subscribe(1, "alive"))
}

func TestKeepAlive(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Limits.MaxKeepAlive = 2 * time.Second })
	watcher := broker.Connect(v311, "watcher").Subscribe(0, "wills")
	busy := broker.Connect(v5, "busy", mqtttest.KeepAlive(2))
	started := time.Now()
	var silent []*mqtttest.Client
	for _, version := range []mqtttest.Version{v31, v311, v5} {
		silent = append(silent, broker.Connect(version, "silent "+version.String(), mqtttest.KeepAlive(1), mqtttest.Will("wills", "", 0)))
	}
	for _, asked := range []uint16{0, 600} {
		c := broker.Connect(v5, "", mqtttest.KeepAlive(asked), mqtttest.Will("wills", "", 0))
		expectSame(t, "Server Keep Alive", valueOf(c.Connack.Properties.ServerKeepAlive), "2")
		silent = append(silent, c)
	}

	mqtttest.Eventually(t, "the silent clients to be closed", func() bool {
		busy.Send(&packets.Publish{Topic: "any packet counts"})
		closed := len(broker.Log.Lines("closing connection", "keep-alive"))
		if closed > 0 && time.Since(started) < 1500*time.Millisecond {
			t.Fatal("a client was closed before one and a half times its keep-alive")
		}
		return closed >= len(silent)
	})
	for _, c := range silent {
		c.ExpectDisconnect(packets.DisconnectKeepAliveTimeout)
		watcher.Take("wills", "") // MQTT 3 cannot be told a limit, so the watcher has none
	}
	busy.Ping()
}
