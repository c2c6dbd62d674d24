package soapweb_test

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/edge/soapweb"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const envelope = `<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" xmlns:a="http://www.w3.org/2005/08/addressing"
	xmlns:rm="http://docs.oasis-open.org/ws-rx/wsrm/200702" xmlns:n="http://docs.oasis-open.org/wsn/b-2">
	<e:Header>%s</e:Header><e:Body>%s</e:Body></e:Envelope>`

// A consumer acknowledges in its responses, and fails every TerminateSequence.
type consumer struct {
	mu        sync.Mutex
	sequences int
	calls     []string
}

func (c *consumer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var m struct {
		ID     string    `xml:"Header>Sequence>Identifier"`
		Number int       `xml:"Header>Sequence>MessageNumber"`
		Text   string    `xml:"Body>Notify>NotificationMessage>Message>Text"`
		Create *struct{} `xml:"Body>CreateSequence"`
		Ended  string    `xml:"Body>TerminateSequence>Identifier"`
		Last   int       `xml:"Body>TerminateSequence>LastMsgNumber"`
	}
	err := xml.NewDecoder(r.Body).Decode(&m)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case m.Create != nil:
		c.sequences++
		_, _ = fmt.Fprintf(w, envelope, "", fmt.Sprintf("<rm:CreateSequenceResponse><rm:Identifier>s%d</rm:Identifier></rm:CreateSequenceResponse>", c.sequences))
	case m.ID != "":
		c.calls = append(c.calls, fmt.Sprintf("%s %d: %s", m.ID, m.Number, m.Text))
		_, _ = fmt.Fprintf(w, envelope, fmt.Sprintf(`<rm:SequenceAcknowledgement><rm:Identifier>%s</rm:Identifier>
			<rm:AcknowledgementRange Lower="1" Upper="%d"/></rm:SequenceAcknowledgement>`, m.ID, m.Number), "")
	case m.Ended != "":
		c.calls = append(c.calls, fmt.Sprintf("%s ends at %d", m.Ended, m.Last))
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		c.calls = append(c.calls, fmt.Sprint("another call: ", err))
	}
}

func (c *consumer) seen() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.calls)
}

func TestIdleSequenceIsTerminatedOnce(t *testing.T) {
	soapweb.SetIdleTime(t, 10*time.Millisecond)
	var c consumer
	server := httptest.NewServer(&c)
	t.Cleanup(server.Close)
	broker := mqtttest.Start(t, mqtttest.WithWeb, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Web.AllowURLs = []string{server.URL} })
	web := broker.WebClient()
	web.Expect(http.StatusOK, http.MethodPost, soapweb.Path, fmt.Sprintf(envelope, "",
		"<n:Subscribe><n:ConsumerReference><a:Address>"+server.URL+"</a:Address></n:ConsumerReference></n:Subscribe>"))

	want := []string{"s1 1: a", "s1 ends at 1", "s2 1: b", "s2 ends at 1"}
	for i, payload := range []string{"a", "b"} {
		web.Expect(http.StatusOK, http.MethodPost, "/publish?topic=jobs", payload)
		mqtttest.Eventually(t, "the end of a sequence", func() bool { return len(c.seen()) >= 2*(i+1) })
	}
	if got := c.seen(); !slices.Equal(got, want) {
		t.Errorf("the consumer got %q, want %q", got, want)
	}
}
