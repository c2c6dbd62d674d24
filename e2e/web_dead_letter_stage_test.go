package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// An endpointKind is a webhook, or a SOAP consumer of some manner.
type endpointKind struct {
	name string
	// version is zero for a webhook.
	version soapVersion
	manner  manner
	// usesNumberUp has the consumer note a number before it refuses the message.
	usesNumberUp bool
}

var (
	asWebhook     = endpointKind{name: "webhook"}
	asPlainSOAP   = endpointKind{name: "plain SOAP", version: soap11, manner: knowsOnlyNotify}
	asReliable    = endpointKind{name: "reliable SOAP", version: soap12, manner: acksInReplies}
	endpointKinds = []endpointKind{
		asWebhook, asPlainSOAP, asReliable,
		{name: "acks when asked", version: soap11, manner: acksWhenAsked},
		{name: "acks on close", version: soap12, manner: acksOnClose},
		{name: "uses numbers up", version: soap11, manner: acksOnClose, usesNumberUp: true},
	}
)

func forKinds(t *testing.T, kinds []endpointKind, test func(*testing.T, *sieve)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) { test(t, newSieve(t, kind)) })
	}
}

// A sieve is an endpoint that refuses the payloads bad-…, and passes good-… on to an inbox
// or a consumer, which check the numbers.
type sieve struct {
	*httptest.Server
	endpointKind
	t *testing.T
	// id is the client id of its session.
	id       string
	inbox    *inbox
	consumer *consumer

	mu sync.Mutex
	// rule, if set, is asked first about each call, and returns a status or 0. The payload is
	// empty for a call that has no message.
	rule func(payload string) int
	// cured takes the bad ones too.
	cured bool
	// deliveries has, for each payload, the mark of each call with it.
	deliveries map[string][]string
}

// Besides a status, a rule may return one of these.
const (
	// lostAnswer takes the call, and its answer never arrives.
	lostAnswer = -1
	// longPause asks for no more calls, so that none is under way when the broker is killed.
	longPause = -2
)

var (
	// A payload is a whole body or element: a random UUID may hold bad-4 too.
	sievedPayload  = regexp.MustCompile(`(^|>)(good|bad)-\d+`)
	soapDeliveries = regexp.MustCompile(`"heir-deliveries">(\d+)<`)
)

func newSieve(t *testing.T, kind endpointKind) *sieve {
	s := &sieve{endpointKind: kind, t: t, deliveries: map[string][]string{}}
	if kind == asWebhook {
		s.inbox = newInbox(t)
	} else {
		s.consumer = newConsumer(t, kind.manner)
	}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *sieve) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.mu.Lock()
	defer s.mu.Unlock()
	payload, mark, status := strings.TrimPrefix(string(sievedPayload.Find(body)), ">"), r.Header.Get("Heir-Deliveries"), 0
	if found := soapDeliveries.FindSubmatch(body); found != nil {
		mark = string(found[1])
	}
	if s.deliveries[payload] = append(s.deliveries[payload], mark); s.rule != nil {
		status = s.rule(payload)
	}
	var next http.Handler = s.consumer
	if s.inbox != nil {
		next = s.inbox
	}
	switch {
	case status == lostAnswer:
		next.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusGatewayTimeout)
	case status == longPause:
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(http.StatusServiceUnavailable)
	case status != 0:
		w.WriteHeader(status)
	case s.cured || !strings.HasPrefix(payload, "bad"):
		next.ServeHTTP(w, r)
	case s.inbox != nil:
		w.WriteHeader(http.StatusUnprocessableEntity)
	default:
		if c := s.consumer; s.usesNumberUp {
			m, _ := readSOAP(string(body))
			c.change(func() {
				before := len(c.accepted)
				c.answer(m, s.version)
				c.accepted = c.accepted[:before]
			})
		}
		status, header, fault := s.version.fault("")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, s.version.envelope(header, fault))
	}
}

// subscribe gives it a session with the filter jobs, and others.
func (s *sieve) subscribe(broker *mqtttest.Endpoints, name string, others ...string) {
	s.t.Helper()
	if filters := slices.Concat(others, []string{"jobs"}); s.inbox != nil {
		s.id = "$web/hook/" + name
		callAPI(s.t, broker, "PUT", "webhooks/"+name, hookTo(s.URL, filters...))
	} else {
		s.id = s.version.client(s.t, broker.WebClient()).call("", soapSubscribe(s.URL, mqttDialect, strings.Join(filters, "\n"), "")).Body.Content.ClientID
	}
}

func (s *sieve) route() string { return "clients/" + url.PathEscape(s.id) }

func (s *sieve) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *sieve) follow(rule func(payload string) int) { s.change(func() { s.rule = rule }) }

func (s *sieve) calls(payload string) (marks []string) {
	s.change(func() { marks = slices.Clone(s.deliveries[payload]) })
	return marks
}

func (s *sieve) awaitCalls(payload string, count int) {
	s.t.Helper()
	mqtttest.Eventually(s.t, "more calls with "+payload, func() bool { return len(s.calls(payload)) >= count })
}

// take expects these payloads next.
func (s *sieve) take(payloads ...string) {
	s.t.Helper()
	for _, payload := range payloads {
		if s.inbox != nil {
			s.inbox.take(payload)
		} else {
			s.consumer.take(payload)
		}
	}
}

// publish has all the payloads waiting before the sieve gives a verdict on any.
func (s *sieve) publish(broker *mqtttest.Endpoints, payloads ...string) {
	s.t.Helper()
	s.change(func() {
		for _, payload := range payloads {
			broker.WebClient().Expect(http.StatusOK, http.MethodPost, toJobs, payload)
		}
	})
}

// expectParked waits for an empty queue, and returns the dead letters, which have these payloads.
func (s *sieve) expectParked(broker *mqtttest.Endpoints, payloads ...string) []api.DeadLetter {
	s.t.Helper()
	u := newAPIUser(s.t, broker)
	u.awaits("GET "+s.route(), `{"queued":0,"in_flight":0}`)
	letters := readAPI[api.Page[api.DeadLetter]](u, "GET "+s.route()+"/dead-letters", "").Items
	var got []string
	for _, letter := range letters {
		got = append(got, string(letter.Payload))
	}
	expectSame(s.t, "the dead letters", got, payloads)
	return letters
}
