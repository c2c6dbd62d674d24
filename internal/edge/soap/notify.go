package soap

import (
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const notificationActions = "http://docs.oasis-open.org/wsn/bw-2"

// XMLType is the content type of a message that came as an XML element.
const XMLType = "application/xml"

// A Notification is one message, in MQTT's terms.
type Notification struct {
	// Topic is empty if the sender named none.
	Topic       string
	Payload     []byte
	ContentType string
	// Text says that the sender gave the payload as text or XML, so it is UTF-8.
	Text bool
}

// Notify is a request to publish.
type Notify struct{ Messages []Notification }

func (*Notify) action() string { return notificationActions + "/NotificationConsumer/Notify" }

func readNotify(body *element, limits Limits) (Body, *Fault) {
	holders := slices.Collect(body.all(nsNotification, "NotificationMessage"))
	switch {
	case len(holders) == 0:
		return nil, Blame("the Notify holds no wsnt:NotificationMessage")
	case len(holders) > limits.Messages:
		return nil, Blame("%d messages are over the limit of %d in one Notify", len(holders), limits.Messages)
	}
	notify := &Notify{Messages: make([]Notification, len(holders))}
	limit, gained := baseGainBytes+gainBytesPerMessage*len(holders), 0
	for i, holder := range holders {
		n, fault := readContent(holder.child(nsNotification, "Message"))
		if expression := holder.child(nsNotification, "Topic"); fault == nil && expression != nil {
			n.Topic, fault = readTopic(expression)
		}
		if fault != nil {
			return nil, fault
		}
		if gained += max(len(n.Payload)-len(holder.source), 0); gained > limit {
			return nil, Blame("the namespace declarations to be copied into the messages are over the limit of %d bytes", limit)
		}
		notify.Messages[i] = n
	}
	return notify, nil
}

func readContent(message *element) (Notification, *Fault) {
	switch {
	case message == nil:
		return Notification{}, Blame("a NotificationMessage has no wsnt:Message")
	case len(message.children) == 0:
		return Notification{Payload: []byte(message.value()), Text: true}, nil
	case len(message.children) > 1 || message.value() != "":
		return Notification{}, Blame("a wsnt:Message holds one element, or text alone")
	}
	content := message.children[0]
	if content.name.Space != nsHeir {
		return Notification{Payload: content.standalone(""), ContentType: XMLType, Text: true}, nil
	}
	n := Notification{ContentType: content.attribute("", "contentType")}
	if len(n.ContentType) <= maxURIBytes*len("_x0000_") { // a longer one cannot come within the limit
		n.ContentType = unescape(n.ContentType)
	}
	switch {
	case len(n.ContentType) > maxURIBytes || strings.ContainsRune(n.ContentType, 0):
		return n, Blame("a contentType is at most %d bytes, without U+0000", maxURIBytes)
	case len(content.children) > 0:
		return n, Blame("heir:Text and heir:Binary hold no elements; put XML straight into wsnt:Message")
	case content.name.Local == "Text":
		n.Payload, n.Text = content.text, true
	case content.name.Local == "Binary":
		var err error
		if n.Payload, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(string(content.text)), "")); err != nil {
			return n, Blame("heir:Binary: %v", err)
		}
	default:
		return n, Blame("%s is neither heir:Text nor heir:Binary", describe(content.name))
	}
	return n, nil
}

// Delivery is a Notify that brings one MQTT message to a subscriber.
type Delivery struct {
	// Subscription is the subscription's address, if it has one.
	Subscription string
	Expression   Expression
	Topic        string
	Payload      []byte
	ContentType  string
	Retained     bool
	Properties   []packet.UserProperty
}

func (*Delivery) action() string { return (*Notify)(nil).action() }

func (d *Delivery) write(w *writer) {
	w.open("wsnt:Notify")
	w.open("wsnt:NotificationMessage")
	if d.Subscription != "" {
		Reference{Address: d.Subscription}.write(w, "wsnt:SubscriptionReference")
	}
	d.Expression.writeTopic(w, d.Topic)
	w.open("wsnt:Message")
	var attributes []string
	if d.ContentType != "" {
		attributes = append(attributes, "contentType", escapeLine(d.ContentType))
	}
	if d.Retained {
		attributes = append(attributes, "retained", "true")
	}
	if text := string(d.Payload); utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !isXML(r) }) {
		w.leaf("heir:Text", text, attributes...)
	} else {
		w.leaf("heir:Binary", base64.StdEncoding.EncodeToString(d.Payload), attributes...)
	}
	w.close()
	w.close()
	// The schema leaves room for extensions here, and not in a NotificationMessage.
	for _, property := range d.Properties {
		w.leaf("heir:Property", escapeLine(property.Value), "name", escapeLine(property.Name))
	}
	w.close()
}
