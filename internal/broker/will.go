package broker

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// publishWill publishes the session's will, once [MQTT-3.1.2-10].
func (c *Session) publishWill(w *Worker) {
	will := c.Will
	c.Will, c.PassingTags = nil, c.PassingTags && !will.Retain
	c.TouchRecord(w)
	w.commitNow = true // until that is stored, a crash would have it published again
	w.routeWill(will, c, willAttempts)
}

func (c *Session) refuseWill(w *Worker) {
	w.Refuse(c.ClientID, c.Will.Topic, refuse.Denied)
	c.Will, w.commitNow = nil, true
	c.TouchRecord(w)
}

// willAttempts bounds how often an ACL hook that fails is asked about a will,
// which it is about once a second. Nobody is left to send the will again.
const willAttempts = 60

func (w *Worker) routeWill(will *session.Will, c *Session, attempts int) {
	b, publisher, rights := w.broker, c.ClientID, w.broker.rightsOf(&c.Subscriber)
	verdict := rules.MayPublish(rights, will.Topic)
	if c.User != "" && !c.Policy(b).MayKnow(c.User) { // removed while the will was delayed, or the broker down
		verdict = auth.Deny
	}
	switch {
	case verdict == auth.Allow:
	case verdict != auth.Deny && attempts > 0:
		b.willsAwaited++
		rights.Await(auth.Write, will.Topic, func() {
			b.Update(func(w *Worker) {
				if b.willsAwaited--; !b.closed {
					w.routeWill(will, c, attempts-1)
				}
			})
		})
		return
	default:
		w.Refuse(publisher, will.Topic, refuse.For(verdict))
		return
	}

	m := message.Message{
		Topic: will.Topic, Payload: will.Payload, Properties: will.Properties,
		Publisher: publisher, QoS: will.QoS, Retain: will.Retain,
	}
	if will.HasExpiry {
		m.Expires = w.now.AddSeconds(will.ExpirySeconds)
	}
	w.announce(&m, fromClient)
}
