package e2e

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// siteTopics are those that every client tries to write and to read, in sorted order.
var siteTopics = strings.Fields("apps/log plant/level plant/secret plc/oven plc/press public/news")

// siteEnd follows a round of messages. Every ACL file lets every client read it.
const siteEnd = "end"

// siteLogins are the ways in which clients introduce themselves.
var siteLogins = map[string]mqtttest.Option{
	"anonymous": func(*packets.Connect) {},
	"ann":       ownLogin("ann"),
	"guest":     ownLogin("guest"),
	"wrong":     mqtttest.Login("ann", "guess"),
	"unknown":   ownLogin("nobody"),
	"name-only": func(c *packets.Connect) { c.UsernameFlag, c.Username = true, "ann" },
}

// A site has the files that a mosquitto.conf names, and tries every kind of client on
// every listener. Its user hub may do anything through the listener hub.
type site struct {
	comparison
	version mqtttest.Version
	// urls and certificates go by the names that outcomes use.
	urls         map[string]string
	certificates map[string]*tls.Config
	hub          string
	// words are what the files spell with a $.
	words []string

	// source is the mosquitto.conf, and settings its import.
	source, settings string
	running          *mqtttest.Process
	// forgets is set if this Mosquitto may queue nothing for absent clients.
	forgets bool
}

// newSite takes listeners as NAME:SCHEME, and the files spell the port of each as $NAME.
// The first is the hub's.
func newSite(t *testing.T, version mqtttest.Version, listeners ...string) *site {
	t.Helper()
	s := &site{comparison: newComparison(t), version: version, urls: map[string]string{}}
	s.hub, _, _ = strings.Cut(listeners[0], ":")
	host, _, _ := net.SplitHostPort(s.address)
	for _, listener := range listeners {
		name, scheme, _ := strings.Cut(listener, ":")
		free, err := net.Listen("tcp", host+":0")
		mqtttest.Check(t, err)
		defer func() { _ = free.Close() }() // only at the end, so that no port comes twice
		_, port, _ := net.SplitHostPort(free.Addr().String())
		s.urls[name], s.words = scheme+"://"+free.Addr().String(), append(s.words, "$"+name, port)
	}

	// The foreign certificate has the good one's name, from the authority that signs the broker's.
	office, plant := mqtttest.NewAuthority(t), mqtttest.NewAuthority(t)
	stolen := plant.Issue("oven")
	s.certificates = map[string]*tls.Config{
		"none": office.ClientTLS(), "good": office.ClientTLS(plant.Issue("press")),
		"foreign": office.ClientTLS(office.Issue("press")), "revoked": office.ClientTLS(stolen),
	}
	for _, settings := range s.certificates {
		settings.ServerName = "localhost"
	}
	for _, name := range []string{"broker", "portal"} {
		own := office.Issue(name)
		s.copyFile(name+".pem", own.CertFile)
		s.copyFile(name+".key", own.KeyFile)
	}
	s.copyFile("office-ca.pem", office.CertFile)
	s.copyFile("plant-ca.pem", plant.CertFile)
	s.save("plant.crl", plant.Revoke(time.Now().Add(time.Hour), stolen))
	return s
}

func (s *site) copyFile(name, from string) {
	s.Helper()
	text, err := os.ReadFile(from)
	mqtttest.Check(s, err)
	s.save(name, string(text))
}

func (s *site) savePasswords(name string, users ...string) {
	s.Helper()
	path := s.save(name, "")
	for _, user := range users {
		mqtttest.Check(s, auth.SetPassword(path, user, []byte(user+"-password")))
	}
}

func (s *site) saveACL(name, rules string) {
	s.save(name, rules+"\npattern read "+siteEnd+"\nuser hub\ntopic #\n")
}

// A visitor is one kind of client on one listener. Its name is its client id.
type visitor struct {
	name, url string
	login     mqtttest.Option
	tls       *tls.Config
	client    *mqtttest.Client
}

func (s *site) visitors() (all []*visitor) {
	for listener, url := range s.urls {
		for login, option := range siteLogins {
			for certificate, settings := range s.certificates {
				if strings.HasPrefix(url, "mqtts:") || strings.HasPrefix(url, "wss:") || certificate == "none" {
					all = append(all, &visitor{name: listener + " " + login + " " + certificate, url: url, login: option, tls: settings})
				}
			}
		}
	}
	return all
}

// enter returns those who get in, each with a persistent session. The others are kept out
// by a closed port, in the handshake, just after that, or by a CONNACK. They all come at
// once, since Mosquitto takes a tenth of a second for each step of a WebSocket client.
func (s *site) enter(visitors ...*visitor) (inside []*visitor) {
	s.Helper()
	conns := make([]net.Conn, len(visitors))
	var dialling sync.WaitGroup
	for i, v := range visitors {
		dialling.Go(func() {
			if conn, err := mqtttest.TryDial(v.url, v.tls); err == nil {
				conns[i] = conn
				_, _ = conn.Write(s.version.Encode(s.version.Hello(v.name, v.login, mqtttest.Persistent)))
			}
		})
	}
	dialling.Wait()
	for i, v := range visitors {
		if conns[i] == nil {
			continue
		}
		v.client = mqtttest.NewClient(s, conns[i], s.version)
		v.client.ID = v.name
		if connack, answered := v.client.Next().(*packets.Connack); answered && connack.ReasonCode == 0 {
			inside = append(inside, v)
		} else {
			v.client.Close()
		}
	}
	return inside
}

// An outcome is what a visitor that got in could do, as lists of topics.
type outcome struct{ writes, retained, reads, queued string }

// outcomes has no entry for a visitor that was kept out.
type outcomes map[string]outcome

func (s *site) connectHub(id string) *mqtttest.Client {
	s.Helper()
	return mqtttest.NewClient(s, mqtttest.Dial(s, s.urls[s.hub], s.certificates["none"]), v5).Connect(id, ownLogin("hub"))
}

// untilTheEnd returns the topics of a round's messages, by their payloads.
func untilTheEnd(c *mqtttest.Client) map[string]string {
	topics := map[string][]string{}
	for {
		m := c.Receive()
		if m.QoS > 0 {
			c.Ack(m)
		}
		if m.Topic == siteEnd {
			break
		}
		topics[m.Text()] = append(topics[m.Text()], m.Topic)
	}
	lists := map[string]string{}
	for payload, list := range topics {
		lists[payload] = strings.Join(slices.Sorted(slices.Values(list)), " ")
	}
	return lists
}

// tryEverybody goes by the messages that arrive, since MQTT 3 has no code for a denial.
func (s *site) tryEverybody() outcomes {
	s.Helper()
	inside := s.enter(s.visitors()...)
	feeder, watcher := s.connectHub("feeder"), s.connectHub("watcher").Subscribe(0, "#")
	for _, v := range inside {
		for _, topic := range siteTopics {
			v.client.Send(&packets.Publish{Topic: topic, Payload: []byte(v.name), Properties: new(packets.Properties)})
		}
		v.client.Send(new(packets.Pingreq))
	}
	for _, v := range inside {
		mqtttest.Expect[*packets.Pingresp](v.client)
	}
	feeder.Publish(siteEnd, "", 1)
	writes := untilTheEnd(watcher)
	watcher.Close()

	for _, topic := range siteTopics {
		feeder.Retain(topic, "retained", 1)
	}
	for _, v := range inside {
		v.client.Subscribe(1, "#")
	}
	for _, topic := range siteTopics {
		feeder.Publish(topic, "live", 1)
	}
	feeder.Publish(siteEnd, "", 1)
	found := outcomes{}
	for _, v := range inside {
		got := untilTheEnd(v.client)
		found[v.name] = outcome{writes: writes[v.name], retained: got["retained"], reads: got["live"]}
		v.client.Send(new(packets.Disconnect))
	}
	for _, v := range inside {
		v.client.Drain()
	}

	for _, topic := range siteTopics {
		feeder.Publish(topic, "queued", 1)
	}
	expectSame(s.T, "the number of those who came back", len(s.enter(inside...)), len(inside))
	feeder.Publish(siteEnd, "", 1)
	for _, v := range inside {
		o := found[v.name]
		o.queued = untilTheEnd(v.client)["queued"]
		found[v.name] = o
	}
	return found
}

// moveSession returns what reaches ann on one listener, of the messages that have come
// since she left another.
func (s *site) moveSession(from, to string) string {
	s.Helper()
	ann := &visitor{name: from + " to " + to, url: s.urls[from], login: ownLogin("ann"), tls: s.certificates["none"]}
	feeder := s.connectHub("feeder")
	for _, topic := range siteTopics {
		feeder.Retain(topic, "", 1)
	}
	expectSame(s.T, "getting in on "+from, len(s.enter(ann)), 1)
	ann.client.Subscribe(1, "#").Disconnect()
	for _, topic := range siteTopics {
		feeder.Publish(topic, "queued", 1)
	}
	ann.url = s.urls[to]
	expectSame(s.T, "getting in on "+to, len(s.enter(ann)), 1)
	feeder.Publish(siteEnd, "", 1)
	return untilTheEnd(ann.client)["queued"]
}

// serveMosquitto returns what the visitors can do on Mosquitto, and leaves it running.
func (s *site) serveMosquitto(options string) outcomes {
	s.Helper()
	s.source, s.running = s.mosquitto(strings.NewReplacer(s.words...).Replace(options))
	found := s.tryEverybody()
	// Later releases of 2.0 forget an absent client's listener, and so deny it everything.
	// HeirMQ is then held to what the client can read while it is there.
	if s.forgets = strings.Contains(options, "per_listener_settings true") && len(s.running.Stderr.Lines("version 2.0.11 ")) == 0; s.forgets {
		for name, o := range found {
			o.queued = cmp.Or(o.queued, o.reads)
			found[name] = o
		}
	}
	return found
}

// serveImport puts HeirMQ in Mosquitto's place, and returns the imported settings.
func (s *site) serveImport() string {
	s.Helper()
	s.running.Kill()
	s.settings = importConfig(s.T, s.source)
	s.running = s.heirmq(s.settings)
	text, err := os.ReadFile(s.settings)
	mqtttest.Check(s, err)
	_, _ = mqtttest.NewLog(s, "heirmq.toml").Write(text)
	return string(text)
}

// expectAsBefore tries everybody again.
func (s *site) expectAsBefore(before outcomes) {
	s.Helper()
	after := s.tryEverybody()
	for _, v := range s.visitors() {
		want, wasIn := before[v.name]
		if got, isIn := after[v.name]; got != want || isIn != wasIn {
			s.Errorf("%s:\nMosquitto: in %t, %+v\nHeirMQ:    in %t, %+v", v.name, wasIn, want, isIn, got)
		}
	}
}

// expect holds the outcomes to a table, so that two brokers which both let nobody in do
// not pass. A key is LISTENER LOGIN CERTIFICATE, where * is any, and a value is
// WRITES | READS. Whoever is not in the table must have been kept out.
func (s *site) expect(found outcomes, table map[string]string) {
	s.Helper()
	want := map[string]string{}
	for pattern, rights := range table {
		for _, v := range s.visitors() {
			if slices.EqualFunc(strings.Fields(pattern), strings.Fields(v.name), func(p, word string) bool { return p == "*" || p == word }) {
				want[v.name] = rights
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		o := found[name]
		if got := strings.TrimSpace(fmt.Sprint(o.writes, " | ", o.reads)); got != want[name] || o.retained != o.reads || o.queued != o.reads {
			s.Errorf("%s: got %+v; want %q", name, o, want[name])
		}
	}
	expectSame(s.T, "the number of those who got in", len(found), len(want))
}
