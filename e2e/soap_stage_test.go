package e2e

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// These tests write envelopes as text and read them with encoding/xml, so they
// share no code with the broker's codec.

const (
	wsAddressing = "http://www.w3.org/2005/08/addressing"
	wsReliable   = "http://docs.oasis-open.org/ws-rx/wsrm/200702"
	wsAnonymous  = wsAddressing + "/anonymous"
	wsTopics     = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/"
	mqttDialect  = "urn:heirmq:soap:mqtt"
)

type soapVersion struct {
	name, namespace, mediaType string
	// senderStatus is that of a fault of the sender's.
	senderStatus int
}

var (
	soap11 = soapVersion{"1.1", "http://schemas.xmlsoap.org/soap/envelope/", "text/xml", 500}
	soap12 = soapVersion{"1.2", "http://www.w3.org/2003/05/soap-envelope", "application/soap+xml", 400}
)

func inEachSOAP(t *testing.T, test func(*testing.T, soapVersion)) {
	t.Parallel()
	for _, version := range []soapVersion{soap11, soap12} {
		t.Run(version.name, func(t *testing.T) { test(t, version) })
	}
}

func (v soapVersion) envelope(header, body string) string {
	return `<e:Envelope xmlns:e="` + v.namespace + `" xmlns:a="` + wsAddressing + `" xmlns:rm="` + wsReliable +
		`" xmlns:n="http://docs.oasis-open.org/wsn/b-2" xmlns:h="urn:heirmq:soap" xmlns:p="urn:plant">` +
		`<e:Header>` + header + `</e:Header><e:Body>` + body + `</e:Body></e:Envelope>`
}

// soapNotify takes topics and contents in turn.
func soapNotify(messages ...string) string {
	var text strings.Builder
	for i := 0; i < len(messages); i += 2 {
		fmt.Fprintf(&text, `<n:NotificationMessage><n:Topic Dialect="%sConcrete">%s</n:Topic><n:Message>%s</n:Message></n:NotificationMessage>`,
			wsTopics, messages[i], messages[i+1])
	}
	return "<n:Notify>" + text.String() + "</n:Notify>"
}

// soapReference has one reference parameter, which comes back as Key.
func soapReference(element, address string) string {
	return fmt.Sprintf(`<%s><a:Address>%s</a:Address><a:ReferenceParameters><p:Key>%[1]s</p:Key></a:ReferenceParameters></%[1]s>`, element, address)
}

func soapSubscribe(consumer, dialect, expression, more string) string {
	return fmt.Sprintf(`<n:Subscribe>%s<n:Filter><n:TopicExpression Dialect="%s">%s</n:TopicExpression></n:Filter>%s</n:Subscribe>`,
		soapReference("n:ConsumerReference", consumer), dialect, expression, more)
}

func soapRenew(until string) string {
	return "<n:Renew><n:TerminationTime>" + until + "</n:TerminationTime></n:Renew>"
}

func rmCreate(acksTo, more string) string {
	return "<rm:CreateSequence>" + soapReference("rm:AcksTo", acksTo) + more + "</rm:CreateSequence>"
}

func rmAbout(element, id string) string {
	return fmt.Sprintf("<rm:%s><rm:Identifier>%s</rm:Identifier></rm:%[1]s>", element, id)
}

func rmNumber(id string, number uint64) string {
	return fmt.Sprintf(`<rm:Sequence e:mustUnderstand="1"><rm:Identifier>%s</rm:Identifier><rm:MessageNumber>%d</rm:MessageNumber></rm:Sequence>`, id, number)
}

// A soapMessage is what the tests look at in any envelope.
type soapMessage struct {
	XMLName xml.Name
	Header  struct {
		Action, To, RelatesTo string
		Key                   string `xml:"urn:plant Key"`
		Sequence              struct {
			Identifier    string
			MessageNumber int
		}
		AckRequested            struct{ Identifier string }
		SequenceAcknowledgement *struct {
			AcknowledgementRange []struct {
				Lower int `xml:",attr"`
				Upper int `xml:",attr"`
			}
			None, Final *struct{}
		}
		SequenceFault struct{ FaultCode string }
	}
	Body struct {
		Content soapContent `xml:",any"`
	}
	raw string
}

type soapContent struct {
	XMLName                                        xml.Name
	Identifier, Expires, ClientID, TerminationTime string

	AcksTo       string `xml:"AcksTo>Address"`
	Subscription string `xml:"SubscriptionReference>Address"`

	Topic    string `xml:"NotificationMessage>Topic"`
	Text     string `xml:"NotificationMessage>Message>Text"`
	Binary   string `xml:"NotificationMessage>Message>Binary"`
	Property []struct {
		Name  string `xml:"name,attr"`
		Value string `xml:",chardata"`
	}

	FaultCode   string `xml:"faultcode"`
	FaultString string `xml:"faultstring"`
	Code        string `xml:"Code>Value"`
	Subcode     string `xml:"Code>Subcode>Value"`
	Reason      string `xml:"Reason>Text"`
}

func readSOAP(text string) (m soapMessage, err error) {
	m.raw = text
	if text != "" {
		err = xml.Unmarshal([]byte(text), &m)
	}
	return m, err
}

// acknowledged spells the acknowledgement as "1-2 4-4 final".
func (m soapMessage) acknowledged() string {
	var words []string
	if ack := m.Header.SequenceAcknowledgement; ack != nil {
		for _, r := range ack.AcknowledgementRange {
			words = append(words, fmt.Sprint(r.Lower, "-", r.Upper))
		}
		if ack.None != nil {
			words = append(words, "none")
		}
		if ack.Final != nil {
			words = append(words, "final")
		}
	}
	return strings.Join(words, " ")
}

// A soapClient calls a broker's /soap.
type soapClient struct {
	soapVersion
	t       *testing.T
	web     *mqtttest.WebClient
	path    string
	headers []string
}

func (v soapVersion) client(t *testing.T, web *mqtttest.WebClient) soapClient {
	return soapClient{soapVersion: v, t: t, web: web, path: "/soap"}
}

func (c soapClient) as(user string) soapClient {
	c.headers = []string{ownBasic(user)}
	return c
}

// at keeps to the client's own server, whose port may have changed since it gave out the address.
func (c soapClient) at(address string) soapClient {
	parsed, err := url.Parse(address)
	mqtttest.Check(c.t, err)
	c.path = parsed.RequestURI()
	return c
}

func (c soapClient) post(status int, envelope string) soapMessage {
	c.t.Helper()
	answer := c.web.Expect(status, http.MethodPost, c.path, envelope, append(c.headers, "Content-Type: "+c.mediaType)...)
	m, err := readSOAP(answer.Body)
	mqtttest.Check(c.t, err)
	if answer.Body != "" && (m.XMLName.Space != c.namespace || !strings.HasPrefix(answer.Header.Get("Content-Type"), c.mediaType)) {
		c.t.Fatalf("the answer is not SOAP %s: %s", c.name, answer.Body)
	}
	return m
}

// call expects a reply in the HTTP response, and send expects none.
func (c soapClient) call(header, body string) soapMessage {
	c.t.Helper()
	return c.post(http.StatusOK, c.envelope(header, body))
}

func (c soapClient) send(header, body string) {
	c.t.Helper()
	c.post(http.StatusAccepted, c.envelope(header, body))
}

// refused expects a fault of the sender's whose text holds all the words.
func (c soapClient) refused(header, body string, words ...string) soapMessage {
	c.t.Helper()
	return expectFault(c.t, c.post(c.senderStatus, c.envelope(header, body)), words...)
}

func expectFault(t *testing.T, m soapMessage, words ...string) soapMessage {
	t.Helper()
	for _, word := range words {
		if fault := m.Body.Content; cmp.Or(fault.Reason, fault.FaultString) == "" || !strings.Contains(m.raw, word) {
			t.Errorf("want a fault with %q, got %.1500s", word, m.raw)
		}
	}
	return m
}

func (c soapClient) createSequence() string {
	c.t.Helper()
	return c.call("", rmCreate(wsAnonymous, "")).Body.Content.Identifier
}

// subscribe takes MQTT filters.
func (c soapClient) subscribe(to *consumer, filters ...string) soapContent {
	c.t.Helper()
	return c.call("", soapSubscribe(to.URL, mqttDialect, strings.Join(filters, "\n"), "")).Body.Content
}

func soapClientRoute(subscription soapContent) string {
	return "clients/" + url.PathEscape(subscription.ClientID)
}
