package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A scriptedHub is an MQTT 5 broker that does only what its test says.
type scriptedHub struct {
	t        *testing.T
	listener net.Listener
}

// startScripted also starts a site whose bridge goes to it, and publishes no state there.
func startScripted(t *testing.T, topics ...heirmq.BridgeTopic) (*scriptedHub, *mqtttest.Broker) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	mqtttest.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	b := bridgeTo("mqtt://"+listener.Addr().String(), topics...)
	b.Notifications = heirmq.BridgeNotifyLocal
	return &scriptedHub{t, listener}, mqtttest.Start(t, bridging(b))
}

// accept takes the bridge's next connection up to its ping, and grants its filters.
func (h *scriptedHub) accept(resumed bool, limits packets.Properties) *mqtttest.Client {
	h.t.Helper()
	conn, err := h.listener.Accept()
	mqtttest.Check(h.t, err)
	bridge := mqtttest.NewClient(h.t, conn, v5)
	mqtttest.Expect[*packets.Connect](bridge)
	bridge.Send(&packets.Connack{SessionPresent: resumed, Properties: &limits})
	for {
		switch p := bridge.Next().(type) {
		case *packets.Subscribe:
			bridge.Send(&packets.Suback{PacketID: p.PacketID, Reasons: []byte{2}, Properties: &packets.Properties{}})
		case *packets.Pingreq:
			bridge.Send(&packets.Pingresp{})
			return bridge
		default:
			h.t.Fatalf("the bridge sent %v before its ping", p)
		}
	}
}

func answerWith(bridge *mqtttest.Client, m *mqtttest.Message, reason byte) {
	bridge.Send(&packets.Puback{PacketID: m.PacketID, ReasonCode: reason, Properties: &packets.Properties{}})
}

func TestBridgeKeepsToTheLimitsThatTheOtherSideAnnounces(t *testing.T) {
	t.Parallel()
	hub, site := startScripted(t, bothWays("#"))
	local := site.Connect(v5, "writer")
	local.Publish("large", strings.Repeat("x", 200), 1)
	for _, name := range []string{"a", "b", "c"} {
		local.Retain(name, "", 2)
	}
	bridge := hub.accept(false, packets.Properties{
		ReceiveMaximum: new(uint16(2)), MaximumPacketSize: new(uint32(100)), MaximumQOS: new(byte(1)), RetainAvailable: new(byte(0)),
	})
	a, b := bridge.ExpectMessage("a", ""), bridge.ExpectMessage("b", "")
	expectSame(t, "the QoS and the retain flag", fmt.Sprint(a.QoS, a.Retain), "1 false")
	bridge.Publish("in", "", 1) // whose answer would be behind a third message
	answerWith(bridge, a, 0)
	answerWith(bridge, b, 0)
	bridge.Take("c", "")
	expectSame(t, "the dead letters", parkedTopics(t, &site.Endpoints), "large")
}

func TestBridgeFillsTheLinkButHoldsBackQoS2(t *testing.T) {
	t.Parallel()
	hub, site := startScripted(t, bothWays("#"))
	local := site.Connect(v5, "writer")
	for i := range 125 {
		local.Publish("a", fmt.Sprint(i), byte(1+i/100-i/120))
	}
	bridge := hub.accept(false, packets.Properties{})
	var last []*mqtttest.Message
	for i := range 120 {
		if m := bridge.ExpectMessage("a", fmt.Sprint(i)); m.QoS == 2 {
			last = append(last, m)
		}
	}
	bridge.Publish("in", "", 1)
	bridge.Ack(last[0])
	bridge.Publish("in", "", 1) // there is room, but QoS 1 would pass the others of its topic
	for _, m := range last[1:] {
		bridge.Send(&packets.Pubrec{PacketID: m.PacketID, Properties: &packets.Properties{}})
		mqtttest.Expect[*packets.Pubrel](bridge)
	}
	bridge.ExpectMessage("a", "120")
}

func TestBridgeGoesOnWithQoS2WhereItStopped(t *testing.T) {
	t.Parallel()
	hub, site := startScripted(t, goingOut("up"), comingIn("down"))
	site.Connect(v5, "reader", mqtttest.Persistent).Subscribe(1, "down").Disconnect()
	send := func(bridge *mqtttest.Client, text string, dup bool) {
		bridge.Send(&packets.Publish{Topic: "down", Payload: []byte(text), QoS: 2, PacketID: 7, Duplicate: dup, Properties: &packets.Properties{}})
		mqtttest.Answer[*packets.Pubrec](bridge)
	}
	bridge := hub.accept(false, packets.Properties{})
	send(bridge, "once", false)
	local := site.Connect(v5, "writer")
	local.Publish("up", "received", 2)
	local.Publish("up", "unanswered", 2)
	received, unanswered := bridge.ExpectMessage("up", "received"), bridge.ExpectMessage("up", "unanswered")
	bridge.Send(&packets.Pubrec{PacketID: received.PacketID, Properties: &packets.Properties{}})
	mqtttest.Expect[*packets.Pubrel](bridge)

	site.Restart()
	bridge = hub.accept(true, packets.Properties{})
	expectSame(t, "the PUBREL's id", mqtttest.Expect[*packets.Pubrel](bridge).PacketID, received.PacketID)
	bridge.Send(&packets.Pubcomp{PacketID: received.PacketID, Properties: &packets.Properties{}})
	again := bridge.ExpectMessage("up", "unanswered")
	expectSame(t, "the repeat's id, flag and properties", fmt.Sprint(again.PacketID, again.Duplicate, again.Properties.User), fmt.Sprint(unanswered.PacketID, true, []packets.User{}))
	bridge.Ack(again)
	send(bridge, "once", true)
	send(bridge, "of another broker", false)
	awaitBridgeWhere(t, &site.Endpoints, "has no queue", func(b api.Bridge) bool { return b.Queued == 0 })
	bridge.Close()
	bridge = hub.accept(false, packets.Properties{})
	send(bridge, "of a new session", true)
	bridge.Close()
	send(hub.accept(true, packets.Properties{}), "of one whose CONNACK was lost", true)
	reader := site.Connect(v5, "reader", mqtttest.Persistent)
	for _, text := range []string{"once", "of another broker", "of a new session", "of one whose CONNACK was lost"} {
		reader.Take("down", text)
	}
}

func TestBridgeParksWhatIsRefusedWhileOthersAreTaken(t *testing.T) {
	t.Parallel()
	acl := func(text string) mqtttest.Tweak {
		return func(cfg *heirmq.Config) { cfg.ACLFile = mqtttest.WriteFile(t, "acl", text) }
	}
	hub := mqtttest.Start(t, acl("topic read #\n"))
	site := mqtttest.Start(t, bridging(bridgeTo(hub.URL(), goingOut("#"))))
	there, local := hub.Connect(v5, "reader").Subscribe(1, "#"), site.Connect(v5, "writer")
	topics := []string{"good/1", "bad/1", "bad/2", "good/2", "good/3"}
	for _, topic := range topics {
		local.Publish(topic, "", 2)
	}
	first := awaitBridgeIn(t, &site.Endpoints, api.BridgeRefused, "not authorized").LastFailure.Time
	for range 8 { // more rounds than max-deliveries
		first = awaitBridgeWhere(t, &site.Endpoints, "is refused again", func(b api.Bridge) bool { return b.LastFailure.Time.After(first) }).LastFailure.Time
	}
	expectSame(t, "the dead letters while all is refused", parkedTopics(t, &site.Endpoints), "")

	site.Stop() // so that the change falls within no round
	hub.Reload(acl("topic read #\ntopic write good/#\n"))
	site.Restart()
	for _, topic := range []string{"good/1", "good/2", "good/3"} {
		there.Take(topic, "")
	}
	awaitParkedTopics(t, &site.Endpoints, "bad/1 bad/2")
	site.Connect(v5, "writer").Publish("bad/last", "", 1)
	awaitParkedTopics(t, &site.Endpoints, "bad/1 bad/2 bad/last")
	awaitConnected(t, &site.Endpoints)
}

func TestBridgeParksNothingWhenABrokerThatClosesOnEachRefusalRecovers(t *testing.T) {
	t.Parallel()
	hub, site := startScripted(t, goingOut("#"))
	local := site.Connect(v5, "writer")
	for _, topic := range []string{"bad", "refused", "overtakes", "last"} {
		local.Publish(topic, "", 1)
	}
	one := packets.Properties{ReceiveMaximum: new(uint16(1))}
	for _, topic := range []string{"bad", "refused"} {
		bridge := hub.accept(true, one)
		answerWith(bridge, bridge.ExpectMessage(topic, ""), 0x87)
		mqtttest.Check(t, bridge.Conn.(*net.TCPConn).CloseWrite())
	}
	bridge := hub.accept(true, one)
	bridge.Take("overtakes", "")
	answerWith(bridge, bridge.ExpectMessage("bad", ""), 0x87)
	bridge.Take("refused", "")
	bridge.Take("last", "")
	expectSame(t, "the dead letters", parkedTopics(t, &site.Endpoints), "bad")
}

func TestBridgeFindsTheMessageThatClosesItsConnection(t *testing.T) {
	t.Parallel()
	hub := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Limits.MaxPacketSize = heirmq.KiB })
	wire := newTCPLink(t, "")
	b := bridgeTo(urlOf(wire), goingOut("#"))
	b.Protocol = heirmq.BridgeMQTT311
	site := mqtttest.Start(t, bridging(b))
	there, local := hub.Connect(v5, "reader").Subscribe(1, "#"), site.Connect(v5, "writer")
	for _, topic := range []string{"1", "large/1", "large/2", "2", "large/3", "3"} {
		local.Publish(topic, strings.Repeat("x", 2000*strings.Count(topic, "/")), 2)
	}
	wire.Plug(hub.Address())
	for _, topic := range []string{"1", "2", "3"} {
		there.Take(topic, "")
	}
	awaitParkedTopics(t, &site.Endpoints, "large/1 large/2 large/3")
}

func TestBridgeWaitsInOrderForRoomOnEitherSide(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"out", "in"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			from := mqtttest.Start(t)
			to := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Limits.MaxRetained = 1 })
			to.Connect(v5, "writer").Retain("taken", "room", 1)
			site, hub := from, to
			if way == "in" {
				site, hub = to, from
			}
			site.Reload(bridging(bridgeTo(hub.URL(), bothWays("a/#"))))
			awaitConnected(t, &site.Endpoints)
			reader, writer := to.Connect(v5, "reader").Subscribe(1, "a/on/#"), from.Connect(v5, "writer")
			back := from.Connect(v5, "reader").Subscribe(1, "a/back")
			writer.Retain("a/on/1", "needs room", 1)
			writer.Publish("a/on/2", "needs none", 1)
			awaitBridgeIn(t, &site.Endpoints, api.BridgeRefused, map[string]string{"out": "quota exceeded", "in": "no room"}[way])
			to.Connect(v5, "writer").Publish("a/back", "meanwhile", 1)
			back.Take("a/back", "meanwhile")

			to.Connect(v5, "writer").Retain("taken", "", 1)
			reader.Take("a/on/1", "needs room")
			reader.Take("a/on/2", "needs none")
			expectSame(t, "the dead letters", parkedTopics(t, &site.Endpoints), "")
		})
	}
}

func TestBridgeCountsWhatItCannotTakeInAndGoesOn(t *testing.T) {
	t.Parallel()
	hub := mqtttest.Start(t, allowingControlCharacters)
	site := mqtttest.Start(t, bridging(bridgeTo(hub.URL(), comingIn("#"))), func(cfg *heirmq.Config) {
		cfg.Limits.MaxPacketSize, cfg.Limits.MaxTopicLevels = heirmq.KiB, 8
	})
	awaitConnected(t, &site.Endpoints)
	here, remote := site.Connect(v5, "reader").Subscribe(1, "#"), hub.Connect(v5, "writer")
	for qos := range byte(3) {
		remote.Publish("large", strings.Repeat("x", 2000), qos)
		remote.Publish("larger", strings.Repeat("x", 200_000), qos)
		remote.Publish(strings.Repeat("deep/", 9), "", qos)
		remote.Publish("control\t", "", qos)
		remote.Publish("sound", "", qos)
		here.Take("sound", "")
	}
	_, metrics := site.Request("GET", "/metrics", "")
	for _, line := range []string{`refused_total{reason="not_bridged"} 9`, `refused_total{reason="control_characters"} 3`} {
		expectSame(t, "whether the metrics have "+line, strings.Contains(metrics, line), true)
	}
	expectSame(t, "the connections", len(site.Log.Lines("a bridge is connected")), 1)
}

func TestBridgeAsksAgainForAFilterThatIsRefused(t *testing.T) {
	t.Parallel()
	hub := mqtttest.Start(t, func(cfg *heirmq.Config) {
		cfg.ACLFile, cfg.RefuseUnreadableFilters = mqtttest.WriteFile(t, "acl", "topic other\n"), true
	})
	site := mqtttest.Start(t, bridging(bridgeTo(hub.URL(), comingIn("cmd"))))
	awaitBridgeIn(t, &site.Endpoints, api.BridgeRefused, `refuses the filter "cmd"`)
	hub.Reload(func(cfg *heirmq.Config) { cfg.ACLFile = mqtttest.WriteFile(t, "acl", "topic #\n") })
	awaitConnected(t, &site.Endpoints)
	here := site.Connect(v5, "reader").Subscribe(1, "cmd")
	hub.Connect(v5, "writer").Publish("cmd", "go", 1)
	here.Take("cmd", "go")
}

func TestBridgeAsksForLessOnlyWhenItIsToldTo(t *testing.T) {
	t.Parallel()
	hub, _ := startScripted(t, goingOut("#"))
	for _, step := range []struct {
		level  byte
		answer string
	}{{5, ""}, {5, "\x20\x02\x00\x01"}, {0x84, "\x20\x02\x00\x01"}, {4, "\x20\x02\x00\x05"}, {5, ""}} {
		conn, err := hub.listener.Accept()
		mqtttest.Check(t, err)
		hello := make([]byte, 1024)
		count, err := conn.Read(hello)
		mqtttest.Check(t, err)
		_, rest, _ := strings.Cut(string(hello[:count]), "MQTT")
		expectSame(t, "the protocol level", rest[0], step.level)
		_, _ = conn.Write([]byte(step.answer))
		mqtttest.Check(t, conn.Close())
	}
}

func TestBridgeLeavesASilentBroker(t *testing.T) {
	t.Parallel()
	hub, site := startScripted(t, goingOut("#"))
	hub.accept(false, packets.Properties{ServerKeepAlive: new(uint16(1))})
	awaitBridgeIn(t, &site.Endpoints, api.BridgeConnecting, "silent")
}
