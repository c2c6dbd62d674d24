package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestSOAPSequenceFromCreationToTermination(t *testing.T) {
	inEachSOAP(t, func(t *testing.T, version soapVersion) {
		broker, web := startWeb(t, withPasswordFile(t, "ann", "bob"))
		c := version.client(t, web).as("ann")
		broker.Connect(v5, "subscriber", ownLogin("ann"), mqtttest.Persistent).Subscribe(1, "t").Disconnect()

		created := c.call("", rmCreate(wsAnonymous, "<rm:Expires>PT00H10M00S</rm:Expires><rm:Offer><rm:Identifier>urn:back</rm:Identifier></rm:Offer>"))
		id := created.Body.Content.Identifier
		expectSame(t, "the granted time", created.Body.Content.Expires, "PT600S")
		expectSame(t, "whether the offer is accepted", strings.Contains(created.raw, "Accept"), false)
		expect := func(m soapMessage, ranges string) {
			t.Helper()
			expectSame(t, "the acknowledgement", m.acknowledged(), ranges)
		}

		asked := c.call(rmAbout("AckRequested", id), "")
		expect(asked, "none")
		expectSame(t, "its headers", []string{asked.Header.Action, asked.Header.Key}, []string{wsReliable + "/SequenceAcknowledgement", "rm:AcksTo"})
		expect(c.call(rmNumber(id, 1), soapNotify("t", "1")), "1-1")
		expect(c.call(rmNumber(id, 3)+rmAbout("AckRequested", id), soapNotify("t", "3a", "t", "3b")), "1-1 3-3")
		broker.Restart()
		expect(c.call(rmNumber(id, 1), soapNotify("t", "a repeat")), "1-1 3-3")
		c.refused(rmNumber(id, 2), soapNotify("_x0024_heir/x", "refused"), "a reserved name")
		expect(c.call(rmNumber(id, 2), soapNotify("t", "2")), "1-3")
		expect(c.call(rmNumber(id, 5), soapNotify("t", "5")), "1-3 5-5")

		c.as("bob").refused(rmNumber(id, 4), soapNotify("t", "another's"), "wsrm:UnknownSequence")
		c.refused(rmNumber(id, 1<<63), soapNotify("t", "too far"), "wsrm:MessageNumberRollover")
		expect(c.call("", rmAbout("CloseSequence", id)), "1-3 5-5 final")
		expect(c.refused(rmNumber(id, 6), soapNotify("t", "too late"), "wsrm:SequenceClosed", id), "1-3 5-5 final")
		expect(c.call("", rmAbout("TerminateSequence", id)), "1-3 5-5 final")
		c.refused(rmAbout("AckRequested", id), "", "wsrm:UnknownSequence", id)
		c.refused("", rmAbout("TerminateSequence", strings.Repeat("x", 300)), "wsrm:UnknownSequence")
		c.send(rmAbout("AckRequested", id), soapNotify("t", "last"))

		subscriber := broker.Connect(v5, "subscriber", ownLogin("ann"), mqtttest.Persistent)
		for _, text := range []string{"1", "2", "3a", "3b", "5", "last"} {
			subscriber.Take("t", text)
		}
	})
}

func TestSOAPAcknowledgementsGoToAcksTo(t *testing.T) {
	acks := newConsumer(t, takesAnything)
	_, web := startWeb(t, calling(acks.URL))
	c := soap11.client(t, web)
	id := c.call("", rmCreate(acks.URL, "")).Body.Content.Identifier

	c.send(rmNumber(id, 2), soapNotify("t", "2"))
	ack := acks.next()
	expectSame(t, "the acknowledgement", []string{ack.acknowledged(), ack.Header.To, ack.Header.Key}, []string{"2-2", acks.URL, "rm:AcksTo"})
	c.send(rmNumber(id, 1), soapNotify("t", "1"))
	expectSame(t, "the next", acks.next().acknowledged(), "1-2")
	c.send(rmAbout("AckRequested", id), "")
	expectSame(t, "one that was asked for", acks.next().acknowledged(), "1-2")
}

func TestSOAPSequenceLimits(t *testing.T) {
	broker, web := startWeb(t, func(cfg *heirmq.Config) { cfg.Limits.MaxSequencesPerUser, cfg.Limits.MaxHeldMessages = 2, 1 })
	c, subscriber := soap12.client(t, web), broker.Connect(v5, "subscriber").Subscribe(1, "t")
	c.refused("", rmCreate(wsAnonymous, "<rm:Expires>60</rm:Expires>"), "wsrm:CreateSequenceRefused", "neither a duration")
	c.refused("", rmCreate(wsAddressing+"/none", ""), "wsrm:CreateSequenceRefused")

	id := c.createSequence()
	c.call(rmNumber(id, 2), soapNotify("t", "held"))
	full := expectFault(t, c.post(http.StatusInternalServerError, c.envelope(rmNumber(id, 3), soapNotify("t", "3"))), "s:Receiver", "gap")
	expectSame(t, "the acknowledgement", full.acknowledged(), "2-2")

	brief := c.call("", rmCreate(wsAnonymous, "<rm:Expires>PT1S</rm:Expires>")).Body.Content.Identifier
	c.call(rmNumber(brief, 2), soapNotify("t", "released by the expiry"))
	c.refused("", rmCreate(wsAnonymous, ""), "wsrm:CreateSequenceRefused", "limit")
	subscriber.Take("t", "released by the expiry")
	c.refused(rmNumber(brief, 1), soapNotify("t", "1"), "wsrm:UnknownSequence")
}

func TestSOAPNumberedRequestsTakeEffectOnce(t *testing.T) {
	to := newConsumer(t, acksInReplies)
	broker, web := startWeb(t, calling(to.URL))
	c := soap12.client(t, web)
	id, subscribe := c.createSequence(), soapSubscribe(to.URL, mqttDialect, "t", "")

	first, again := c.call(rmNumber(id, 1), subscribe), c.call(rmNumber(id, 1), subscribe)
	expectSame(t, "the repeat's answer", again.Body.Content, first.Body.Content)
	manager := c.at(first.Body.Content.Subscription)
	manager.call(rmNumber(id, 2), soapRenew("2090-01-01T00:00:00Z"))
	manager.call(rmNumber(id, 3), soapRenew("2091-01-01T00:00:00Z"))
	expectSame(t, "the end after a late repeat", manager.call(rmNumber(id, 2), soapRenew("2090-01-01T00:00:00Z")).Body.Content.TerminationTime, "2091-01-01T00:00:00Z")
	expectSame(t, "the acknowledgement", c.call(rmNumber(id, 4), soapNotify("t", "1")).acknowledged(), "1-4")
	broker.Connect(v5, "").Publish("t", "2", 1)
	to.take("1", "2")

	manager.call(rmNumber(id, 5), "<n:Unsubscribe/>")
	manager.call(rmNumber(id, 5), "<n:Unsubscribe/>")
	c.refused(rmNumber(id, 1), subscribe, "ResourceUnknownFault")
}
