package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestSOAPNotifyReachesMQTT(t *testing.T) {
	inEachSOAP(t, func(t *testing.T, version soapVersion) {
		broker, web := startWeb(t)
		c, subscriber := version.client(t, web), broker.Connect(v5, "subscriber").Subscribe(2, "#")

		c.send("", soapNotify("p:line/1", `<reading unit="p:bar">2</reading>`, "b", "<h:Binary>AP8=</h:Binary>", "c", `<h:Text contentType="text/csv">1,&lt;</h:Text>`))
		first := subscriber.Take("line/1", `<reading xmlns:p="urn:plant" unit="p:bar">2</reading>`)
		expectSame(t, "its content type and QoS", []any{first.Properties.ContentType, first.QoS}, []any{"application/xml", byte(1)})
		subscriber.Take("b", "\x00\xff")
		expectSame(t, "a given content type", subscriber.Take("c", "1,<").Properties.ContentType, "text/csv")

		c.at("/soap?topic=ke%70t&qos=2&retain=true").send("", "<n:Notify><n:NotificationMessage><n:Message> on </n:Message></n:NotificationMessage></n:Notify>")
		expectSame(t, "the QoS", subscriber.Take("kept", "on").QoS, 2)
		broker.Connect(v5, "late").Subscribe(1, "kept").Take("kept", "on")
	})
}

func TestSOAPReadsItsURLAsPublishDoes(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory)
	c, subscriber := soap12.client(t, web), broker.Connect(v5, "subscriber").Subscribe(1, "#")
	const notify = "<n:Notify><n:NotificationMessage><n:Message>x</n:Message></n:NotificationMessage></n:Notify>"
	for query, topic := range map[string]string{"topic=a%20b": "a b", "topic=a;b=c&": "a;b=c", "topic=%252B%C3%A9&retain=FALSE": "%2Bé"} {
		web.Expect(http.StatusOK, http.MethodPost, "/publish?"+query, "x")
		subscriber.Take(topic, "x")
		c.at("/soap?"+query).send("", notify)
		subscriber.Take(topic, "x")
	}
	for query, cause := range map[string]string{
		"topic=a+b": "wildcard", "topic=a%2Bb": "wildcard", "topic=100%": "not percent-encoded", "topic=a&topic=b": "given twice",
		"topic=a&qos=+1": "+1", "topic=a&retain=true+": "true+", "topic=": "is empty",
	} {
		expectProblem(t, web.Do(http.MethodPost, "/publish?"+query, "x"), http.StatusBadRequest, cause)
		c.at("/soap?"+query).refused("", notify, cause)
	}
	subscriber.ExpectNothing()
}

func TestSOAPRefusals(t *testing.T) {
	inEachSOAP(t, func(t *testing.T, version soapVersion) {
		broker, web := startWeb(t, mqtttest.InMemory, withPasswordFile(t, "ann"), underACL(t, "user ann\ntopic open/#\n"), func(cfg *heirmq.Config) {
			cfg.Limits.MaxPacketSize, cfg.Web.SOAPMaxDepth, cfg.Web.SOAPMaxMessages = 4096, 8, 2
		})
		stranger, good := version.client(t, web), soapNotify("open/a", "good")
		c, subscriber := stranger.as("ann"), broker.Connect(v5, "subscriber", ownLogin("ann")).Subscribe(1, "open/#")

		expectFault(t, stranger.as("bob").post(http.StatusUnauthorized, c.envelope("", good)), "login is missing or wrong")
		expectFault(t, c.post(http.StatusRequestEntityTooLarge, c.envelope("", soapNotify("open/a", strings.Repeat("x", 4096)))), "limit of 4096 bytes")
		expectFault(t, c.post(c.senderStatus, `<!DOCTYPE e [<!ENTITY x "y">]>`+c.envelope("", good)), "no document type declaration")
		expectFault(t, c.post(500, `<Envelope xmlns="urn:soap-9"/>`), "s:VersionMismatch", "SupportedEnvelope")
		misunderstood := expectFault(t, c.post(500, c.envelope(`<a:MessageID>urn:m</a:MessageID><p:Lock e:mustUnderstand="true"/>`, good)), "s:MustUnderstand", "Lock")
		expectSame(t, "RelatesTo", misunderstood.Header.RelatesTo, "urn:m")

		c.refused("", soapNotify("open/a", "<a><b><c><d/></c></b></a>"), "limit of 8 elements")
		c.refused("", soapNotify("open/a", "1", "open/a", "2", "open/a", "3"), "3 messages are over the limit of 2")
		c.refused("", soapNotify("open/a", "first of two", "closed", "2"), "the ACL")
		c.refused("", soapNotify("open/*", "x"), "InvalidTopicExpressionFault")
		c.refused("", "<n:GetCurrentMessage/>", "wsa:ActionNotSupported", "GetCurrentMessage")
		c.refused(`<a:ReplyTo><a:Address>`+wsAddressing+`/none</a:Address></a:ReplyTo>`, soapNotify("closed", "x"), "the ACL")
		c.at("/soap?topic=open/a+b").refused("", "<n:Notify><n:NotificationMessage><n:Message>x</n:Message></n:NotificationMessage></n:Notify>", "wildcard")
		c.at("/soap?qos=3").refused("", good, "qos is 0, 1 or 2")
		c.at("/soap?retian=1").refused("", good, "retian")

		c.send("", good)
		subscriber.Take("open/a", "good")
	})
}

func TestSOAPRepliesGoWhereTheyAreAskedTo(t *testing.T) {
	inEachSOAP(t, func(t *testing.T, version soapVersion) {
		listed, unlisted := newConsumer(t, takesAnything), newConsumer(t, takesAnything)
		_, web := startWeb(t, calling(listed.URL))
		c, create := version.client(t, web), rmCreate(wsAnonymous, "")
		const id = "<a:MessageID>urn:m</a:MessageID>"
		addressing := func(m soapMessage) []string {
			return []string{m.Header.Action, m.Header.To, m.Header.RelatesTo, m.Header.Key}
		}

		expectSame(t, "an anonymous reply", addressing(c.call(id+soapReference("a:ReplyTo", wsAnonymous), create)),
			[]string{wsReliable + "/CreateSequenceResponse", "", "urn:m", "a:ReplyTo"})
		c.send(id+soapReference("a:ReplyTo", wsAddressing+"/none"), create)

		both := id + soapReference("a:ReplyTo", listed.URL+"/replies") + soapReference("a:FaultTo", listed.URL+"/faults")
		c.send(both, create)
		expectSame(t, "an addressed reply", addressing(listed.next()), []string{wsReliable + "/CreateSequenceResponse", listed.URL + "/replies", "urn:m", "a:ReplyTo"})
		c.send(both, rmAbout("CloseSequence", "urn:none"))
		expectSame(t, "an addressed fault", addressing(listed.next()), []string{wsReliable + "/fault", listed.URL + "/faults", "urn:m", "a:FaultTo"})
		c.refused(both, soapNotify("_x0024_heir/x", "202 would mean that it is safe"), "a reserved name")
		expectFault(t, listed.next(), "a reserved name")

		c.refused(soapReference("a:ReplyTo", unlisted.URL), create, "wsa:InvalidAddressingHeader", "wsa:ReplyTo", "web-allow-urls")
		c.refused(soapReference("a:FaultTo", unlisted.URL), create, "wsa:InvalidAddressingHeader", "wsa:FaultTo")
		c.refused(soapReference("a:FaultTo", unlisted.URL), "<n:Notify/>", "holds no")
		c.refused("", rmCreate(unlisted.URL, ""), "wsrm:CreateSequenceRefused", "web-allow-urls")
		c.refused("", soapSubscribe(unlisted.URL, mqttDialect, "#", ""), "SubscribeCreationFailedFault", "web-allow-urls")
		unlisted.change(func() { expectSame(t, "the calls to an unlisted server", len(unlisted.calls), 0) })
	})
}

func TestSOAPAddressedRepliesAreBounded(t *testing.T) {
	slow := newConsumer(t, takesAnything)
	_, web := startWeb(t, mqtttest.InMemory, calling(slow.URL))
	c, header, create := soap12.client(t, web), soapReference("a:ReplyTo", slow.URL), rmCreate(wsAnonymous, "")
	slow.change(func() { // it answers nothing meanwhile
		for range 64 {
			c.send(header, create)
		}
		expectFault(t, c.post(500, c.envelope(header, create)), "wsa:EndpointUnavailable", "limit of 64")
		c.createSequence()
	})
	mqtttest.Eventually(t, "room for a reply", func() bool {
		return web.Do(http.MethodPost, "/soap", c.envelope(header, create)).Status == http.StatusAccepted
	})
}
