package e2e

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// An audience is one login, subscribed to the topic t in every way that there is.
type audience struct {
	t         *testing.T
	clients   []*mqtttest.Client
	stream    *mqtttest.EventStream
	consumer  *consumer
	soap      soapClient
	soapRoute string
}

// A credential is a user's name and password, with the TLS settings that go with them.
type credential struct {
	name, user, password string
	certificate          *mqtttest.Certificate
}

// A revocationStage is a broker that serves MQTT, WebSocket, event streams and SOAP.
type revocationStage struct {
	*mqtttest.Broker
	t *testing.T
	// authority has signed the broker's certificate; nil without TLS.
	authority *mqtttest.Authority
}

func startRevocation(t *testing.T, tweaks ...mqtttest.Tweak) *revocationStage {
	broker, _ := startWeb(t, append([]mqtttest.Tweak{listeningOn("mqtt://127.0.0.1:0", "ws://127.0.0.1:0")}, tweaks...)...)
	return &revocationStage{Broker: broker, t: t}
}

func (s *revocationStage) subscribe(who credential) *audience {
	s.t.Helper()
	a, web := &audience{t: s.t, consumer: newConsumer(s.t, knowsOnlyNotify)}, s.WebClient()
	s.Reload(func(cfg *heirmq.Config) { cfg.Web.AllowURLs = append(cfg.Web.AllowURLs, a.consumer.URL) })
	if who.certificate != nil {
		web.TLS = s.authority.ClientTLS(*who.certificate)
	}
	var options []mqtttest.Option
	a.soap = soap12.client(s.t, web)
	if who.password != "" {
		options, a.soap.headers = []mqtttest.Option{mqtttest.Login(who.user, who.password)}, []string{basic(who.user, who.password)}
	}
	for i, url := range s.Listeners {
		client := s.Adopt(mqtttest.Dial(s.t, url, web.TLS), v5).Connect(fmt.Sprint(who.name, i), append(options, mqtttest.Will("t", "will", 1))...)
		a.clients = append(a.clients, client.Subscribe(1, "t"))
	}
	a.stream = web.Subscribe("filter=t", a.soap.headers...)
	subscription := a.soap.subscribe(a.consumer, "t")
	a.soap, a.soapRoute = a.soap.at(subscription.Subscription), soapClientRoute(subscription)
	return a
}

func (s *revocationStage) publish(payload string) {
	s.t.Helper()
	mqtttest.Check(s.t, s.Embedded.Publish(s.t.Context(), heirmq.Message{Topic: "t", Payload: []byte(payload), QoS: 1}))
}

func (a *audience) take(payload string) {
	a.t.Helper()
	for _, client := range a.clients {
		client.Take("t", payload)
	}
	a.stream.Take("t", payload)
	a.consumer.take(payload)
}

// expectCutOff also shows that no will of the audience has reached the others, since
// they take the next message first.
func (s *revocationStage) expectCutOff(a *audience, others ...*audience) {
	s.t.Helper()
	for _, client := range a.clients {
		client.ExpectDisconnect(loginForbidden)
	}
	a.stream.ExpectEnd()
	s.expectSuspended(a, others...)
}

func (s *revocationStage) expectSuspended(a *audience, others ...*audience) {
	s.t.Helper()
	operator := newAPIUser(s.t, &s.Endpoints)
	operator.awaits("GET "+a.soapRoute, `{"online":false}`)
	before := readAPI[api.Client](operator, "GET "+a.soapRoute, "").Queued
	s.publish("secret")
	for _, other := range others {
		other.take("secret")
	}
	operator.awaits("GET "+a.soapRoute, fmt.Sprintf(`{"online":false,"queued":%d}`, before+1))
	a.consumer.change(func() {
		expectSame(s.t, "the calls to a suspended consumer", len(a.consumer.accepted), a.consumer.taken)
	})
}

// awaitAnswered returns once the broker has read the consumer's answers. A restart before
// that rightly repeats the call.
func (s *revocationStage) awaitAnswered(a *audience) {
	s.t.Helper()
	newAPIUser(s.t, &s.Endpoints).awaits("GET "+a.soapRoute, `{"queued":0}`)
}

func account(name string) credential {
	return credential{name: name, user: name, password: name + "-password"}
}

func TestARemovedUserStopsReceivingEverywhere(t *testing.T) {
	s := startRevocation(t, withPasswordFile(t, "ann", "bob"))
	ann, bob := s.subscribe(account("ann")), s.subscribe(account("bob"))
	before := s.Config.PasswordFile
	s.Reload(withPasswordFile(t, "bob")) // whose password is hashed anew
	s.expectCutOff(ann, bob)

	for _, client := range bob.clients {
		client.Disconnect()
	}
	s.awaitAnswered(bob)
	s.Restart()
	s.Log.AwaitCount(2, "suspending a SOAP subscription", "user=ann")
	s.expectSuspended(ann)
	bob.consumer.take("secret")

	// Whoever gets the name next has no part in it.
	mqtttest.Check(t, auth.SetPassword(s.Config.PasswordFile, "ann", []byte("another's")))
	s.Reload()
	s.expectSuspended(ann)
	s.Reload(func(cfg *heirmq.Config) { cfg.PasswordFile = before })
	ann.consumer.take("secret", "secret", "secret")
}

func TestAChangedPasswordStopsWhoeverHadTheOldOne(t *testing.T) {
	s := startRevocation(t, withPasswordFile(t, "ann", "bob"))
	ann, bob := s.subscribe(account("ann")), s.subscribe(account("bob"))
	mqtttest.Check(t, auth.SetPassword(s.Config.PasswordFile, "ann", []byte("new")))
	s.Reload()
	s.expectCutOff(ann, bob)

	for _, client := range bob.clients {
		client.Disconnect()
	}
	s.awaitAnswered(bob)
	s.Restart()
	s.expectSuspended(ann)
	renewer := ann.soap
	renewer.headers = []string{basic("ann", "new")}
	renewer.call("", soapRenew("PT1H"))
	ann.consumer.take("secret", "secret")

	bob.consumer.take("secret")
	s.awaitAnswered(bob)
	s.Stop()
	mqtttest.Check(t, auth.SetPassword(s.Config.PasswordFile, "bob", []byte("new")))
	s.Restart()
	s.expectSuspended(bob)
}

func TestTurningAllowAnonymousOffStopsTheAnonymous(t *testing.T) {
	s := startRevocation(t, withPasswordFile(t, "bob"), func(cfg *heirmq.Config) { cfg.AllowAnonymous = true })
	stranger, bob := s.subscribe(credential{name: "stranger"}), s.subscribe(account("bob"))
	s.Reload(func(cfg *heirmq.Config) { cfg.AllowAnonymous = false })
	s.expectCutOff(stranger, bob)
}

func TestTurningAllowAnonymousOffWorksWhereThatLeavesNoWayIn(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, behindAProxy, func(cfg *heirmq.Config) { cfg.AllowAnonymous = true })
	stranger := dialFrom(t, broker, "192.0.2.1").Connect("stranger")
	broker.Reload(func(cfg *heirmq.Config) { cfg.AllowAnonymous = false })
	stranger.ExpectDisconnect(loginForbidden)
	expectConnack(t, dialFrom(t, broker, "192.0.2.1"), loginForbidden, "stranger")
	broker.Log.Await("level=ERROR", "lets nobody in")
}

func TestAFirstLoginMethodJudgesThoseWhoAreConnected(t *testing.T) {
	s := startRevocation(t)
	impostor, bob := s.subscribe(credential{name: "impostor", user: "bob", password: "guess"}), s.subscribe(account("bob"))
	s.Reload(withPasswordFile(t, "bob"))
	s.expectCutOff(impostor, bob)
}

func TestReplacingTheClientCAStopsItsClients(t *testing.T) {
	t.Parallel()
	for _, byCertificate := range []bool{false, true} {
		t.Run(fmt.Sprint("certificate-login=", byCertificate), func(t *testing.T) {
			old, kept := mqtttest.NewAuthority(t), mqtttest.NewAuthority(t)
			bundle := ""
			for _, authority := range []*mqtttest.Authority{old, kept} {
				text, err := os.ReadFile(authority.CertFile)
				mqtttest.Check(t, err)
				bundle += string(text)
			}
			s := startRevocation(t, kept.Secure, listeningOn("mqtts://127.0.0.1:0", "wss://127.0.0.1:0"), func(cfg *heirmq.Config) {
				cfg.TLSClientCA, cfg.CertificateLogin = mqtttest.WriteFile(t, "ca.pem", bundle), byCertificate
			})
			s.authority = kept
			ann := s.subscribe(credential{name: "ann", certificate: new(old.Issue("ann"))})
			bob := s.subscribe(credential{name: "bob", certificate: new(kept.Issue("bob"))})
			early := s.Adopt(mqtttest.Dial(t, s.Listeners[1], kept.ClientTLS(old.Issue("early"))), v5)

			s.Reload(func(cfg *heirmq.Config) { cfg.TLSClientCA = kept.CertFile })
			s.expectCutOff(ann, bob)
			expectConnack(t, early, loginForbidden, "its handshake was before the reload")
			for _, client := range bob.clients {
				client.Disconnect()
			}
			s.awaitAnswered(bob)
			s.Restart()
			s.expectSuspended(ann)
			bob.consumer.take("secret")
		})
	}
}

func TestTheLoginHookIsAskedAgainAtAReload(t *testing.T) {
	var down, annRemoved atomic.Bool
	s := startRevocation(t, withHooks(t, func(w http.ResponseWriter, r *http.Request, q hookQuestion) {
		if down.Load() && r.URL.Path == "/login" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		answerHook(w, r.URL.Path != "/login" || q.User != "ann" || !annRemoved.Load())
	}))
	ann, bob := s.subscribe(account("ann")), s.subscribe(account("bob"))
	down.Store(true)
	annRemoved.Store(true)
	s.Reload()
	s.publish("during the outage")
	ann.take("during the outage")
	bob.take("during the outage")
	s.awaitAnswered(ann)

	down.Store(false)
	s.expectCutOff(ann, bob)
}

// An issuer serves a JWKS of the keys with some seeds.
type issuer struct {
	*httptest.Server
	answer atomic.Pointer[http.HandlerFunc]
}

func newIssuer(t *testing.T) *issuer {
	i := new(issuer)
	i.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*i.answer.Load())(w, r) }))
	t.Cleanup(i.Close)
	return i
}

func signingKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(append(make([]byte, 31), seed))
}

func (i *issuer) set(answer http.HandlerFunc) { i.answer.Store(&answer) }

func (i *issuer) publish(seeds ...byte) {
	var keys []string
	for _, seed := range seeds {
		public := base64.RawURLEncoding.EncodeToString(signingKey(seed).Public().(ed25519.PublicKey))
		keys = append(keys, fmt.Sprintf(`{"kty":"OKP","crv":"Ed25519","x":%q}`, public))
	}
	i.set(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"keys":[%s]}`, strings.Join(keys, ","))
	})
}

func (i *issuer) trusted(cfg *heirmq.Config) { cfg.JWT.JWKSURL = i.URL }

func tokenHolder(t *testing.T, name string, seed byte) credential {
	_, token := signedLogin(t, jwt.SigningMethodEdDSA, signingKey(seed), jwt.MapClaims{"sub": name, "exp": time.Now().Add(time.Hour).Unix()})
	return credential{name: name, user: name, password: token}
}

func TestAKeyThatLeavesTheJWKSStopsItsTokens(t *testing.T) {
	keys := newIssuer(t)
	keys.publish(1, 2)
	s := startRevocation(t, keys.trusted)
	ann, bob := s.subscribe(tokenHolder(t, "ann", 1)), s.subscribe(tokenHolder(t, "bob", 2))
	keys.publish(2)
	s.Reload()
	s.expectCutOff(ann, bob)

	s.awaitAnswered(bob)
	keys.publish()
	s.Reload()
	s.expectCutOff(bob)
}

func TestAStoredSubscriptionIsJudgedByItsToken(t *testing.T) {
	keys := newIssuer(t)
	keys.publish(1)
	s := startRevocation(t, keys.trusted)
	ann := s.subscribe(tokenHolder(t, "ann", 1))
	for _, client := range ann.clients {
		client.Disconnect()
	}
	s.Restart()
	s.publish("kept")
	ann.consumer.take("kept")
	s.awaitAnswered(ann)
	s.Restart(func(cfg *heirmq.Config) { cfg.JWT.Audience = "mqtt" })
	s.expectSuspended(ann)
	s.Reload(func(cfg *heirmq.Config) { cfg.JWT.Audience = "" })
	ann.consumer.take("secret")
	s.awaitAnswered(ann)
	keys.publish(2)
	s.Reload()
	s.expectSuspended(ann)
}

func TestARemovedUserDoesNotWaitForTheHook(t *testing.T) {
	s := startRevocation(t, withPasswordFile(t, "ann"), withHooks(t, func(w http.ResponseWriter, r *http.Request, _ hookQuestion) {
		if r.URL.Path == "/login" {
			<-r.Context().Done()
		}
		answerHook(w, true)
	}), func(cfg *heirmq.Config) { cfg.Hooks.Timeout = time.Hour })
	ann := s.subscribe(account("ann"))
	s.Reload(withPasswordFile(t, "bob"))
	s.expectCutOff(ann)
}

func TestARightThatIsTakenAwayHoldsForAConsumersBacklog(t *testing.T) {
	s := startRevocation(t, withPasswordFile(t, "ann"), underACL(t, "pattern read #\n"))
	ann := s.subscribe(account("ann"))
	ann.consumer.change(func() { ann.consumer.down = true })
	for range 3 {
		s.publish("secret")
	}
	operator := newAPIUser(t, &s.Endpoints)
	operator.awaits("GET "+ann.soapRoute, `{"in_flight":3}`)
	s.Reload(underACL(t, ""))
	operator.awaits("GET "+ann.soapRoute, `{"queued":0,"drops":{"denied":3}}`)
	ann.consumer.change(func() { ann.consumer.down = false })
	s.Reload(underACL(t, "pattern read #\n"))
	s.publish("open")
	ann.consumer.take("open")
}

func TestAJWKSThatIsDownBlocksNoReloadAndNoStart(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]http.HandlerFunc{
		"503":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"silence": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keys := newIssuer(t)
			keys.publish(1)
			broker := mqtttest.Start(t, mqtttest.InMemory, keys.trusted, withPasswordFile(t, "bob"), underACL(t, "pattern readwrite t\n"))
			byToken := mqtttest.Login("ann", tokenHolder(t, "ann", 1).password)
			ann := broker.Connect(v5, "ann", byToken).Subscribe(1, "t")
			broker.Reload() // so that every node has the keys

			keys.set(outage)
			broker.Reload(underACL(t, "pattern write t\n"))
			broker.Connect(v5, "with the old keys", byToken).Publish("t", "secret", 1)
			ann.ExpectNothing()

			broker.Restart()
			broker.Connect(v5, "bob", ownLogin("bob"))
			if name == "503" {
				expectConnack(t, broker.Dial(v5), loginUnavailable, "ann", byToken)
				keys.publish(1)
				mqtttest.Eventually(t, "tokens to be taken again", func() bool { return broker.Dial(v5).TryConnect("ann", byToken) == loginAccepted })
			}
		})
	}
}

func TestTheDelayedWillOfARemovedUserIsRefused(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, withPasswordFile(t, "ann", "bob"))
	bob := broker.Connect(v5, "bob", ownLogin("bob")).Subscribe(1, "t")
	dropConnection(t, broker, broker.Connect(v5, "ann", ownLogin("ann"), mqtttest.Persistent, mqtttest.Will("t", "will", 1), mqtttest.WillDelay(3600)))
	broker.Reload(withPasswordFile(t, "bob"))
	newAPIUser(t, &broker.Endpoints).do("DELETE clients/ann", "")
	broker.Log.Await("refusing message", "client=ann")
	bob.PublishPacket(&packets.Publish{Topic: "t", Payload: []byte("next"), QoS: 1})
	bob.Take("t", "next")
}
