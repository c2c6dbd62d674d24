package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// withOptions takes names and values in turn.
func withOptions(t *testing.T, url string, options ...string) string {
	listener, err := config.ParseListener(url)
	mqtttest.Check(t, err)
	for option := range slices.Chunk(options, 2) {
		listener.Options = append(listener.Options, config.Option{Name: option[0], Value: option[1]})
	}
	return listener.URL()
}

func passwordsOf(t *testing.T, users ...string) string {
	var cfg heirmq.Config
	withPasswordFile(t, users...)(&cfg)
	return cfg.PasswordFile
}

func dialListener(t *testing.T, url string, settings *tls.Config) *mqtttest.Client {
	t.Helper()
	return mqtttest.NewClient(t, mqtttest.Dial(t, url, settings), v5)
}

// A mixedSite has local apps with no login, people with passwords, and PLCs with certificates.
type mixedSite struct {
	*mqtttest.Broker
	t             *testing.T
	public, plant *mqtttest.Authority
	sold          mqtttest.Certificate // revoked on the PLCs' and the shared listener
}

// Its listeners.
const (
	forApps = iota
	forPeople
	forPLCs
	forPages
	forBoth
)

func startMixedSite(t *testing.T, tweaks ...mqtttest.Tweak) *mixedSite {
	s := &mixedSite{t: t, public: mqtttest.NewAuthority(t), plant: mqtttest.NewAuthority(t)}
	s.sold = s.plant.Issue("sold")
	own := s.plant.Issue("broker")
	s.Broker = mqtttest.Start(t, append([]mqtttest.Tweak{s.public.Secure, withPasswordFile(t, "ann", "bob"),
		withRevocations(t, s.plant.Revoke(time.Now().AddDate(0, 0, 1), s.sold)),
		func(cfg *heirmq.Config) {
			cfg.ACLFile = mqtttest.WriteFile(t, "acl", "topic read public/#\nuser ann\ntopic readwrite #\ntopic deny secret\ntopic read $heir/#\npattern readwrite home/%u\n")
		},
		listeningOn(
			"mqtt://127.0.0.1:0?password-file=&acl-file=",
			"mqtts://127.0.0.1:0",
			withOptions(t, "mqtts://127.0.0.1:0", "tls-cert", own.CertFile, "tls-key", own.KeyFile, "tls-client-ca", s.plant.CertFile,
				"certificate-login", "true", "password-file", "", "acl-file", mqtttest.WriteFile(t, "R&D's 100% +1, acl", "pattern readwrite plc/%u\n")),
			"wss://127.0.0.1:0/mqtt?refuse-unreadable-filters=true",
			withOptions(t, "mqtts://127.0.0.1:0", "tls-client-ca", s.plant.CertFile, "tls-client-optional", "true", "certificate-login", "true"),
		)}, tweaks...)...)
	return s
}

func (s *mixedSite) dial(listener int, own ...mqtttest.Certificate) *mqtttest.Client {
	s.t.Helper()
	if listener == forPLCs {
		return dialListener(s.t, s.Listeners[listener], s.plant.ClientTLS(own...))
	}
	return dialListener(s.t, s.Listeners[listener], s.public.ClientTLS(own...))
}

func TestEachListenerLetsInItsOwnKindOfClient(t *testing.T) {
	t.Parallel()
	s := startMixedSite(t, mqtttest.InMemory)
	app := s.dial(forApps).Connect("app").Subscribe(1, "#")
	for _, listener := range []int{forPeople, forPages, forBoth} {
		expectConnack(t, s.dial(listener), loginForbidden, "nobody")
		expectConnack(t, s.dial(listener), loginWrong, "guesser", mqtttest.Login("ann", "guess"))
		bob := s.dial(listener).Connect("bob", ownLogin("bob"))
		expectSame(t, "another's topic", bob.TryPublish(publishWith("home/ann", "", 1, packets.Properties{})), loginForbidden)
		expectSame(t, "an unreadable filter", bob.TrySubscribe(1, "secret")[0] == loginForbidden, listener == forPages)
		bob.Publish("home/bob", "in", 1)
		app.Take("home/bob", "in")
	}
	pump := s.plant.Issue("pump")
	expectConnack(t, s.dial(forPeople, pump), loginForbidden, "pump")
	for listener, topic := range map[int]string{forPLCs: "plc/pump", forBoth: "home/pump"} {
		plc := s.dial(listener, pump).Connect("pump").Subscribe(1, "plc/+", "home/+")
		for _, sent := range []string{"plc/pump", "home/pump"} {
			app.Publish(sent, "go", 1)
			app.Take(sent, "go")
		}
		plc.Take(topic, "go")
		plc.ExpectNothing()
	}
	expectNoTLS(t, s.Listeners[forPLCs], s.plant.ClientTLS())
	expectNoTLS(t, s.Listeners[forPLCs], s.plant.ClientTLS(s.sold))

	// Where a certificate is optional, a bad one is not the same as none.
	for _, bad := range []mqtttest.Certificate{s.sold, s.public.Issue("stranger")} {
		if conn, err := mqtttest.TryDial(s.Listeners[forBoth], s.public.ClientTLS(bad)); err == nil {
			_, _ = conn.Write(v5.Encode(v5.Hello("ann", ownLogin("ann"))))
			mqtttest.NewClient(t, conn, v5).ExpectClose()
		}
	}
	expectSame(t, "the app's listener", clientState(t, s.Broker, "app").Listener, "mqtt://127.0.0.1:0")
	if shown := strings.Join(s.Listeners, " ") + s.Log.String(); strings.Contains(shown, "certificate-login=") {
		t.Errorf("a listener's options are shown in %s", shown)
	}
}

func TestATicketIsOfNoUseOnAnotherListener(t *testing.T) {
	t.Parallel()
	public, plant, office := mqtttest.NewAuthority(t), mqtttest.NewAuthority(t), mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, public.Secure, listeningOn("mqtts://127.0.0.1:0",
		withOptions(t, "mqtts://127.0.0.1:0", "tls-client-ca", office.CertFile), withOptions(t, "mqtts://127.0.0.1:0", "tls-client-ca", plant.CertFile)))
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, easier := range broker.Listeners[:2] {
			settings := public.ClientTLS(office.Issue("clerk"))
			settings.ServerName, settings.MaxVersion, settings.ClientSessionCache = "127.0.0.1", version, tls.NewLRUClientSessionCache(1)
			connectOverTLS(t, easier, settings)
			again := mqtttest.Dial(t, easier, settings)
			mqtttest.NewClient(t, again, v5).Connect("device").Close()
			expectSame(t, "resumption", again.(*tls.Conn).ConnectionState().DidResume, true)
			expectNoTLS(t, broker.Listeners[2], settings)
		}
	}
}

func TestAClaimedNameGainsNothingOfAProvedUsers(t *testing.T) {
	t.Parallel()
	s := startMixedSite(t, func(cfg *heirmq.Config) {
		cfg.Listen[forApps], cfg.Admission.ConnectionsPerUser = "mqtt://127.0.0.1:0?password-file=", 2
	})
	asAnn := mqtttest.Login("ann", "")
	s.dial(forPeople).Connect("desk", ownLogin("ann"), mqtttest.Persistent).Disconnect()
	s.Restart()
	expectConnack(t, s.dial(forApps), loginForbidden, "desk", asAnn, mqtttest.Persistent)
	expectConnack(t, s.dial(forApps), loginForbidden, "desk", asAnn)
	for _, id := range []string{"one", "two", "three"} {
		app := s.dial(forApps).Connect(id, asAnn)
		expectSame(t, "ann's right", app.TryPublish(publishWith("home/ann", "", 1, packets.Properties{})), loginForbidden)
		expectSame(t, "the user", clientState(t, s.Broker, id).User, "")
	}
	s.dial(forPeople).Connect("laptop", ownLogin("ann"))

	s.Reload(func(cfg *heirmq.Config) { cfg.Listen[forApps] += "&trust-user-names=true" })
	trusted := expectSessionPresent(t, s.dial(forApps).Connect("desk", asAnn, mqtttest.Persistent), true)
	trusted.Publish("home/ann", "", 1)
	s.Reload(func(cfg *heirmq.Config) { cfg.Listen[forApps] = "mqtt://127.0.0.1:0?password-file=" })
	trusted.ExpectDisconnect(loginForbidden)
	expectConnack(t, s.dial(forApps), loginForbidden, "desk", asAnn, mqtttest.Persistent)
}

func TestAnAppKeepsItsSessionWhenAnotherListenerGetsLogins(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, listeningOn("mqtt://127.0.0.1:0", "ws://127.0.0.1:0"))
	named := []mqtttest.Option{mqtttest.Login("ann", ""), mqtttest.Persistent}
	app := broker.Connect(v5, "app", named...)
	expectSame(t, "the token", broker.AdminToken(), "")
	broker.Reload(listeningOn("mqtt://127.0.0.1:0", withOptions(t, "ws://127.0.0.1:0", "password-file", passwordsOf(t, "ann"))))
	app.ExpectDisconnect(loginForbidden)
	expectSessionPresent(t, broker.Connect(v5, "app", named...), true)

	answer, err := http.Get(broker.HTTP + "/api/v1/status")
	mqtttest.Check(t, err)
	mqtttest.Check(t, answer.Body.Close())
	expectSame(t, "the API with no token", answer.StatusCode, http.StatusUnauthorized)
}

func TestAReloadJudgesEachLoginUnderItsOwnListener(t *testing.T) {
	t.Parallel()
	s := startMixedSite(t, mqtttest.InMemory)
	pump := s.plant.Issue("pump")
	app, desk, page := s.dial(forApps).Connect("app"), s.dial(forPeople).Connect("desk", ownLogin("ann")), s.dial(forPages).Connect("page", ownLogin("ann"))
	plc, roamer, laptop := s.dial(forPLCs, pump).Connect("plc"), s.dial(forBoth, pump).Connect("roamer"), s.dial(forBoth).Connect("laptop", ownLogin("ann"))

	pages := s.Config.Listen[forPages]
	s.Config.Listen[forPeople] = withOptions(t, s.Config.Listen[forPeople], "password-file", passwordsOf(t, "bob"))
	s.Config.Listen[forPages] += "&acl-file=missing"
	expectBadReload(t, s.Broker, `"wss://127.0.0.1:0/mqtt": `)
	desk.Ping()

	s.Reload(func(cfg *heirmq.Config) {
		cfg.Listen[forPages] = pages
		cfg.Listen[forBoth] = withOptions(t, cfg.Listen[forBoth], "tls-crl", mqtttest.WriteFile(t, "crl", s.plant.Revoke(time.Now().AddDate(0, 0, 1), pump)))
	})
	desk.ExpectDisconnect(loginForbidden)
	roamer.ExpectDisconnect(loginForbidden)
	for _, c := range []*mqtttest.Client{app, page, plc, laptop} {
		c.Ping()
	}
	expectSame(t, "calls for a restart", s.Log.Lines("needs a restart"), nil)
}

func TestAccountsServeOnlyTheListenersThatTakeThem(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, listeningOn("mqtt://127.0.0.1:0?accounts=true", withOptions(t, "mqtt://127.0.0.1:0", "password-file", passwordsOf(t, "ann"))))
	callAPI(t, &broker.Endpoints, http.MethodPut, "roles/own", `{"rules":[{"allow":"readwrite","topic":"home/%u"}]}`)
	callAPI(t, &broker.Endpoints, http.MethodPut, "accounts/ann", `{"password":"another","roles":["own"]}`)
	expectConnack(t, broker.Dial(v5), loginWrong, "desk", ownLogin("ann"))
	expectConnack(t, dialListener(t, broker.Listeners[1], nil), loginWrong, "desk", mqtttest.Login("ann", "another"))
	byAccount, byFile := broker.Connect(v5, "desk", mqtttest.Login("ann", "another")), dialListener(t, broker.Listeners[1], nil).Connect("laptop", ownLogin("ann"))
	expectSame(t, "a topic beyond the role", byAccount.TryPublish(publishWith("other", "", 1, packets.Properties{})), loginForbidden)

	callAPI(t, &broker.Endpoints, http.MethodDelete, "accounts/ann", "")
	byAccount.ExpectDisconnect(loginForbidden)
	byFile.Publish("other", "", 1)
}

func TestExpiryIsWatchedOnEveryListener(t *testing.T) {
	t.Parallel()
	root := mqtttest.NewAuthority(t)
	soon := root.Sign(&x509.Certificate{Subject: pkix.Name{CommonName: "soon"}, NotAfter: time.Now().Add(10 * time.Minute)})
	broker := mqtttest.Start(t, mqtttest.InMemory, root.Secure,
		listeningOn("mqtts://127.0.0.1:0", withOptions(t, "wss://127.0.0.1:0", "tls-cert", soon.CertFile, "tls-key", soon.KeyFile)))
	broker.Log.Await("expires soon", soon.CertFile)
	_, metrics := broker.Request(http.MethodGet, "/metrics", "")
	if want := fmt.Sprintf("{setting=\"tls-cert\"} %g\n", float64(soon.Leaf.NotAfter.Unix())); !strings.Contains(metrics, want) {
		t.Errorf("the metrics lack %s", want)
	}
	over := root.Sign(&x509.Certificate{Subject: pkix.Name{CommonName: "over"}, NotAfter: time.Now().Add(-time.Minute)})
	broker.Config.Listen[1] = withOptions(t, "wss://127.0.0.1:0", "tls-cert", over.CertFile, "tls-key", over.KeyFile)
	expectBadReload(t, broker, "expired")
}

// readers lists who would get a message.
func readers(t *testing.T, node *mqtttest.Endpoints, topic string) (ids []string) {
	t.Helper()
	for _, match := range readAPI[api.Explanation](newAPIUser(t, node), "POST explain", `{"from":"app","qos":1,"topic":"`+topic+`"}`).Subscribers {
		if match.Delivered {
			ids = append(ids, match.Client)
		}
	}
	return ids
}

func TestAnAbsentSessionHasTheRightsOfItsLastListener(t *testing.T) {
	t.Parallel()
	const open = "mqtt://127.0.0.1:0"
	only := func(url, filter string) string {
		return withOptions(t, url, "acl-file", mqtttest.WriteFile(t, "acl", "topic readwrite "+filter+"\ntopic read $heir/#\n"))
	}
	narrow := only("ws://127.0.0.1:0", "a")
	broker := mqtttest.Start(t, listeningOn(open, narrow), func(cfg *heirmq.Config) { cfg.Succession.RestartGrace = 0 })
	post := func(payload string) {
		app := broker.Connect(v5, "app")
		app.Publish("a", payload, 1)
		app.Publish("b", payload, 1)
		app.Disconnect()
	}
	dialListener(t, broker.Listeners[0], nil).Connect("device", mqtttest.Persistent).Subscribe(1, "+").Disconnect()
	dialListener(t, broker.Listeners[1], nil).Connect("device", mqtttest.Persistent).Disconnect()

	broker.Restart(listeningOn(narrow, open))
	slices.Reverse(broker.Listeners)
	post("reordered")
	awaitDrops(t, broker, "device", "denied", 1)
	expectSame(t, "who reads b", readers(t, &broker.Endpoints, "b"), nil)

	edited := only("ws://127.0.0.1:0", "b")
	broker.Restart(listeningOn(open, edited))
	expectSame(t, "who reads b after an edit", readers(t, &broker.Endpoints, "b"), []string{"device"})
	broker.Restart(listeningOn(open, strings.Replace(edited, "ws:", "mqtt:", 1)))
	expectSame(t, "who reads a after the listener has moved", readers(t, &broker.Endpoints, "a"), nil)

	broker.Restart(listeningOn("ws://127.0.0.1:0"))
	broker.Log.Await("no listener like", "device")
	post("unknown")
	awaitDrops(t, broker, "device", "denied", 1)
	device := broker.Connect(v5, "device", mqtttest.Persistent)
	device.Take("a", "reordered")
	device.Take("a", "unknown")
	device.Take("b", "unknown")
}

func TestWillsAndSuccessorsGoByTheFailedClientsListener(t *testing.T) {
	t.Parallel()
	narrow := func(rules string) mqtttest.Tweak {
		return listeningOn("mqtt://127.0.0.1:0", withOptions(t, "ws://127.0.0.1:0", "acl-file", mqtttest.WriteFile(t, "acl", rules+"topic read $heir/#\n")))
	}
	broker := mqtttest.Start(t, narrow("topic readwrite jobs/#\n"))
	app := broker.Connect(v5, "app").Subscribe(1, "wills")
	worker := dialListener(t, broker.Listeners[1], nil).Connect("worker", mqtttest.Persistent, mqtttest.Will("wills", "gone", 1))
	dropConnection(t, broker, worker.Subscribe(1, "jobs/#", "$heir/successor/spare"))
	app.Publish("jobs/a", "", 1)
	app.Publish("jobs/b", "", 1)
	app.ExpectNothing()

	broker.Reload(narrow("topic read jobs/b\n"))
	spare := broker.Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs/#")
	spare.Take("jobs/b", "")
	spare.ExpectNothing()
}

func TestClusterKeepsEachSessionsListenerThroughATakeover(t *testing.T) {
	plc := withOptions(t, "ws://127.0.0.1:0", "password-file", passwordsOf(t, "pump"),
		"acl-file", mqtttest.WriteFile(t, "acl", "user pump\ntopic readwrite plc/#\n"))
	cluster, _ := serveNodes(t, 0, append(withShortLease(), "--expect-nodes", "3")...)
	// The nodes that survive have that listener in another place.
	lost := cluster.Add("--listen", plc, "--listen", "mqtt://127.0.0.1:0")
	others := []string{"--listen", "mqtt://127.0.0.1:0", "--listen", plc}
	b, c := cluster.Add(others...), cluster.Add(others...)
	cluster.Restart(cluster.Nodes...)
	cluster.AwaitBackups()

	app := b.Connect(v5, "app").Subscribe(1, "wills/+", "plc/will")
	lost.Connect(v5, "noisy", ownLogin("pump"), mqtttest.Will("wills/noisy", "gone", 1))
	lost.Connect(v5, "pump", ownLogin("pump"), mqtttest.Persistent, mqtttest.Will("plc/will", "gone", 1)).Subscribe(1, "office/+", "plc/order")
	expectConnack(t, c.Dial(v5), loginForbidden, "pump", mqtttest.Login("pump", ""), mqtttest.Persistent)
	expectSame(t, "who reads the office's", readers(t, &b.Endpoints, "office/pay"), nil)
	cluster.Destroy(lost)
	app.Take("plc/will", "gone")
	awaitRetired(t, b, "a")
	app.Publish("office/pay", "secret", 1)
	app.Publish("plc/order", "go", 1)
	newAPIUser(t, &b.Endpoints).awaits("GET clients/pump", `{"queued":1,"drops":{"denied":1}}`)
	app.ExpectNothing()

	expectConnack(t, b.Dial(v5), loginForbidden, "pump", mqtttest.Login("pump", ""), mqtttest.Persistent)
	back := dialListener(t, c.Listeners[1], nil).Connect("pump", ownLogin("pump"), mqtttest.Persistent)
	expectSessionPresent(t, back, true).Take("plc/order", "go")
}
