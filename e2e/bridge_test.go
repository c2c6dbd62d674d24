package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const siteState = "$SYS/broker/connection/site/state"

func TestBridgeRenamesTopicsAndKeepsToItsCeilings(t *testing.T) {
	t.Parallel()
	for _, protocol := range []heirmq.BridgeProtocol{heirmq.BridgeMQTT5, heirmq.BridgeMQTT311, heirmq.BridgeMQTT31} {
		t.Run(string(protocol), func(t *testing.T) {
			t.Parallel()
			hub := mqtttest.Start(t)
			b := bridgeTo(hub.URL(),
				heirmq.BridgeTopic{Filter: "data/#", RemotePrefix: "site7/"},
				heirmq.BridgeTopic{Filter: "#", QoS: new(1), LocalPrefix: "low/", RemotePrefix: "site7/low/"},
				heirmq.BridgeTopic{LocalPrefix: "one", RemotePrefix: "site7/other"},
				heirmq.BridgeTopic{Filter: "cmd/#", Direction: heirmq.BridgeIn, LocalPrefix: "from/", RemotePrefix: "site7/"},
				heirmq.BridgeTopic{Filter: "low", Direction: heirmq.BridgeIn, QoS: new(0), LocalPrefix: "from/", RemotePrefix: "to/"})
			b.Protocol = protocol
			site := mqtttest.Start(t, bridging(b))
			awaitConnected(t, &site.Endpoints)
			here, there := site.Connect(v5, "here").Subscribe(2, "from/#"), hub.Connect(v5, "there").Subscribe(2, "site7/#")
			local, remote := site.Connect(v5, "local"), hub.Connect(v5, "remote")
			for qos := range byte(3) {
				local.Publish("data/a", "up", qos)
				expectSame(t, "the QoS at the hub", there.Take("site7/data/a", "up").QoS, qos)
				remote.Publish("site7/cmd/a", "down", qos)
				there.Take("site7/cmd/a", "down")
				expectSame(t, "the QoS at the site", here.Take("from/cmd/a", "down").QoS, qos)
			}
			local.Publish("elsewhere", "stays", 1)
			for from, to := range map[string]string{"low/a": "site7/low/a", "low": "site7/low"} {
				local.Publish(from, "lowered", 2)
				expectSame(t, "the QoS under a ceiling", there.Take(to, "lowered").QoS, 1)
			}
			local.Publish("one", "renamed", 1)
			there.Take("site7/other", "renamed")
			remote.Publish("to/low", "lowered", 2)
			expectSame(t, "the incoming QoS under a ceiling", here.Take("from/low", "lowered").QoS, 0)
			awaitBridgeWhere(t, &site.Endpoints, "has counted", func(b api.Bridge) bool { return b.Sent == 6 && b.Received == 4 && b.Queued == 0 })
		})
	}
}

func TestBridgeKeepsPropertiesAndRetainFlags(t *testing.T) {
	t.Parallel()
	hub, site := mqtttest.Start(t), mqtttest.Start(t)
	hub.Connect(v5, "early").Retain("b/hub", "old", 1)
	site.Connect(v5, "early").Retain("b/site", "old", 1)
	site.Reload(bridging(bridgeTo(hub.URL(), bothWays("a/#"), bothWays("b/#"))))
	awaitConnected(t, &site.Endpoints)
	for name, ends := range map[string][2]*mqtttest.Broker{"site": {site, hub}, "hub": {hub, site}} {
		ends[1].Connect(v5, "old").Subscribe(1, "b/"+name).Take("b/"+name, "old")
		reader, topic := ends[1].Connect(v5, "reader").Subscribe(1, "a/"+name), "a/"+name
		sent := packets.Properties{
			ContentType: "text/plain", ResponseTopic: "reply", CorrelationData: []byte{0, 1}, PayloadFormat: new(byte(1)),
			MessageExpiry: new(uint32(600)), User: []packets.User{{Key: "k", Value: "1"}, {Key: "k", Value: "2"}},
		}
		ends[0].Connect(v5, "writer").PublishPacket(&packets.Publish{Topic: topic, Payload: []byte("new"), QoS: 1, Retain: true, Properties: &sent})
		live, late := reader.Take(topic, "new"), ends[1].Connect(v5, "late").Subscribe(1, topic).Take(topic, "new")
		for _, got := range []*packets.Properties{live.Properties, late.Properties} {
			expectSame(t, "the properties from the "+name,
				fmt.Sprint(got.ContentType, got.ResponseTopic, string(got.CorrelationData), *got.PayloadFormat, got.User, *got.MessageExpiry > 500 && *got.MessageExpiry <= 600),
				fmt.Sprint(sent.ContentType, sent.ResponseTopic, string(sent.CorrelationData), 1, sent.User, true))
		}
	}
}

func TestBridgeSendsWhatWasRetainedBeforeItOnce(t *testing.T) {
	t.Parallel()
	hub, site := mqtttest.Start(t), mqtttest.Start(t)
	wire := newTCPLink(t, hub.Address())
	there, local := hub.Connect(v5, "reader").Subscribe(1, "#"), site.Connect(v5, "writer")
	for i := range 6 {
		local.Retain(fmt.Sprint(i), "old", byte(i%2))
	}
	site.Reload(bridging(bridgeTo(urlOf(wire), goingOut("#"))))
	for i := range 6 {
		there.Take(fmt.Sprint(i), "old")
	}
	awaitBridgeWhere(t, &site.Endpoints, "has its answers", func(b api.Bridge) bool { return b.Sent == 6 })
	wire.Plug("")
	awaitBridgeIn(t, &site.Endpoints, api.BridgeConnecting, "")
	local.Retain("2", "missed", 0)
	wire.Plug(hub.Address())
	there.Take("2", "missed")
	wire.Plug("")
	local.Retain("2", "old", 0)
	hub.Connect(v5, "site").Disconnect() // which ends the bridge's session
	wire.Plug(hub.Address())
	for i := range 6 {
		there.Take(fmt.Sprint(i), "old")
	}
	local.Publish("last", "", 1)
	there.Take("last", "")
}

func TestBridgeHasNoEchoAndARingNoLoop(t *testing.T) {
	t.Parallel()
	link := func(from, to *mqtttest.Broker, topic heirmq.BridgeTopic, change func(*heirmq.Bridge)) {
		b := bridgeTo(to.URL(), topic)
		change(&b)
		from.Reload(bridging(b))
		awaitConnected(t, &from.Endpoints)
	}
	ring := func(topic heirmq.BridgeTopic) func(a, b, c *mqtttest.Broker) []*mqtttest.Broker {
		return func(a, b, c *mqtttest.Broker) []*mqtttest.Broker {
			for _, ends := range [][2]*mqtttest.Broker{{a, b}, {b, c}, {c, a}} {
				link(ends[0], ends[1], topic, func(*heirmq.Bridge) {})
			}
			return []*mqtttest.Broker{a, b, c}
		}
	}
	pair := func(change func(*heirmq.Bridge)) func(a, b, c *mqtttest.Broker) []*mqtttest.Broker {
		return func(a, b, _ *mqtttest.Broker) []*mqtttest.Broker {
			link(a, b, bothWays("#"), change)
			return []*mqtttest.Broker{a, b}
		}
	}
	for name, join := range map[string]func(a, b, c *mqtttest.Broker) []*mqtttest.Broker{
		"5":            pair(func(*heirmq.Bridge) {}),
		"3.1.1":        pair(func(b *heirmq.Bridge) { b.Protocol = heirmq.BridgeMQTT311 }),
		"plain client": pair(func(b *heirmq.Bridge) { b.Protocol, b.PlainClient = heirmq.BridgeMQTT311, true }),
		"ring out":     ring(goingOut("#")),
		"ring in":      ring(comingIn("#")),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all := join(mqtttest.Start(t, mqtttest.InMemory), mqtttest.Start(t), mqtttest.Start(t))
			var readers []*mqtttest.Client
			for _, broker := range all {
				readers = append(readers, broker.Connect(v5, "reader").Subscribe(0, "#"))
			}
			// Whatever comes back of one round is ahead of the next round's messages.
			for round := range 4 {
				for i, broker := range all {
					text := fmt.Sprint(round, " from ", i)
					broker.Connect(v5, "writer").Publish("t", text, byte(round%3))
					for _, reader := range readers {
						reader.Take("t", text)
					}
				}
			}
		})
	}
}

func TestBridgeWaitsOutAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	hub := mqtttest.Start(t)
	wire := newTCPLink(t, hub.Address())
	site := mqtttest.Start(t, bridging(bridgeTo(urlOf(wire), goingOut("up/#"), comingIn("down/#"))))
	awaitConnected(t, &site.Endpoints)
	states := []*mqtttest.Client{site.Connect(v5, "state").Subscribe(1, siteState), hub.Connect(v5, "state").Subscribe(1, siteState)}
	for _, state := range states {
		state.Take(siteState, "1")
	}
	wire.Plug("")
	for _, state := range states {
		state.Take(siteState, "0")
	}
	awaitBridgeIn(t, &site.Endpoints, api.BridgeConnecting, wire.Address())
	site.Connect(v5, "reader", mqtttest.Persistent).Subscribe(2, "down/#").Disconnect()
	there, local, remote := hub.Connect(v5, "reader").Subscribe(2, "up/#"), site.Connect(v5, "writer"), hub.Connect(v5, "writer")
	local.Publish("up/passing", "dropped", 0)
	local.PublishPacket(&packets.Publish{Topic: "up/brief", QoS: 1, Properties: &packets.Properties{MessageExpiry: new(uint32(0))}})
	for i := range 30 {
		local.Publish("up/kept", fmt.Sprint(i), 1)
		remote.Publish("down/kept", fmt.Sprint(i), 2)
	}
	local.Retain("up/state", "retained at QoS 0", 0)
	site.Restart()
	wire.Plug(hub.Address())
	here := site.Connect(v5, "reader", mqtttest.Persistent)
	for i := range 30 {
		there.Take("up/kept", fmt.Sprint(i))
		here.Take("down/kept", fmt.Sprint(i))
	}
	there.Take("up/state", "retained at QoS 0")
	states[1].Take(siteState, "1")
	expectSame(t, "the warnings", len(site.Log.Lines("a bridge is down")) <= 2, true)
}

func TestBridgeIsChangedWhileItRunsAndKeepsItsQueue(t *testing.T) {
	t.Parallel()
	hub := mqtttest.Start(t)
	wire := newTCPLink(t, hub.Address())
	old := heirmq.BridgeTopic{Filter: "old/#", RemotePrefix: "site7/"}
	site := mqtttest.Start(t, bridging(bridgeTo(urlOf(wire), old, comingIn("gone/#"), comingIn("stays/#"))))
	filters := func() string {
		var all []string
		for _, s := range readAPI[api.Client](newAPIUser(t, &hub.Endpoints), "GET clients/site", "").Subscriptions {
			all = append(all, s.Filter)
		}
		return strings.Join(all, " ")
	}
	awaitConnected(t, &site.Endpoints)
	expectSame(t, "the filters at the hub", filters(), "gone/# stays/#")
	wire.Plug("")
	there, local := hub.Connect(v5, "reader").Subscribe(1, "#"), site.Connect(v5, "writer")
	local.Publish("old/a", "queued", 1)

	site.Reload(bridging()) // as a slip in the file would
	expectSame(t, "the queue of a stopped bridge", awaitBridgeIn(t, &site.Endpoints, api.BridgeStopped, "").Queued, 1)
	site.Reload(bridging(bridgeTo(hub.URL(), goingOut("new/#"), comingIn("stays/#"))))
	local.Publish("old/a", "no longer bridged", 1)
	local.Publish("new/a", "bridged", 1)
	there.Take("site7/old/a", "queued")
	there.Take("new/a", "bridged")
	expectSame(t, "the filters at the hub", filters(), "stays/#")

	awaitBridgeWhere(t, &site.Endpoints, "has no queue", func(b api.Bridge) bool { return b.Queued == 0 })
	site.Reload(bridging())
	expectSame(t, "the bridges", len(readAPI[api.Page[api.Bridge]](newAPIUser(t, &site.Endpoints), "GET bridges", "").Items), 0)
	mqtttest.Eventually(t, "the end of the session at the hub", func() bool {
		status, _ := hub.Request("GET", "/api/v1/clients/site", "")
		return status == 404
	})
}

func TestBridgeSpeaksTLSAndWebSocket(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	hub := mqtttest.Start(t, authority.Secure, func(cfg *heirmq.Config) {
		cfg.Listen = []string{"mqtt://127.0.0.1:0", "ws://127.0.0.1:0/mqtt", "mqtts://127.0.0.1:0", "wss://127.0.0.1:0/mqtt"}
		cfg.TLSClientCA = authority.CertFile
	})
	own, stranger := authority.Issue("site"), mqtttest.NewAuthority(t)
	pem := func(path string) string {
		text, err := os.ReadFile(path)
		mqtttest.Check(t, err)
		return string(text)
	}
	files := heirmq.ConnectorTLS{CA: authority.CertFile, Cert: own.CertFile, Key: own.KeyFile}
	changed := func(change func(*heirmq.ConnectorTLS)) heirmq.ConnectorTLS {
		settings := files
		change(&settings)
		return settings
	}
	site := mqtttest.Start(t)
	there, local := mqtttest.NewClient(t, mqtttest.Dial(t, hub.Listeners[0], nil), v5).Connect("reader").Subscribe(1, "#"), site.Connect(v5, "writer")
	large := strings.Repeat("x", 300_000)
	for i, c := range []struct {
		listener int
		tls      heirmq.ConnectorTLS
		failure  string
	}{
		{listener: 1},
		{listener: 2, tls: files},
		{listener: 3, tls: heirmq.ConnectorTLS{CAPEM: pem(files.CA), CertPEM: pem(files.Cert), KeyPEM: pem(files.Key)}},
		{listener: 2, tls: changed(func(s *heirmq.ConnectorTLS) { s.ServerName, s.AnyName = "other", true })},
		{listener: 2, tls: changed(func(s *heirmq.ConnectorTLS) { s.ServerName = "other" }), failure: "not other"},
		{listener: 2, tls: changed(func(s *heirmq.ConnectorTLS) { s.CA, s.AnyName = stranger.CertFile, true }), failure: "unknown authority"},
		{listener: 2, tls: heirmq.ConnectorTLS{CA: files.CA}, failure: "certificate required"},
	} {
		b := bridgeTo(hub.Listeners[c.listener], goingOut("#"))
		b.TLS = c.tls
		if site.Reload(bridging(b)); c.failure != "" {
			awaitBridgeIn(t, &site.Endpoints, api.BridgeConnecting, c.failure)
			continue
		}
		local.Publish(fmt.Sprint(i), large, 2)
		there.Take(fmt.Sprint(i), large)
	}
}

func TestBridgeTriesEachAddressAndThenItsSuccessor(t *testing.T) {
	t.Parallel()
	hub := mqtttest.Start(t)
	first, second := newTCPLink(t, ""), newTCPLink(t, hub.Address())
	spare := bridgeTo(hub.URL(), goingOut("$heir/standby"), goingOut("#"))
	spare.ID, spare.ClientID = "spare", "spare"
	site := mqtttest.Start(t, failingAfter(0), bridging(bridgeTo(urlOf(first)+","+second.Address(), goingOut("#"), goingOut("$heir/successor/$bridge%2Fspare")), spare))
	expectSame(t, "the address in use", awaitConnected(t, &site.Endpoints).Connection.URL, urlOf(second))
	there, local := hub.Connect(v5, "reader").Subscribe(1, "#"), site.Connect(v5, "writer")
	second.Plug("")
	awaitBridgeIn(t, &site.Endpoints, api.BridgeFailed, first.Address())
	local.Publish("a", "by the spare", 1)
	there.Take("a", "by the spare")
	first.Plug(hub.Address())
	expectSame(t, "the address in use", awaitConnected(t, &site.Endpoints).Connection.URL, urlOf(first))
}

func TestBridgeTakesOverASessionAtTheStart(t *testing.T) {
	t.Parallel()
	hub, site := mqtttest.Start(t), mqtttest.Start(t)
	site.Connect(v5, "writer").Retain("a/0", "retained", 1)
	old := site.Connect(v5, "local.host.b", mqtttest.Persistent).Subscribe(1, "a/#", "left/#")
	old.Take("a/0", "retained")
	old.Disconnect()
	site.Connect(v5, "writer").Publish("a/1", "backlog", 1)
	b := bridgeTo(hub.URL(), heirmq.BridgeTopic{Filter: "a/#", RemotePrefix: "site7/"})
	b.TakeOverSession = "local.host.b"
	cfg := site.Config
	cfg.Bridges = []heirmq.Bridge{b}
	expectSame(t, "the reload's failure", fmt.Sprint(site.Embedded.Reload(cfg)), `bridge "b": take-over-session needs a restart`)
	there := hub.Connect(v5, "reader").Subscribe(2, "#")
	site.Restart(bridging(b))
	there.Take("site7/a/1", "backlog")
	there.Take("site7/a/0", "retained")
	local := site.Connect(v5, "writer")
	local.Publish("left/1", "not bridged", 1)
	local.Publish("a/2", "new", 2)
	expectSame(t, "the QoS", there.Take("site7/a/2", "new").QoS, 2)
	expectSame(t, "the code for the bridge's client id", site.Dial(v5).TryConnect("$bridge/b"), 0x85)
}

func TestBridgeTakesOverASessionThatAClusterKnowsAndTellsEveryNodeItsState(t *testing.T) {
	t.Parallel()
	hub := mqtttest.Start(t)
	wire, there := newTCPLink(t, hub.Address()), hub.Connect(v5, "reader").Subscribe(1, "#")
	settings := mqtttest.WriteFile(t, "heirmq.toml", "")
	cluster := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 2, append(withShortLease(), "--backup-mode", "local", "--config", settings, "--watch-files=false")...)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	a.Connect(v5, "local.host.b", mqtttest.Persistent).Subscribe(1, "a/#").Disconnect()
	b.Connect(v5, "writer").Publish("a/1", "backlog", 1)
	cluster.Stop(a)
	mqtttest.Check(t, os.WriteFile(settings, fmt.Appendf(nil,
		"[[bridge]]\nid = 'b'\nclient-id = 'site'\nurl = '%s'\ntake-over-session = 'local.host.b'\ntopics = [{ filter = 'a/#' }]\n", urlOf(wire)), 0o600))
	cluster.Restart(a)
	there.Take("a/1", "backlog")
	b.Connect(v5, "writer").Publish("a/2", "new", 1)
	there.Take("a/2", "new")
	for _, state := range []string{"1", "0"} {
		mqtttest.Eventually(t, "the state "+state+" on the other node", func() bool {
			return b.Connect(v5, "").Subscribe(0, siteState).Receive().Text() == state
		})
		wire.Plug("")
	}
}
