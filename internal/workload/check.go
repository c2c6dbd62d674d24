package workload

import (
	"fmt"
	"slices"
)

// A Breach is a way to break the promise.
type Breach string

// The breaches that a history can show.
const (
	// Lost is an acknowledged message that a subscriber was owed and did not get.
	Lost Breach = "lost"
	// Reordered is one that first came after a later one of its publisher.
	Reordered Breach = "reordered"
	// Doubled is a second delivery at QoS 2.
	Doubled Breach = "doubled"
	// Invented is a delivery of what nobody had sent.
	Invented Breach = "invented"
	// TwoOwners is a connection that had a message acknowledged or delivered, though
	// that was sent after a later connection of its client had been accepted.
	TwoOwners Breach = "two owners"
)

// A Violation is the first case of a breach for one client and topic.
type Violation struct {
	Breach  Breach
	Client  string
	Message Message
	// Cases counts it and those that followed.
	Cases int
	// Evidence is the events that show it, in their order.
	Evidence History
}

func (v Violation) Error() string {
	text := fmt.Sprintf("%s: %s at %s, the first of %d", v.Breach, v.Message, v.Client, v.Cases)
	for _, event := range v.Evidence {
		text += "\n\t" + event.String()
	}
	return text
}

// Check judges a history after which no more deliveries are due.
func (h History) Check() []Violation {
	c := h.replay()
	c.findLosses()
	return c.violations
}

// CheckSoFar judges a history that goes on, in which nothing counts as lost yet.
func (h History) CheckSoFar() []Violation { return h.replay().violations }

// A checker refers to events by their places in the history.
type checker struct {
	history    History
	violations []Violation

	// sent and acknowledged are the first such event for each message.
	sent, acknowledged map[Message]int
	sentOn             map[passage]int
	inboxes            map[inboxKey]*inbox
	subscribers        map[string][]string // by topic

	dialed map[Visit]int
	// owners are the CONNACKs of each client that none has superseded, and deposed
	// is the CONNACK that superseded a visit.
	owners  map[string][]int
	deposed map[Visit]int
}

type passage struct {
	serial  int64
	message Message
}

type inboxKey struct{ client, topic string }

// An inbox is what one client got on one topic.
type inbox struct {
	// subscribed and furthest are none until there is such an event. Furthest is
	// the delivery of the latest message that the client was owed.
	subscribed, furthest int
	delivered            map[uint32]int
}

const none = -1

func (h History) replay() *checker {
	c := &checker{
		history: h, sent: map[Message]int{}, acknowledged: map[Message]int{}, sentOn: map[passage]int{},
		inboxes: map[inboxKey]*inbox{}, subscribers: map[string][]string{},
		dialed: map[Visit]int{}, owners: map[string][]int{}, deposed: map[Visit]int{},
	}
	// A message can be delivered before its publisher has the acknowledgement.
	for at, event := range h {
		if event.Kind == Acknowledged {
			keepFirst(c.acknowledged, event.Message, at)
		}
	}
	for at, event := range h {
		switch event.Kind {
		case Dialed:
			c.dialed[event.Visit] = at
		case Accepted:
			c.onAccepted(at, event.Visit)
		case Subscribed:
			if box := c.inbox(event); box.subscribed == none {
				box.subscribed = at
				c.subscribers[event.Message.Topic] = append(c.subscribers[event.Message.Topic], event.Visit.Client)
			}
		case Sent:
			keepFirst(c.sent, event.Message, at)
			keepFirst(c.sentOn, passage{event.Visit.Serial, event.Message}, at)
		case Acknowledged:
			c.checkOwner(at, c.sentOn[passage{event.Visit.Serial, event.Message}])
		case Delivered:
			c.onDelivered(at, event)
		}
	}
	return c
}

func keepFirst[K comparable](places map[K]int, key K, at int) {
	if _, known := places[key]; !known {
		places[key] = at
	}
}

func (c *checker) inbox(event Event) *inbox {
	key := inboxKey{event.Visit.Client, event.Message.Topic}
	if c.inboxes[key] == nil {
		c.inboxes[key] = &inbox{subscribed: none, furthest: none, delivered: map[uint32]int{}}
	}
	return c.inboxes[key]
}

// onAccepted deposes only those that were accepted before this one was dialed. Of
// two that overlap, a client cannot tell which the broker took last.
func (c *checker) onAccepted(at int, visit Visit) {
	rest := slices.DeleteFunc(c.owners[visit.Client], func(accepted int) bool {
		earlier := accepted < c.dialed[visit]
		if earlier {
			c.deposed[c.history[accepted].Visit] = at
		}
		return earlier
	})
	c.owners[visit.Client] = append(rest, at)
}

func (c *checker) checkOwner(served, sent int) {
	event := c.history[served]
	if successor, deposed := c.deposed[event.Visit]; deposed && sent > successor {
		c.report(TwoOwners, event.Visit.Client, event.Message, successor, sent, served)
	}
}

// owed reports whether the promise covers a message for an inbox.
func (c *checker) owed(box *inbox, message Message) bool {
	_, acknowledged := c.acknowledged[message]
	return acknowledged && box.subscribed != none && box.subscribed < c.sent[message]
}

func (c *checker) onDelivered(at int, event Event) {
	client, message := event.Visit.Client, event.Message
	sent, known := c.sent[message]
	if !known {
		c.report(Invented, client, message, at)
		return
	}
	c.checkOwner(at, sent)
	box := c.inbox(event)
	if first, repeated := box.delivered[message.Number]; repeated {
		if event.QoS == 2 {
			c.report(Doubled, client, message, sent, first, at)
		}
		return
	}
	box.delivered[message.Number] = at
	switch {
	case !c.owed(box, message):
	case box.furthest != none && c.history[box.furthest].Message.Number > message.Number:
		later := c.history[box.furthest].Message
		c.report(Reordered, client, message, c.acknowledged[message], c.acknowledged[later], box.furthest, at)
	default:
		box.furthest = at
	}
}

func (c *checker) findLosses() {
	for at, event := range c.history {
		message := event.Message
		if event.Kind != Acknowledged || c.acknowledged[message] != at {
			continue
		}
		for _, client := range c.subscribers[message.Topic] {
			box := c.inboxes[inboxKey{client, message.Topic}]
			if _, delivered := box.delivered[message.Number]; !delivered && c.owed(box, message) {
				c.report(Lost, client, message, c.sent[message], at)
			}
		}
	}
}

func (c *checker) report(breach Breach, client string, message Message, evidence ...int) {
	for i := range c.violations {
		if v := &c.violations[i]; v.Breach == breach && v.Client == client && v.Message.Topic == message.Topic {
			v.Cases++
			return
		}
	}
	v := Violation{Breach: breach, Client: client, Message: message, Cases: 1}
	slices.Sort(evidence)
	for _, at := range evidence {
		v.Evidence = append(v.Evidence, c.history[at])
	}
	c.violations = append(c.violations, v)
}
