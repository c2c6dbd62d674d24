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
	// Unmarked is a repeat among a client and its successor that does not say so.
	Unmarked Breach = "unmarked"
	// Misrouted is a delivery to a client that did not have the publisher's tag.
	Misrouted Breach = "misrouted"
	// Invented is a delivery of what nobody had sent.
	Invented Breach = "invented"
	// TwoOwners is a connection that had a message acknowledged or delivered, though
	// that was sent after a later connection of its client had been accepted.
	TwoOwners Breach = "two owners"
)

// A Violation is the first case of a breach for one client or team, and topic.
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
	// copied holds the messages that were sent again at QoS 1, which a broker may route twice.
	copied map[Message]bool
	// furthest is, for each client and topic, the delivery of the latest message that was owed.
	furthest map[orderKey]int
	// moves are the Moving and Moved events of each team.
	moves map[Team][]int

	dialed map[Visit]int
	// owners holds, for each client, the CONNACKs that no later connection has superseded.
	// deposed gives, for a connection, the CONNACK that superseded it.
	owners  map[string][]int
	deposed map[Visit]int
}

type passage struct {
	serial  int64
	message Message
}

type inboxKey struct{ client, topic string }

type orderKey struct{ client, topic, term string }

// An inbox is what one client, or one team, got on one topic.
type inbox struct {
	// subscribed is none until there is such an event.
	subscribed int
	// delivered is the first delivery of each number, and unmarked the first that passed for that.
	delivered, unmarked map[uint32]int
}

const none = -1

func (h History) replay() *checker {
	c := &checker{
		history: h, sent: map[Message]int{}, acknowledged: map[Message]int{}, sentOn: map[passage]int{},
		inboxes: map[inboxKey]*inbox{}, subscribers: map[string][]string{},
		copied: map[Message]bool{}, furthest: map[orderKey]int{}, moves: map[Team][]int{},
		dialed: map[Visit]int{}, owners: map[string][]int{}, deposed: map[Visit]int{},
	}
	// A message can be delivered before its publisher has the acknowledgement.
	for at, event := range h {
		switch event.Kind {
		case Sent:
			_, again := c.sent[event.Message]
			c.copied[event.Message] = again && event.QoS < 2
			keepFirst(c.sent, event.Message, at)
		case Acknowledged:
			keepFirst(c.acknowledged, event.Message, at)
		case Moving, Moved:
			c.moves[event.Visit.Team] = append(c.moves[event.Visit.Team], at)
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
				c.subscribers[event.Message.Topic] = append(c.subscribers[event.Message.Topic], event.Visit.receiver())
			}
		case Sent:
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
	key := inboxKey{event.Visit.receiver(), event.Message.Topic}
	if c.inboxes[key] == nil {
		c.inboxes[key] = &inbox{subscribed: none, delivered: map[uint32]int{}, unmarked: map[uint32]int{}}
	}
	return c.inboxes[key]
}

// onAccepted counts a connection as superseded only if it was accepted before the new one
// was dialed. If two attempts overlap, a client cannot tell which the broker took last.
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
	if !known || sent > at {
		c.report(Invented, client, message, at)
		return
	}
	c.checkOwner(at, sent)
	box := c.inbox(event)
	first, repeated := box.delivered[message.Number]
	keepFirst(box.delivered, message.Number, at)
	if event.Visit.Team.Bond == BySuccession {
		c.checkMark(at, box)
	} else if repeated && event.QoS == 2 {
		c.report(Doubled, event.Visit.receiver(), message, sent, first, at)
	}
	if event.Visit.Team.Bond == ByTag {
		c.checkTag(at)
	}
	if !repeated && c.owed(box, message) {
		c.checkOrder(at)
	}
}

// checkOrder judges each member of a team by itself, since they work side by side.
func (c *checker) checkOrder(at int) {
	event := c.history[at]
	client, message, bond := event.Visit.Client, event.Message, event.Visit.Team.Bond
	// A group passes one member's backlog to the next, and two copies may go to two members.
	if bond == ByGroup || bond != "" && c.copied[message] {
		return
	}
	key := orderKey{client: client, topic: message.Topic}
	if event.Visit.Team.Scattered {
		key.term = event.Term
	}
	furthest, begun := c.furthest[key]
	switch later := c.history[furthest].Message; {
	case !begun || later.Number < message.Number:
		c.furthest[key] = at
	case bond == BySuccession && event.Marked: // What a successor gives back comes after newer messages.
	default:
		c.report(Reordered, client, message, c.acknowledged[message], c.acknowledged[later], furthest, at)
	}
}

// checkMark allows one delivery without a mark. It need not be the first in the
// history, since a client may read it after its successor has read the repeat.
func (c *checker) checkMark(at int, box *inbox) {
	event := c.history[at]
	if event.Marked || event.Dup && event.QoS == 1 || c.copied[event.Message] {
		return
	}
	if first, repeated := box.unmarked[event.Message.Number]; repeated {
		c.report(Unmarked, event.Visit.receiver(), event.Message, c.sent[event.Message], first, at)
	}
	keepFirst(box.unmarked, event.Message.Number, at)
}

// checkTag judges a message that was sent and acknowledged while no move of the tag was
// under way.
func (c *checker) checkTag(at int) {
	event := c.history[at]
	message, moves := event.Message, c.moves[event.Visit.Team]
	acknowledged, known := c.acknowledged[message]
	next, _ := slices.BinarySearch(moves, c.sent[message])
	if !known || c.copied[message] || next == 0 || next < len(moves) && moves[next] < acknowledged {
		return
	}
	if last := c.history[moves[next-1]]; last.Kind == Moved && last.Visit.Client != event.Visit.Client {
		c.report(Misrouted, event.Visit.Client, message, moves[next-1], c.sent[message], acknowledged, at)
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
