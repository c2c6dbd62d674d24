package dataimport

import (
	"cmp"
	"slices"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/cli/mosquittodb"
)

// Mosquitto routes a QoS 2 message when its PUBREL comes, and HeirMQ when its PUBLISH does. So those
// that are between the two are routed here. Their publishers' sessions keep the packet ids, by which
// the broker answers a repeat or a PUBREL without routing anything.

// routed is an entry without its message, which is read again when its session is written.
type routed struct {
	number mosquittodb.MessageNumber
	via    *session.Via
	qos    byte
	retain bool
}

// routeIncoming returns the topics for which such a message is the one to retain.
func (c *conversion) routeIncoming(clients []*client) (retained map[string]mosquittodb.MessageNumber, _ error) {
	type incoming struct {
		mosquittodb.Delivery
		publisher string
	}
	var all []incoming
	for _, each := range clients { // even one that is left out, since it has had its PUBREC
		for _, d := range each.saved.Incoming {
			all = append(all, incoming{d, each.saved.ID})
		}
	}
	if len(all) == 0 {
		return nil, nil
	}
	slices.SortFunc(all, func(a, b incoming) int { return cmp.Compare(a.Message, b.Message) })
	index, route := indexOf(clients), new(routing.Route[*client])
	retained = make(map[string]mosquittodb.MessageNumber)
	for _, d := range all {
		m, why, err := c.load(d.Message)
		if err != nil {
			return nil, err
		}
		if why = cmp.Or(why, c.expiryOf(m)); why != "" {
			c.leaveOut(KindMessage, why, m.Topic, 1)
			continue
		}
		if c.Incoming++; d.Retain {
			retained[m.Topic] = d.Message
		}
		route.LookUp(index, d.publisher, nil, m.Topic, false)
		targets := route.Targets
		for i := range route.Pools {
			if member := route.Pools[i].Next(m); member != nil {
				targets = append(targets, member.Target(m.Topic))
			}
		}
		for _, t := range targets {
			t.Client.routed = append(t.Client.routed, routed{d.Message, t.Via, min(t.QoS, m.QoS), d.Retain && t.KeepRetain})
		}
	}
	return retained, nil
}

func indexOf(clients []*client) *routing.Index[*client] {
	index := new(routing.Index[*client])
	for _, each := range clients {
		for _, s := range each.subscriptions.Sorted() {
			if s.Shared() {
				index.ListShared(s, false, routing.RoundRobin)
			} else {
				index.List(s, routing.Stance{})
			}
		}
	}
	return index
}

// These make it a [routing.Client]. The broker asks the ACL when it sends a message.

func (c *client) ID() string                { return c.saved.ID }
func (*client) Tags() (none tag.Set)        { return none }
func (*client) MayRead(string) auth.Verdict { return auth.Allow }
func (*client) Elsewhere() bool             { return false }
func (*client) OlderThan(*client) bool      { return false }
func (*client) Replaced() bool              { return false }
func (*client) HasConsumer() bool           { return false }
func (c *client) Load() int                 { return len(c.routed) }
