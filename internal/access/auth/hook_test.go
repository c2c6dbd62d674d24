package auth

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const yes, no = `{"allow":true}`, `{"allow":false}`

type reply func(w http.ResponseWriter, r *http.Request, body string)

func always(status int, text string) reply {
	return func(w http.ResponseWriter, _ *http.Request, _ string) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}
}

// gated says yes once gate is closed, and reports each request's arrival.
func gated(arrived chan<- struct{}, gate <-chan struct{}) reply {
	return func(w http.ResponseWriter, r *http.Request, _ string) {
		arrived <- struct{}{}
		select {
		case <-gate:
			_, _ = io.WriteString(w, yes)
		case <-r.Context().Done():
		}
	}
}

// A service is a hook or an issuer on a loopback port.
type service struct {
	*httptest.Server
	reply    atomic.Pointer[reply]
	requests atomic.Int64
}

func (s *service) set(r reply) { s.reply.Store(&r) }

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	body, _ := io.ReadAll(r.Body)
	(*s.reply.Load())(w, r, string(body))
}

func startService(t *testing.T, r reply) *service {
	s := new(service)
	s.set(r)
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *service) expectRequests(t *testing.T, want int64) {
	t.Helper()
	if got := s.requests.Load(); got != want {
		t.Errorf("%d requests, want %d", got, want)
	}
}

// RoundTrip serves without a socket, which a simulated clock cannot wait for.
func (s *service) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

func startAwait(rights *Rights, a Action, topic string) <-chan struct{} {
	done := make(chan struct{})
	rights.Await(a, topic, func() { close(done) })
	return done
}

func expectVerdict(t *testing.T, rights *Rights, a Action, topic string, want Verdict) {
	t.Helper()
	if got := rights.Check(a, topic); got != want {
		t.Errorf("%v %q: got %v, want %v", a, topic, got, want)
	}
}

func TestWhatTheHooksAreSent(t *testing.T) {
	requests := make(chan string, 1)
	hook := startService(t, func(w http.ResponseWriter, r *http.Request, body string) {
		requests <- fmt.Sprintln(r.Method, r.URL, r.Header.Get("Content-Type"), r.Header.Get("Authorization"), body)
		_, _ = io.WriteString(w, yes)
	})
	policy := load(t, Settings{LoginHookURL: hook.URL + "/login", ACLHookURL: hook.URL + "/acl", HookTokenFile: writeFile(t, "\uFEFFs3cret \r\n")})
	expect := func(path, body string) {
		t.Helper()
		if got, want := receive(t, requests), "POST "+path+" application/json Bearer s3cret "+body+"\n"; got != want {
			t.Errorf("got  %swant %s", got, want)
		}
	}

	c := password(`zoë","admin":"`, "blå")
	c.Address = netip.MustParseAddr("::ffff:192.0.2.1")
	expectUser(t, policy, c, c.Username)
	expect("/login", `{"client":"client","user":"zoë\",\"admin\":\"","password":"blå","address":"192.0.2.1"}`)
	expectUser(t, policy, password("ann", "\xff\xfe"), "ann")
	expect("/login", `{"client":"client","user":"ann","password":"","password_base64":"//4="}`)

	borrowed := []byte("a/b")
	done := startAwait(policy.Rights("pump", "ann"), Write, unsafe.String(&borrowed[0], len(borrowed)))
	clear(borrowed)
	receive(t, done)
	expect("/acl", `{"client":"pump","user":"ann","action":"write","topic":"a/b"}`)
}

func TestHooksFailClosed(t *testing.T) {
	elsewhere := startService(t, always(200, yes))
	for name, test := range map[string]struct {
		reply   reply
		login   packet.Reason
		verdict Verdict
	}{
		"no":             {always(200, no), packet.BadUserNameOrPassword, Deny},
		"forbidden":      {always(403, yes), packet.BadUserNameOrPassword, Deny},
		"token refused":  {always(401, ""), packet.ServerUnavailable, Unavailable},
		"server error":   {always(500, yes), packet.ServerUnavailable, Unavailable},
		"empty":          {always(200, ""), packet.ServerUnavailable, Unavailable},
		"a web page":     {always(200, "<html>hunter2"), packet.ServerUnavailable, Unavailable},
		"other JSON":     {always(200, `{"result":"deny"}`), packet.ServerUnavailable, Unavailable},
		"a string":       {always(200, `{"allow":"false"}`), packet.ServerUnavailable, Unavailable},
		"an endless yes": {always(200, yes+strings.Repeat(" ", maxAnswerBytes)), packet.ServerUnavailable, Unavailable},
		"silence":        {gated(make(chan struct{}, 2), nil), packet.ServerUnavailable, Unavailable},
		"a cut line": {func(http.ResponseWriter, *http.Request, string) {
			panic(http.ErrAbortHandler)
		}, packet.ServerUnavailable, Unavailable},
		"a redirect": {func(w http.ResponseWriter, r *http.Request, _ string) {
			http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
		}, packet.ServerUnavailable, Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			url := startService(t, test.reply).URL + "/?key=hunter2"
			settings := Settings{LoginHookURL: url, ACLHookURL: url, HookTokenFile: writeFile(t, "hunter2")}
			if name == "silence" {
				settings.HookTimeout = 20 * time.Millisecond
			}
			policy, log := loadLogged(t, settings)
			expectRefusal(t, policy, password("ann", "hunter2"), test.login)
			rights, verdict := policy.Rights("pump", "ann"), make(chan Verdict)
			rights.Await(Read, "a", func() { verdict <- rights.Check(Read, "a") })
			if got := receive(t, verdict); got != test.verdict {
				t.Errorf("got %v, want %v", got, test.verdict)
			}
			if text := log(); strings.Contains(text, "hunter2") || strings.Contains(text, "ACL hook") != (test.verdict == Unavailable) {
				t.Errorf("the log is %q", text)
			}
		})
	}
	elsewhere.expectRequests(t, 0)
}

func TestWrongHookSettings(t *testing.T) {
	for _, url := range []string{"hunter2", "ftp://localhost/hunter2", "http:///hunter2", "http://u:hunter2@localhost:port"} {
		for _, settings := range []Settings{{LoginHookURL: url}, {ACLHookURL: url}, {JWKSURL: url}} {
			if message := expectLoadError(t, settings, "http://HOST"); strings.Contains(message, "hunter2") {
				t.Errorf("%q quotes the URL", message)
			}
		}
	}
	url := startService(t, always(200, yes)).URL
	for _, token := range []string{"\n", "one\ntwo", "Bearer x"} {
		path := writeFile(t, token)
		expectLoadError(t, Settings{LoginHookURL: url, HookTokenFile: path}, path)
	}
}

func TestAnAnswerCoversOnlyItsOwnQuestion(t *testing.T) {
	hook := startService(t, always(200, yes))
	policy := load(t, Settings{LoginHookURL: hook.URL, ACLHookURL: hook.URL})
	expectUser(t, policy, password("ann", "secret"), "ann")
	receive(t, startAwait(policy.Rights("pump", "ann"), Read, "a"))

	hook.set(always(200, no))
	expectUser(t, policy, password("ann", "secret"), "ann")
	expectVerdict(t, policy.Rights("pump", "ann"), Read, "a", Allow)
	expectVerdict(t, policy.Rights("pump", "ann"), Write, "a", Pending)
	expectVerdict(t, policy.Rights("pump", "ann"), Read, "b", Pending)
	expectVerdict(t, policy.Rights("pum", "pann"), Read, "a", Pending)
	hook.expectRequests(t, 2)

	moved := password("ann", "secret")
	moved.Address = netip.MustParseAddr("192.0.2.1")
	for _, c := range []Credentials{password("ann", "guess"), password("anns", "ecret"), moved} {
		expectRefusal(t, policy, c, packet.BadUserNameOrPassword)
	}
}

func TestTheFileAndTheHookMustBothAllow(t *testing.T) {
	hook := startService(t, func(w http.ResponseWriter, _ *http.Request, body string) {
		_, _ = fmt.Fprintf(w, `{"allow":%t}`, strings.HasSuffix(body, `/hook"}`))
	})
	rights := load(t, Settings{ACLFile: writeFile(t, "topic file/#\n"), ACLHookURL: hook.URL}).Rights("pump", "")
	expectVerdict(t, rights, Read, "other/hook", Deny)
	expectVerdict(t, rights, Read, "file/hook", Pending)
	if rights.CheckFile(Read, "file/only") != Allow || rights.CheckFilter("file/+") != Allow {
		t.Error("the file alone does not allow its topics")
	}
	hook.expectRequests(t, 0)
	for topic, want := range map[string]Verdict{"file/hook": Allow, "file/only": Deny, "other/hook": Deny} {
		receive(t, startAwait(rights, Read, topic))
		expectVerdict(t, rights, Read, topic, want)
	}
	hook.expectRequests(t, 2)
}

func TestAnswersAndFailuresExpire(t *testing.T) {
	hook := startService(t, always(200, yes))
	synctest.Test(t, func(t *testing.T) {
		policy := load(t, Settings{ACLHookURL: hook.URL, HookCacheTTL: time.Hour})
		policy.client.Transport = hook
		rights := policy.Rights("pump", "ann")
		<-startAwait(rights, Read, "a")
		time.Sleep(time.Hour - 1)
		expectVerdict(t, rights, Read, "a", Allow)
		time.Sleep(time.Nanosecond)
		expectVerdict(t, rights, Read, "a", Pending)

		hook.set(always(500, ""))
		failed := time.Now()
		<-startAwait(rights, Read, "a")
		expectVerdict(t, rights, Read, "a", Unavailable)

		hook.set(always(200, yes))
		<-startAwait(rights, Read, "a")
		expectVerdict(t, rights, Read, "a", Allow)
		if waited := time.Since(failed); waited != failureMemory {
			t.Errorf("asked again after %v", waited)
		}
		hook.expectRequests(t, 3)
	})
}

func TestRequestsAreMergedAndBounded(t *testing.T) {
	hook := startService(t, nil)
	synctest.Test(t, func(t *testing.T) {
		const topics = 3 * maxHookRequests
		gate := make(chan struct{})
		hook.set(gated(make(chan struct{}, topics+1), gate))
		policy := load(t, Settings{LoginHookURL: hook.URL, ACLHookURL: hook.URL})
		policy.client.Transport = hook

		var logins []<-chan outcome
		for range maxIdenticalLogins {
			logins = append(logins, startLogin(policy, password("ann", "secret")))
		}
		expectRefusal(t, policy, password("ann", "secret"), packet.ServerBusy)
		var awaits []<-chan struct{}
		for i := range 5 * topics {
			awaits = append(awaits, startAwait(policy.Rights("pump", "ann"), Read, fmt.Sprint(i%topics)))
		}
		synctest.Wait()
		hook.expectRequests(t, 1+maxHookRequests)

		close(gate)
		for _, login := range logins {
			if got := <-login; got.User != "ann" {
				t.Fatalf("got %+v", got)
			}
		}
		for _, done := range awaits {
			<-done
		}
		hook.expectRequests(t, 1+topics)
	})
}

func TestCloseEndsEveryWaitForAHook(t *testing.T) {
	const each = 2 * maxHookRequests
	arrived := make(chan struct{}, 2*each)
	hook := startService(t, gated(arrived, nil))
	policy := load(t, Settings{LoginHookURL: hook.URL, ACLHookURL: hook.URL, HookTimeout: time.Hour})
	rights := policy.Rights("pump", "ann")
	var ended atomic.Int64
	for i := range each {
		rights.Await(Read, fmt.Sprint(i), func() { ended.Add(1) })
		policy.Login(password("ann", fmt.Sprint(i)), func(_ Identity, refusal *packet.Error) {
			if ended.Add(1); refusal == nil || refusal.Reason != packet.ServerUnavailable {
				t.Errorf("a pending login got %v", refusal)
			}
		})
	}
	receive(t, arrived)
	policy.Close()
	if got := ended.Load(); got != 2*each {
		t.Errorf("%d callbacks of %d", got, 2*each)
	}
	expectVerdict(t, rights, Read, "late", Unavailable)
	expectRefusal(t, policy, password("ann", "late"), packet.ServerUnavailable)
	receive(t, startAwait(rights, Read, "late"))
}
