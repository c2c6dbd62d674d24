package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A manner is how a consumer deals with WS-ReliableMessaging.
type manner int

const (
	acksInReplies manner = iota
	// acksWhenAsked answers only an AckRequested that comes alone.
	acksWhenAsked
	// acksOnClose acknowledges only when the sequence is closed.
	acksOnClose
	// knowsOnlyNotify has a fault for all else.
	knowsOnlyNotify
	// takesAnything answers 202 to everything, and keeps it.
	takesAnything
)

// A consumer is a SOAP endpoint. In a sequence it drops repeats, and all after a gap.
type consumer struct {
	*httptest.Server
	t      *testing.T
	manner manner

	mu sync.Mutex
	// down answers 503, and swallow is a text that is answered once as if it were taken.
	down    bool
	swallow string
	// last holds each open sequence's highest number.
	last map[string]int
	// acksTo is that of the newest sequence.
	acksTo string
	// calls counts requests by their body's element.
	calls    map[string]int
	accepted []soapMessage
	taken    int
}

func newConsumer(t *testing.T, manner manner) *consumer {
	c := &consumer{t: t, manner: manner, last: map[string]int{}, calls: map[string]int{}}
	c.Server = httptest.NewServer(c)
	t.Cleanup(c.Close)
	return c
}

func (c *consumer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	text, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	m, err := readSOAP(string(text))
	version, action := soap11, r.Header.Get("SOAPAction")
	if m.XMLName.Space == soap12.namespace {
		version, action = soap12, r.Header.Get("Content-Type")
	}
	if err != nil || !strings.HasPrefix(r.Header.Get("Content-Type"), version.mediaType) || !strings.HasSuffix(action, `"`+m.Header.Action+`"`) {
		c.t.Errorf("a consumer got %v %s: %v", r.Header, text, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	status, header, body := c.answer(m, version)
	w.Header().Set("Content-Type", version.mediaType)
	if w.WriteHeader(status); header+body != "" {
		_, _ = io.WriteString(w, version.envelope(header, body))
	}
}

func (c *consumer) answer(m soapMessage, version soapVersion) (status int, header, body string) {
	kind := m.Body.Content.XMLName.Local
	c.calls[kind]++
	switch {
	case c.down:
		return http.StatusServiceUnavailable, "", ""
	case c.manner == takesAnything || c.manner == knowsOnlyNotify && kind == "Notify":
		c.accepted = append(c.accepted, m)
		return http.StatusAccepted, "", ""
	case c.manner == knowsOnlyNotify:
		return version.fault("")
	case kind == "CreateSequence":
		id := "urn:test:" + rand.Text()
		c.last[id], c.acksTo = 0, m.Body.Content.AcksTo
		return http.StatusOK, "", rmAbout("CreateSequenceResponse", id)
	}

	id := m.Header.AckRequested.Identifier + m.Body.Content.Identifier
	last, known := c.last[id]
	if id == "" {
		return version.fault("rm:WSRMRequired")
	} else if !known {
		return version.fault("rm:UnknownSequence")
	}
	if kind == "Notify" && c.swallow != "" && c.swallow == m.Body.Content.Text {
		c.swallow = ""
	} else if kind == "Notify" && m.Header.Sequence.MessageNumber == last+1 {
		last++
		c.last[id], c.accepted = last, append(c.accepted, m)
	}
	ranges := "<rm:None/>"
	if last > 0 {
		ranges = fmt.Sprintf(`<rm:AcknowledgementRange Lower="1" Upper="%d"/>`, last)
	}
	ack := "<rm:SequenceAcknowledgement><rm:Identifier>" + id + "</rm:Identifier>" + ranges + "</rm:SequenceAcknowledgement>"
	switch {
	case kind == "TerminateSequence":
		delete(c.last, id)
		return http.StatusOK, "", rmAbout(kind+"Response", id)
	case kind == "CloseSequence":
		return http.StatusOK, ack, rmAbout(kind+"Response", id)
	case c.manner == acksInReplies || c.manner == acksWhenAsked && kind == "":
		return http.StatusOK, ack, ""
	}
	return http.StatusAccepted, "", ""
}

// fault is one of the sender's, with a subcode of WS-ReliableMessaging or none.
func (v soapVersion) fault(subcode string) (status int, header, body string) {
	if v == soap11 {
		if subcode != "" {
			header = "<rm:SequenceFault><rm:FaultCode>" + subcode + "</rm:FaultCode></rm:SequenceFault>"
		}
		return v.senderStatus, header, "<e:Fault><faultcode>e:Client</faultcode><faultstring>no</faultstring></e:Fault>"
	}
	if subcode != "" {
		subcode = "<e:Subcode><e:Value>" + subcode + "</e:Value></e:Subcode>"
	}
	return v.senderStatus, "", "<e:Fault><e:Code><e:Value>e:Sender</e:Value>" + subcode + "</e:Code><e:Reason><e:Text>no</e:Text></e:Reason></e:Fault>"
}

// change and await are for the consumer's fields.
func (c *consumer) change(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *consumer) await(what string, condition func() bool) {
	c.t.Helper()
	mqtttest.Eventually(c.t, what, func() (holds bool) {
		c.change(func() { holds = condition() })
		return holds
	})
}

func (c *consumer) next() (m soapMessage) {
	c.t.Helper()
	c.await(fmt.Sprint("message ", c.taken+1, " at a consumer"), func() bool { return c.taken < len(c.accepted) })
	c.change(func() { m = c.accepted[c.taken] })
	c.taken++
	return m
}

// take expects these texts next, and returns the last message.
func (c *consumer) take(texts ...string) (m soapMessage) {
	c.t.Helper()
	for _, text := range texts {
		if m = c.next(); m.Body.Content.Text != text {
			c.t.Fatalf("want a Notify with %q, got %s", text, m.raw)
		}
	}
	return m
}
