package mqtttest

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
)

// WebFlag turns on the applications' server of [Serve] or [ServeCluster].
const WebFlag = "--web=" + anyPort

// WithWeb is the tweak that turns on the applications' server.
func WithWeb(cfg *heirmq.Config) { cfg.Web.Address = anyPort }

// WebURL is the base URL for the next web request: in a cluster, each node's in turn.
func (e *Endpoints) WebURL() string {
	if e.cluster != nil {
		e = e.cluster.next(&e.cluster.webRequests)
	}
	return e.Web
}

// A WebClient makes requests, each on a connection of its own. Their headers
// are given as "Name: value".
type WebClient struct {
	// TLS is for HTTPS.
	TLS *tls.Config

	t    testing.TB
	base func() string
}

// NewWebClient asks for the server's base URL anew for each request.
func NewWebClient(t testing.TB, base func() string) *WebClient { return &WebClient{t: t, base: base} }

// WebClient returns a client of the applications' server, which follows restarts.
func (e *Endpoints) WebClient() *WebClient { return NewWebClient(e.t, e.WebURL) }

// A WebAnswer is a whole response.
type WebAnswer struct {
	Status int
	Header http.Header
	Body   string
}

func (c *WebClient) open(method, path string, body io.Reader, headers []string) *http.Response {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.base()+path, body)
	Check(c.t, err)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	response, err := (&http.Transport{TLSClientConfig: c.TLS, DisableKeepAlives: true, ResponseHeaderTimeout: Patience}).RoundTrip(request)
	Check(c.t, err)
	return response
}

// Do returns the answer, whatever it is.
func (c *WebClient) Do(method, path, body string, headers ...string) WebAnswer {
	c.t.Helper()
	response := c.open(method, path, strings.NewReader(body), headers)
	defer func() { _ = response.Body.Close() }()
	defer time.AfterFunc(Patience, func() { _ = response.Body.Close() }).Stop()
	text, err := io.ReadAll(response.Body)
	Check(c.t, err)
	return WebAnswer{Status: response.StatusCode, Header: response.Header, Body: string(text)}
}

// Expect is Do for a known status.
func (c *WebClient) Expect(status int, method, path, body string, headers ...string) WebAnswer {
	c.t.Helper()
	answer := c.Do(method, path, body, headers...)
	if answer.Status != status {
		c.t.Fatalf("%s %.200s %.200q: got %d %s; want %d", method, path, headers, answer.Status, answer.Body, status)
	}
	return answer
}

// An Event is a message from an event stream.
type Event struct {
	api.Event
	ID string
}

// Text returns the payload, in whichever form it came.
func (e Event) Text() string {
	if e.Payload != nil {
		return *e.Payload
	}
	return string(e.PayloadBase64)
}

// An EventStream reads server-sent events as a browser does.
type EventStream struct {
	Header http.Header
	// Raw is all that has been read.
	Raw *Log
	// LastID is what a browser would send as Last-Event-ID, after the events taken so far.
	LastID string

	t      testing.TB
	body   io.Closer
	blocks chan eventBlock
}

// An eventBlock is the fields up to an empty line.
type eventBlock struct{ id, kind, data string }

// Subscribe returns once GET /subscribe with that query has been accepted.
func (c *WebClient) Subscribe(query string, headers ...string) *EventStream {
	c.t.Helper()
	response := c.open(http.MethodGet, "/subscribe?"+query, nil, headers) //nolint:bodyclose // Close does.
	if response.StatusCode != http.StatusOK {
		problem, _ := io.ReadAll(response.Body)
		c.t.Fatalf("subscribing with %s: %d %s", query, response.StatusCode, problem)
	}
	s := &EventStream{Header: response.Header, Raw: NewLog(c.t, "a stream"), t: c.t, body: response.Body, blocks: make(chan eventBlock, 16)}
	go s.read(io.TeeReader(response.Body, s.Raw))
	c.t.Cleanup(s.Close)
	return s
}

func (s *EventStream) read(body io.Reader) {
	defer close(s.blocks)
	var block eventBlock
	for lines := bufio.NewReader(body); ; {
		text, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		for line := range strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\r") { // a lone CR ends a line too
			switch field, value, _ := strings.Cut(line, ": "); {
			case line == "" && block != eventBlock{}:
				s.blocks <- block
				block = eventBlock{}
			case field == "id":
				block.id = value
			case field == "event":
				block.kind = value
			case field == "data":
				block.data += value + "\n"
			}
		}
	}
}

// Next returns the next message, or false once the response has ended.
func (s *EventStream) Next() (event Event, more bool) {
	s.t.Helper()
	for {
		block := Await(s.t, "an event", s.blocks)
		if block == (eventBlock{}) {
			return event, false
		}
		if block.id != "" {
			s.LastID = block.id
		}
		if block.data != "" && block.kind == "" {
			Check(s.t, json.Unmarshal([]byte(block.data), &event.Event))
			event.ID = block.id
			return event, true
		}
	}
}

// Take expects this message next.
func (s *EventStream) Take(topic, payload string) Event {
	s.t.Helper()
	event, more := s.Next()
	if !more || event.Topic != topic || event.Text() != payload {
		s.t.Fatalf("got the event %.80q %.80q (more: %t); want %.80q %.80q", event.Topic, event.Text(), more, topic, payload)
	}
	return event
}

// ExpectEnd expects the response to end with no more messages.
func (s *EventStream) ExpectEnd() {
	s.t.Helper()
	if event, more := s.Next(); more {
		s.t.Fatalf("got the event %.80q %.80q; want the stream's end", event.Topic, event.Text())
	}
}

// Close drops the connection.
func (s *EventStream) Close() {
	_ = s.body.Close()
	for range s.blocks {
		continue
	}
}
