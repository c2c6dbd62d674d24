// Package explain tells operators what would come of a message, for each subscription that
// matches its topic. It publishes nothing.
package explain

import (
	"cmp"
	"context"
	"fmt"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Ruling is a decision, which is only a guess if it is Referred to the node of that session.
type Ruling struct {
	routing.Decision
	Referred session.ID
	// Plain is set if no other node knows the session.
	Plain bool
}

// Route routes a message without publishing it, and tells what would come of it for each
// subscription that matches its topic, which must be valid. Unless user is set, the
// publisher has the rights of its session.
func Route(ctx context.Context, b *broker.Broker, m *message.Message, user *string) (refused refuse.Reason, rulings []Ruling, err error) {
	err = enquire(ctx, b, m, func(q *inquiry) { refused, rulings = q.run(b, user) })
	return refused, rulings, err
}

// Referred decides for subscriptions that another node has referred to this one.
// Find gives each, under the state lock. The decision is nil where it gives no session, and
// zero where the subscription has gone meanwhile.
func Referred(ctx context.Context, b *broker.Broker, m *message.Message, count int, find func(i int) (_ *broker.Session, filter string)) ([]*routing.Decision, error) {
	var decisions []*routing.Decision
	err := enquire(ctx, b, m, func(q *inquiry) {
		route := q.LookUp(m.Publisher, m.Topic)
		decisions = make([]*routing.Decision, count)
		for i := range decisions {
			if c, filter := find(i); c != nil {
				decisions[i] = new(routing.Decision)
				if s := c.Listed(filter); s != nil {
					*decisions[i] = q.JudgeTarget(route.TargetOf(s))
				}
			}
		}
	})
	return decisions, err
}

// enquire makes passes until none has to wait for the ACL hook.
func enquire(ctx context.Context, b *broker.Broker, m *message.Message, pass func(*inquiry)) error {
	// An ACL hook may have to be asked about the publisher, then the
	// subscribers, and then their successors.
	const rounds = 4
	for round := 1; ; round++ {
		inquiry := inquiry{message: m}
		b.View(func(w *broker.Worker) {
			inquiry.Worker = w
			pass(&inquiry)
		})
		if len(inquiry.asked) == 0 || round == rounds {
			return nil
		}
		for _, answered := range inquiry.asked {
			select {
			case <-answered:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// An inquiry is one pass over the subscriptions.
type inquiry struct {
	*broker.Worker
	message *message.Message
	// asked holds a channel for each question put to the ACL hook.
	asked []chan struct{}
	// referred is the remote session that has just been judged, if its node should be asked.
	referred session.ID
}

func (q *inquiry) check(rights *auth.Rights, action auth.Action, verdict auth.Verdict) auth.Verdict {
	if verdict == auth.Pending {
		answered := make(chan struct{})
		rights.Await(action, q.message.Topic, func() { close(answered) })
		q.asked = append(q.asked, answered)
	}
	return verdict
}

func (q *inquiry) mayRead(c *broker.Subscriber) bool {
	return q.check(c.Rights(), auth.Read, c.MayRead(q.message.Topic)) != auth.Deny
}

func (q *inquiry) StanceOf(s *broker.Subscriber) routing.Stance { return s.Stance(q.Worker) }

func (q *inquiry) JudgePassedOver(s *broker.Subscriber) routing.Decision {
	switch {
	case !q.mayRead(s):
		return routing.Denied()
	case !s.Online():
		return routing.Withheld("offline", "the client is offline, so another member of its group gets the message")
	}
	return routing.Withheld("other_member", "another member of its group gets the next message")
}

func (q *inquiry) judgeRemote(r *broker.RemoteSession, qos byte) routing.Decision {
	switch node, absence := r.Home.Describe(); {
	case absence == "":
		q.referred = r.SessionID.Base()
		return routing.Delivered("sent", fmt.Sprintf("it goes to the client's node %q", node))
	case !q.mayRead(&r.Subscriber):
		return routing.Denied()
	case qos == 0:
		return routing.Withheld("offline", fmt.Sprintf("the client's node %q is %s, and QoS 0 is not queued", node, absence))
	default:
		return routing.Delivered("queued", fmt.Sprintf("the client's node %q is %s, so the message waits for it", node, absence))
	}
}

func (q *inquiry) run(b *broker.Broker, user *string) (refuse.Reason, []Ruling) {
	m, settings := q.message, q.Settings()
	var rights *auth.Rights
	switch c := b.Find(m.Publisher); {
	case c == nil:
		rights = settings.Policy.Rights(m.Publisher, *cmp.Or(user, new(string)))
	case user != nil:
		rights = c.Policy(b).Rights(m.Publisher, *user)
	default:
		rights = c.Rights()
	}
	refused := refuse.For(q.check(rights, auth.Write, rules.MayPublish(rights, m.Topic)))
	if settings.RefusesTopic(m.Topic, nil) {
		refused = refuse.Control
	}
	if refused == refuse.None {
		refused = q.CheckRoom(m)
	}
	var rulings []Ruling
	q.LookUp(m.Publisher, m.Topic).Explain(m, q, func(c *broker.Subscriber, d routing.Decision) {
		rulings, q.referred = append(rulings, Ruling{Decision: d, Referred: q.referred, Plain: c.Plain()}), session.ID{}
	})
	return refused, rulings
}

func (q *inquiry) JudgeTarget(t routing.Target[*broker.Subscriber]) routing.Decision {
	c, qos := t.Client.Local(), min(q.message.QoS, t.QoS)
	if c == nil {
		return q.judgeRemote(t.Client.Remote(), qos)
	}
	if !q.mayRead(t.Client) {
		if qos > 0 && q.Disputed() && c.Rights().FileDenies(q.message.Topic) {
			return routing.Withheld("set_aside", "this node's ACL denies it, but another node's differs, so it waits until they agree")
		}
		return routing.Denied()
	}
	switch f := c.Forecast(q.Worker, &session.Entry{Message: q.message, Via: t.Via, QoS: qos}); {
	case f.Dropped && f.Reason == session.DropOffline:
		return routing.Withheld("offline", "the client is offline, and QoS 0 is not queued")
	case f.Dropped && f.Reason == session.DropSlow:
		return routing.Withheld("slow", "the client is not reading, and its limit of unsent QoS 0 is reached")
	case f.Dropped:
		return routing.Withheld("too_large", "the message is over the client's Maximum Packet Size")
	case f.Heir != nil:
		return q.judgeInheritance(f.Heir, f.Obstacle)
	case f.Full:
		return routing.Delivered("queue_full", "the client's queue is full, so its oldest message is dropped to make room")
	case c.Online():
		return routing.Delivered("sent", fmt.Sprintf("the client is online and gets it at QoS %d", qos))
	case c.Participant() != nil && c.Participant().NeedsHeir():
		return routing.Delivered("queued", "the client has failed and no successor qualifies, so the message waits in its queue")
	}
	return routing.Delivered("queued", "the client is offline, so the message waits in its queue")
}

func (q *inquiry) judgeInheritance(heir *broker.Session, obstacle string) (d routing.Decision) {
	switch {
	case obstacle != "":
		d = routing.Withheld("set_aside", fmt.Sprintf("it is set aside, because successor %q %s", heir.ClientID, obstacle))
	case !q.mayRead(&heir.Subscriber):
		d = routing.Withheld("set_aside", fmt.Sprintf("it is set aside, because the ACL does not let successor %q read the topic", heir.ClientID))
	default:
		d = routing.Delivered("inherited", fmt.Sprintf("successor %q stands in for the client", heir.ClientID))
	}
	d.Successor = heir.ClientID
	return d
}
