package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestOnlyTheRightPasswordGetsIn(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, withPasswordFile(t, "ann", "bob"))
	for version, codes := range map[mqtttest.Version][2]byte{mqtttest.V31: {4, 5}, mqtttest.V311: {4, 5}, mqtttest.V5: {loginWrong, loginForbidden}} {
		ann := broker.Connect(version, "c", ownLogin("ann"))
		for _, wrong := range []mqtttest.Option{mqtttest.Login("ann", "bob-password"), mqtttest.Login("ann", ""), ownLogin("eve")} {
			if told := expectConnack(t, broker.Dial(version), codes[0], "c", wrong).Connack.Properties.ReasonString; told != "" {
				t.Errorf("a guesser is told %q", told)
			}
		}
		expectConnack(t, broker.Dial(version), codes[1], "c")
		ann.Ping() // no refused client has taken its place
	}

	watcher := broker.Connect(mqtttest.V5, "watcher", ownLogin("bob")).Subscribe(0, "#")
	hasty := broker.Dial(mqtttest.V5)
	hasty.Send(mqtttest.V5.Hello("hasty", ownLogin("eve"), mqtttest.Will("a", "will", 0)), &packets.Publish{Topic: "a"})
	hasty.Drain()
	watcher.ExpectNothing()

	broker.Reload(func(cfg *heirmq.Config) { cfg.AllowAnonymous = true })
	broker.Connect(mqtttest.V5, "anonymous")
	expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, "c", mqtttest.Login("ann", "guess"))
}

func TestASessionBelongsToItsUser(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, withPasswordFile(t, "ann", "bob"), func(cfg *heirmq.Config) { cfg.AllowAnonymous = true })
	owner := broker.Connect(mqtttest.V5, "pump", ownLogin("ann"), mqtttest.Persistent).Subscribe(1, "a")
	expectConnack(t, broker.Dial(mqtttest.V5), loginForbidden, "pump", ownLogin("bob"))
	owner.Ping()
	broker.Restart()
	expectConnack(t, broker.Dial(mqtttest.V5), loginForbidden, "pump", ownLogin("bob"), mqtttest.Persistent)
	expectConnack(t, broker.Dial(mqtttest.V5), loginForbidden, "pump")

	broker.Connect(mqtttest.V5, "nobody's", mqtttest.Persistent)
	adopted := broker.Connect(mqtttest.V5, "nobody's", ownLogin("bob"), mqtttest.Persistent)
	broker.Reload(func(cfg *heirmq.Config) { cfg.SessionsAcrossUsers = true })
	taken := broker.Connect(mqtttest.V5, "pump", ownLogin("bob"), mqtttest.Persistent)
	if !adopted.Connack.SessionPresent || !taken.Connack.SessionPresent {
		t.Error("a session was not resumed")
	}
}

func TestALoginFloodStallsNobodyElse(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, behindAProxy, withPasswordFile(t, "ann"), func(cfg *heirmq.Config) {
		accounts, err := os.ReadFile(cfg.PasswordFile)
		mqtttest.Check(t, err)
		zeros := func(count int) string { return base64.StdEncoding.EncodeToString(make([]byte, count)) }
		cfg.PasswordFile = mqtttest.WriteFile(t, "passwords", fmt.Sprintf("%scostly:$7$50000$%s$%s\n", accounts, zeros(12), zeros(64)))
	})
	const flood = 400
	guessers := make([]*mqtttest.Client, flood)
	for i := range guessers {
		guessers[i] = dialFrom(t, broker, "192.0.2.66")
	}
	for _, guesser := range guessers {
		guesser.Send(mqtttest.V5.Hello("", mqtttest.Login("costly", "guess")))
	}
	broker.Log.Await("refusing connection")

	ann := dialFrom(t, broker, "192.0.2.1").Connect("ann", ownLogin("ann")).Subscribe(1, "a")
	for range 10 {
		ann.Publish("a", "", 1)
		ann.Take("a", "")
	}
	if refused := readAPI[api.Status](newAPIUser(t, &broker.Endpoints), "GET status", "").RefusedConnects; refused >= flood {
		t.Error("the others had to wait for the whole flood")
	}
}

const jwtTestSecret = "a secret of at least thirty-two bytes"

func signedLogin(t *testing.T, method jwt.SigningMethod, key any, claims jwt.MapClaims) (login mqtttest.Option, token string) {
	token, err := jwt.NewWithClaims(method, claims).SignedString(key)
	mqtttest.Check(t, err)
	return mqtttest.Login("ignored", token), token
}

func TestOnlyAValidJWTGetsInAndOnlyUntilItExpires(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) {
		cfg.JWT = heirmq.JWT{KeyFile: mqtttest.WriteFile(t, "key", jwtTestSecret+"\n"), Issuer: "us", Audience: "mqtt", UserClaim: "name"}
	})
	token := func(method jwt.SigningMethod, key any, claim string, value any) mqtttest.Option {
		claims := jwt.MapClaims{"name": "ann", "iss": "us", "aud": "mqtt", "exp": time.Now().Add(time.Hour).Unix(), claim: value}
		login, _ := signedLogin(t, method, key, claims)
		return login
	}
	valid := func(claim string, value any) mqtttest.Option {
		return token(jwt.SigningMethodHS256, []byte(jwtTestSecret), claim, value)
	}
	for name, wrong := range map[string]mqtttest.Option{
		"another key":  token(jwt.SigningMethodHS256, []byte(jwtTestSecret+"!"), "sub", ""),
		"no signature": token(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "sub", ""),
		"expired":      valid("exp", time.Now().Add(-time.Minute).Unix()),
		"endless":      valid("exp", nil),
		"too early":    valid("nbf", time.Now().Add(time.Hour).Unix()),
		"issuer":       valid("iss", "them"),
		"audience":     valid("aud", "mail"),
		"no user":      valid("name", nil),
		"a password":   ownLogin("ann"),
	} {
		expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, name, wrong)
	}
	lasting := broker.Connect(mqtttest.V5, "lasting", valid("sub", "other"))
	newAPIUser(t, &broker.Endpoints).sees("GET clients/lasting", "", `{"user":"ann"}`)

	end := time.Now().Add(3 * time.Second).Truncate(time.Second)
	broker.Connect(mqtttest.V5, "brief", valid("exp", end.Unix())).ExpectDisconnect(0xA0)
	if early := time.Until(end); early > 100*time.Millisecond {
		t.Errorf("disconnected %s early", early)
	}
	lasting.Ping()
}

func TestJWKSKeysAreFollowed(t *testing.T) {
	t.Parallel()
	keys := newIssuer(t)
	by := func(seed byte) mqtttest.Option {
		return mqtttest.Login("ignored", tokenHolder(t, "ann", seed).password)
	}
	keys.publish(1)
	broker := mqtttest.Start(t, mqtttest.InMemory, keys.trusted)
	first := broker.Connect(mqtttest.V5, "first", by(1))

	keys.publish(2)
	broker.Connect(mqtttest.V5, "rotated", by(2))
	first.ExpectDisconnect(loginForbidden)
	expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, "withdrawn", by(1))
	expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, "forged", by(3))

	keys.set(http.NotFound)
	broker.Reload()
	broker.Log.Await("cannot fetch the JWKS", "status 404")
	broker.Connect(mqtttest.V5, "during the outage", by(2))
}

func TestSecretsAppearInNoLogAndNoAnswer(t *testing.T) {
	t.Parallel()
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.Copy(w, r.Body) // as careless services do
	}))
	defer hook.Close()
	broker := mqtttest.Start(t, mqtttest.InMemory, withPasswordFile(t, "ann"), func(cfg *heirmq.Config) {
		cfg.AdminTokenFile = mqtttest.WriteFile(t, "token", "admin-hush")
		cfg.JWT.KeyFile = mqtttest.WriteFile(t, "key", jwtTestSecret)
		cfg.Hooks.LoginURL, cfg.Hooks.TokenFile = hook.URL+"/path-hush?key=query-hush", mqtttest.WriteFile(t, "token", "hook-hush")
	})
	operator := newAPIUser(t, &broker.Endpoints).with("Authorization", "Bearer admin-hush")
	trace := operator.open("GET clients/c/trace", "")
	events := broker.Connect(mqtttest.V5, "watcher", ownLogin("ann")).Subscribe(0, "$SYS/clients/c/connected")

	valid, validToken := signedLogin(t, jwt.SigningMethodHS256, []byte(jwtTestSecret), jwt.MapClaims{"sub": "ann", "exp": time.Now().Add(time.Hour).Unix()})
	expired, expiredToken := signedLogin(t, jwt.SigningMethodHS256, []byte(jwtTestSecret), jwt.MapClaims{"sub": "ann", "exp": 1})
	var seen []string
	for _, login := range []mqtttest.Option{ownLogin("ann"), mqtttest.Login("ann", "wrong-hush"), ownLogin("unknown"), expired, valid} {
		client := broker.Dial(mqtttest.V5)
		client.TryConnect("c", login)
		seen = append(seen, client.Connack.Properties.ReasonString)
	}
	seen = append(seen, events.Receive().Text(), events.Receive().Text())
	for _, path := range []string{"status", "clients", "users", "/metrics"} {
		seen = append(seen, string(operator.expect(http.StatusOK, "GET "+path, "")))
	}
	seen = append(seen, string(operator.with("Authorization", "Bearer guess-hush").expect(http.StatusUnauthorized, "GET status", "")))
	for _, misplace := range []mqtttest.Tweak{
		func(cfg *heirmq.Config) { cfg.ACLFile = cfg.PasswordFile },
		func(cfg *heirmq.Config) { cfg.JWT.KeyFile = cfg.AdminTokenFile },
		func(cfg *heirmq.Config) { cfg.Hooks.ACLURL = "ann:url-hush@localhost" },
	} {
		bad := broker.Config
		misplace(&bad)
		err := broker.Embedded.Reload(bad)
		if err == nil {
			t.Fatalf("%+v was accepted", bad)
		}
		seen = append(seen, err.Error())
	}
	broker.Reload(func(cfg *heirmq.Config) { cfg.JWT.KeyFile, cfg.JWT.JWKSURL = "", cfg.Hooks.LoginURL })
	broker.Log.Await("cannot fetch the JWKS")
	broker.Reload(func(cfg *heirmq.Config) { cfg.PasswordFile = mqtttest.WriteFile(t, "passwords", "ann:clear-hush\n") })
	broker.Stop()
	traced, _ := io.ReadAll(trace.body) // it breaks off with the broker
	if !strings.Contains(string(traced), "CONNECT") || len(broker.Log.Lines("refusing connection")) != 3 {
		t.Errorf("the logins were not traced and logged:\n%s", traced)
	}
	all := strings.Join(append(seen, string(traced), broker.Log.String()), "\n")
	for _, secret := range []string{"hush", "-password", "$7$1000$", jwtTestSecret, validToken, expiredToken} {
		if at := strings.Index(all, secret); at >= 0 {
			t.Errorf("%q is shown after %q", secret, all[max(0, at-200):at])
		}
	}
}
