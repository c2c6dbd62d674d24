package soapweb

import (
	"github.com/heirmq/heirmq/internal/edge/soap"
	"github.com/heirmq/heirmq/internal/edge/web"
)

// A query holds what WS-BaseNotification has no element for. Every toolkit lets
// its user set the URL, while few let them add a header.
type query struct {
	// topic is for the messages that name none.
	topic  string
	qos    byte
	retain bool
	// subscription and mailbox are in addresses that the broker has given out.
	subscription, mailbox string
}

func readQuery(text string) (q query, err error) {
	var qos, retain string
	for p, err := range web.Parameters(text) {
		switch {
		case err != nil:
		case p.Name == "topic":
			err = p.Once(&q.topic)
		case p.Name == "subscription":
			err = p.Once(&q.subscription)
		case p.Name == "acks":
			err = p.Once(&q.mailbox)
		case p.Name == "qos":
			err = p.Once(&qos)
		case p.Name == "retain":
			err = p.Once(&retain)
		case p.Name != "wsdl" && p.Name != "WSDL": // some toolkits post to where the WSDL came from
			err = p.Unknown("topic, qos and retain")
		}
		if err != nil {
			return q, blameURL(err)
		}
	}
	if q.qos, err = web.ParseQoS(qos); err == nil {
		q.retain, err = web.ParseSwitch("retain", retain)
	}
	if err != nil {
		return q, blameURL(err)
	}
	return q, nil
}

func blameURL(err error) error { return soap.Blame("the URL: %v", err) }
