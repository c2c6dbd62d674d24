package soapweb

import (
	"net/url"
	"strconv"

	"github.com/heirmq/heirmq/internal/soap"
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

func readQuery(text string) (query, error) {
	q := query{qos: 1}
	values, err := url.ParseQuery(text)
	if err != nil {
		return q, soap.Blame("the URL's query: %.200v", err)
	}
	for name, given := range values {
		value := given[0]
		switch {
		case len(given) > 1:
			return q, soap.Blame("the URL's parameter %.80q is given twice", name)
		case name == "topic":
			q.topic = value
		case name == "subscription":
			q.subscription = value
		case name == "acks":
			q.mailbox = value
		case name == "qos":
			if value != "0" && value != "1" && value != "2" {
				return q, soap.Blame("qos is 0, 1 or 2, not %.80q", value)
			}
			q.qos = value[0] - '0'
		case name == "retain":
			if q.retain, err = strconv.ParseBool(value); err != nil {
				return q, soap.Blame("retain is true or false, not %.80q", value)
			}
		case name != "wsdl" && name != "WSDL": // some toolkits post to where the WSDL came from
			return q, soap.Blame("the URL's parameter %.80q is unknown; %s takes topic, qos and retain", name, Path)
		}
	}
	return q, nil
}
