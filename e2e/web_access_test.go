package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestWebHasTheLoginsAndACLsOfMQTT(t *testing.T) {
	broker, web := startWeb(t, withPasswordFile(t, "ann", "bob"), underACL(t, "pattern readwrite %u/#\nuser bob\ntopic read ann/open\n"))
	const own = "/publish?topic=ann/a"
	missing := web.Do("POST", own, "")
	expectProblem(t, missing, http.StatusUnauthorized, "login")
	expectSame(t, "the challenge", strings.HasPrefix(missing.Header.Get("WWW-Authenticate"), "Basic "), true)
	for _, login := range []string{basic("ann", "wrong"), basic("nobody", "wrong"), "Authorization: Digest x", "Authorization: Bearer x"} {
		expectSame(t, "what a stranger is told", web.Do("POST", own, "", login).Body, missing.Body)
		web.Expect(http.StatusUnauthorized, "GET", "/subscribe?filter=%23", "", login)
	}

	bob := web.Subscribe("filter=%23&client=desk", ownBasic("bob"))
	web.Expect(http.StatusForbidden, "GET", "/subscribe?filter=%23&client=desk", "", ownBasic("ann"))
	web.Expect(http.StatusForbidden, "DELETE", "/subscribe?client=desk", "", ownBasic("ann"))
	web.Expect(http.StatusForbidden, "POST", own, "", ownBasic("bob"))
	web.Expect(http.StatusOK, "POST", own, "private", inSequence("s", 1, ownBasic("ann"))...)
	web.Expect(http.StatusOK, "POST", "/publish?topic=ann/open", "open", inSequence("s", 2, ownBasic("ann"))...)
	bob.Take("ann/open", "open")
	// Ann's sequence is not Bob's.
	web.Expect(http.StatusNotFound, "GET", "/publish", "", "Heir-Sequence: s", ownBasic("bob"))
	web.Expect(http.StatusOK, "POST", "/publish?topic=bob/a", "own", inSequence("s", 1, ownBasic("bob"))...)
	bob.Take("bob/a", "own")

	callAPI(t, &broker.Endpoints, "POST", "bans", `{"user":"bob"}`)
	bob.ExpectEnd()
	expectProblem(t, web.Do("POST", "/publish?topic=bob/a", "", ownBasic("bob")), http.StatusForbidden, "ban")
	broker.Reload(withPasswordFile(t, "bob"))
	web.Expect(http.StatusUnauthorized, "POST", own, "", ownBasic("ann"))
}

func TestWebTakesAJWTUntilItExpires(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.JWT.KeyFile = mqtttest.WriteFile(t, "key", jwtTestSecret) })
	sign := func(key string, life time.Duration) string {
		_, token := signedLogin(t, jwt.SigningMethodHS256, []byte(key), jwt.MapClaims{"sub": "ann", "exp": time.Now().Add(life).Unix()})
		return token
	}
	brief, valid, forged := sign(jwtTestSecret, 3*time.Second), sign(jwtTestSecret, time.Hour), sign(jwtTestSecret+"!", time.Hour)
	ending, lasting := web.Subscribe("filter=other&access_token="+brief), web.Subscribe("filter=jobs&access_token="+valid)
	web.Expect(http.StatusUnauthorized, "POST", toJobs, "forged", "Authorization: Bearer "+forged)
	web.Expect(http.StatusUnauthorized, "GET", "/subscribe?filter=jobs&access_token="+forged, "")
	web.Expect(http.StatusOK, "POST", toJobs, "bearer", "Authorization: bearer "+valid)
	lasting.Take("jobs", "bearer")
	web.Expect(http.StatusOK, "POST", toJobs, "basic", basic("", valid))
	lasting.Take("jobs", "basic")
	ending.ExpectEnd()
	ending.Raw.Await(`"status":401`)
	web.Expect(http.StatusUnauthorized, "POST", toJobs, "late", "Authorization: Bearer "+brief)
	for _, token := range []string{brief, valid, forged} {
		expectSame(t, "log lines with a token", len(broker.Log.Lines(token)), 0)
	}
}

func TestWebSpeaksTLSAndTakesClientCertificates(t *testing.T) {
	first, second := mqtttest.NewAuthority(t), mqtttest.NewAuthority(t)
	broker, web := startWeb(t, mqtttest.InMemory, first.Secure, underACL(t, "pattern write %u/#\n"), func(cfg *heirmq.Config) {
		cfg.TLSClientCA, cfg.CertificateLogin = first.CertFile, true
	})
	ann := first.Issue("ann")
	web.TLS = first.ClientTLS(ann)
	web.Expect(http.StatusOK, "POST", "/publish?topic=ann/a", "")
	web.Expect(http.StatusForbidden, "POST", "/publish?topic=bob/a", "")
	web.Expect(http.StatusForbidden, "POST", "/publish?topic=ann/a", "", "Origin: https://other.example")
	stranger := &http.Client{Transport: &http.Transport{TLSClientConfig: first.ClientTLS(second.Issue("ann"))}}
	if answer, err := stranger.Post(broker.Web+"/publish?topic=ann/a", "", nil); err == nil {
		t.Errorf("another authority's certificate got %s (%v)", answer.Status, answer.Body.Close())
	}

	broker.Reload(second.Secure)
	web.TLS = second.ClientTLS(ann)
	web.Expect(http.StatusOK, "POST", "/publish?topic=ann/a", "")
	plain := broker.Config
	plain.TLSCert, plain.TLSKey, plain.TLSClientCA, plain.CertificateLogin = "", "", "", false
	expectSame(t, "a reload with no certificate is refused", strings.Contains(fmt.Sprint(broker.Embedded.Reload(plain)), "restart"), true)
	broker.Restart(func(cfg *heirmq.Config) { cfg.Web.Address = "http://" + cfg.Web.Address })
	expectSame(t, "the scheme is plain", strings.HasPrefix(broker.Web, "http://"), true)
	web.Expect(http.StatusUnauthorized, "POST", "/publish?topic=ann/a", "")
}

func TestWebServesOnlyTheListedOrigins(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory)
	const app = "Origin: https://app.example"
	expectProblem(t, web.Do("POST", toJobs, "", app), http.StatusForbidden, "web-origins")
	broker.Reload(func(cfg *heirmq.Config) {
		cfg.Web.Origins, cfg.Web.PublicURL = []string{"https://App.example:443/"}, "https://broker.example"
	})
	page := web.Subscribe("filter=jobs&client=page", app, "Sec-Fetch-Site: cross-site")
	expectSame(t, "the stream's origin", page.Header.Get("Access-Control-Allow-Origin"), "https://app.example")

	for _, foreign := range []string{
		"Origin: https://app.example.other.example", "Origin: http://app.example", "Origin: null", "Origin: " + broker.Web,
		"Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Host: rebound.example", "Host: localhost.rebound.example",
	} {
		for _, call := range []string{"POST " + toJobs, "OPTIONS " + toJobs, "GET /subscribe?filter=jobs&client=page"} {
			method, path, _ := strings.Cut(call, " ")
			answer := web.Expect(http.StatusForbidden, method, path, "", foreign)
			expectSame(t, "the origin allowed to "+foreign, answer.Header.Get("Access-Control-Allow-Origin"), "")
		}
	}
	// In plain HTTP beyond loopback, a browser sends no Sec-Fetch-Site.
	const browser, language = "User-Agent: Mozilla/5.0", "Accept-Language: en"
	for _, foreign := range []string{"Accept: image/*", "Accept: text/event-stream", "Referer: https://app.example.other.example/"} {
		expectProblem(t, web.Do("GET", "/subscribe?filter=jobs&client=page", "", browser, language, foreign), http.StatusForbidden, "Referer")
	}
	web.Subscribe("filter=other", browser, language, "Referer: https://app.example/page")
	web.Subscribe("filter=other", browser, language, app)
	web.Subscribe("filter=other", browser)
	web.Expect(http.StatusForbidden, "GET", "/subscribe?filter=other", "", language)
	// What a proxy passes on is not from loopback, so it needs a login.
	web.Expect(http.StatusUnauthorized, "POST", toJobs, "", "Host: broker.example")

	asked := web.Expect(http.StatusNoContent, "OPTIONS", toJobs, "", app, "Access-Control-Request-Headers: heir-sequence")
	expectSame(t, "the headers allowed", asked.Header.Get("Access-Control-Allow-Headers"), "heir-sequence")
	expectSame(t, "the methods allowed", asked.Header.Get("Access-Control-Allow-Methods"), "DELETE, GET, POST")
	posted := web.Expect(http.StatusOK, "POST", toJobs, "listed", app)
	expectSame(t, "the headers shown", posted.Header.Get("Access-Control-Expose-Headers"), "Heir-Ack, Retry-After")
	page.Take("jobs", "listed")
	broker.Reload(func(cfg *heirmq.Config) { cfg.AllowAnonymous = true })
	web.Expect(http.StatusOK, "POST", toJobs, "proxied", "Host: broker.example")
	web.Expect(http.StatusForbidden, "POST", toJobs, "rebound", "Host: rebound.example")
}

func TestWebAsksTheHooks(t *testing.T) {
	broker, web := startWeb(t, withHooks(t, func(w http.ResponseWriter, r *http.Request, q hookQuestion) {
		switch {
		case r.URL.Path == "/login":
			answerHook(w, q.Password == q.User+"-password")
		case q.Topic == "unsure":
			w.WriteHeader(http.StatusBadGateway)
		default:
			answerHook(w, q.Action == "read" || q.Topic == "jobs" && q.Client == "$web/user/ann")
		}
	}))
	worker := broker.Connect(mqtttest.V5, "worker", ownLogin("worker")).Subscribe(1, "#")
	web.Expect(http.StatusUnauthorized, "POST", toJobs, "", basic("ann", "guess"))
	web.Expect(http.StatusForbidden, "POST", toJobs, "", ownBasic("bob"))
	web.Expect(http.StatusForbidden, "POST", "/publish?topic=other", "", inSequence("s", 1, ownBasic("ann"))...)
	web.Expect(http.StatusServiceUnavailable, "POST", "/publish?topic=unsure", "", inSequence("s", 1, ownBasic("ann"))...)
	web.Expect(http.StatusOK, "POST", toJobs, "allowed", inSequence("s", 1, ownBasic("ann"))...)
	worker.Take("jobs", "allowed")
}

// beginPost sends the start of a request, and returns once the broker reads its body.
func beginPost(t *testing.T, base, framing, start string) *httpConn {
	t.Helper()
	conn := dialHTTP(t, base, nil)
	conn.exchange(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n%s\r\n\r\n%s", toJobs, framing, start), http.StatusContinue)
	return conn
}

func TestWebLimitsWhatIsUnderWay(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Web.MaxRequests, cfg.Web.MaxBuffered = 1, 100 })
	stream := web.Subscribe("filter=other")
	slow := beginPost(t, broker.Web, "Content-Length: 91", strings.Repeat("x", 90))
	busy := web.Do("POST", toJobs, "")
	expectProblem(t, busy, http.StatusServiceUnavailable, "1 requests")
	expectSame(t, "Retry-After", busy.Header.Get("Retry-After"), "1")

	broker.Reload(func(cfg *heirmq.Config) { cfg.Web.MaxRequests = 10 })
	eleven := strings.Repeat("x", 11)
	mqtttest.Eventually(t, "the bodies to be at their limit", func() bool { return strings.Contains(web.Do("POST", toJobs, eleven).Body, "100 bytes") })
	web.Expect(http.StatusOK, "POST", toJobs, eleven[1:])
	slow.exchange("x", http.StatusOK)
	beginPost(t, broker.Web, "Transfer-Encoding: chunked", "65\r\n"+strings.Repeat("x", 101)+"\r\n0\r\n\r\n").expect(http.StatusRequestEntityTooLarge)

	broker.Reload(func(cfg *heirmq.Config) { cfg.Web.Timeout = 300 * time.Millisecond })
	beginPost(t, broker.Web, "Content-Length: 91", strings.Repeat("x", 90)).expect(http.StatusRequestTimeout)
	web.Expect(http.StatusOK, "POST", "/publish?topic=other", strings.Repeat("x", 100))
	stream.Take("other", strings.Repeat("x", 100))
}
