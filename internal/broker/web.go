package broker

import (
	"context"
	"errors"

	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Web clients are sessions whose ids have these prefixes, which MQTT clients cannot take.
const (
	// StreamPrefix starts them all. An event stream's own id follows it directly.
	StreamPrefix = "$web/"
	// HookPrefix is for operators' webhooks, to which no ACL applies.
	HookPrefix = StreamPrefix + "hook/"
	// SOAPPrefix is for SOAP subscriptions.
	SOAPPrefix = StreamPrefix + "soap/"
	// publisherPrefix and a user's name make the publisher of all that the user
	// posts. It has tags, bans and traces, but no session.
	publisherPrefix = StreamPrefix + "user/"
	sequencePrefix  = StreamPrefix + "sequence/"
)

// enlistWeb lists a session that is a sequence or has an endpoint.
func (b *Broker) enlistWeb(c *client) {
	if c.left() || c.Ended { // the sequence has gone on or ended, and its records go with the rest
		c.Inbound = nil
	}
	if c.Inbound != nil {
		b.sequences.add(c)
	}
	if c.Endpoint != nil {
		b.restoreEndpoint(c)
	}
}

// delistWeb undoes enlistWeb, if that is still to do.
func (b *Broker) delistWeb(c *client) {
	if c.Inbound != nil {
		b.sequences.remove(c)
	}
	if c.Endpoint != nil {
		b.endpoints.remove(c)
	}
}

// endWeb is the web's part in the end of a session, whatever has caused it.
func (w *Worker) endWeb(c *client) {
	if c.Inbound != nil {
		w.flushSequence(c)
	}
	w.broker.delistWeb(c)
	c.Inbound, c.Endpoint = nil, nil
}

// webDeadline is when a sequence or an endpoint expires; zero for other sessions.
func (b *Broker) webDeadline(c *client) message.Time {
	switch {
	case c.Inbound != nil:
		if s := b.sequences.of(c); s == nil || !s.fencing {
			return c.Inbound.Deadline(b.settings.Limits.SequenceExpiry)
		}
	case c.Endpoint != nil:
		return c.Endpoint.Expires
	}
	return 0
}

func (w *Worker) expireWeb(c *client) {
	b := w.broker
	if !b.webDeadline(c).Passed(w.now) {
		return
	}
	if c.Endpoint != nil {
		w.endEndpoint(c)
		return
	}
	s := b.sequences.of(c)
	if b.cluster == nil || s == nil || s.inOrder || len(c.Inbound.Held()) == 0 {
		w.endSession(c)
		return
	}
	s.fencing = true
	w.fence(wire.Ping{Deep: true}, func(w *Worker) {
		if s.fencing, s.inOrder = false, true; !b.closed {
			c.due(w)
		}
	})
}

// arrival is the way of a web client to its session, as a CONNECT's is. It calls
// step under the exclusive state lock, again after each pause, until the port's
// connection is accepted or closed.
func (p *Port) arrival(ctx context.Context, from Peer, id string, step func(*Worker, *login) error) (err error) {
	b, own := p.broker, &login{clientID: id}
	b.Work(func(w *Worker) { p.conn = w.Accept(portLink{p}, from) })
	for {
		b.exclusively(func(w *Worker) {
			c := p.conn
			switch {
			case b.closed:
				err = ErrClosed
			case b.cluster.drains():
				err = packet.Errorf(packet.UseAnotherServer, "%v", errDraining)
			case c.phase == closed:
				err = packet.Errorf(packet.ServerBusy, "the other nodes have not answered within %s", b.settings.Limits.ConnectTimeout)
			case ctx.Err() != nil:
				err = ctx.Err()
			default:
				c.web, c.login = true, own
				err = step(w, own)
			}
			if c.phase == arriving && !errors.Is(err, errPaused) {
				w.disconnect(c, byGoodbye, nil)
			}
		})
		if !errors.Is(err, errPaused) {
			return err
		}
		select {
		case <-p.resumed:
		case <-p.done:
		case <-ctx.Done():
		}
	}
}
