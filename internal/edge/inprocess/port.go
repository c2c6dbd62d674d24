package inprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/broker"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// ErrPortClosed is matched by the failures of a port that has closed. If that
// was the broker's doing, they match a *packet.Error too.
var ErrPortClosed = errors.New("the subscriber's connection is closed")

// A Delivery is a message for a port's consumer, which owns it.
type Delivery struct {
	// Position is its place in the session's order of sending. It is the same
	// when the message is sent again, after a restart or a takeover too.
	Position    uint64
	Topic       string
	Payload     []byte
	Retain, Dup bool
	Properties  packet.Properties
	Relayed
}

// DeliveriesProperty is the user property that marks a repeat. Its value is one more than
// the message's failed deliveries, and at least 2.
const DeliveriesProperty = packet.ReservedPrefix + "deliveries"

// MarkRepeat follows an attempt. It marks the delivery as the session would if it sent it again.
func (d *Delivery) MarkRepeat() {
	if !slices.ContainsFunc(d.Properties.User, isDeliveries) {
		d.number(2)
	}
}

func (d *Delivery) number(deliveries int) {
	d.Properties.User = append(d.Properties.User, packet.UserProperty{Name: DeliveriesProperty, Value: strconv.Itoa(deliveries)})
}

func isDeliveries(property packet.UserProperty) bool { return property.Name == DeliveriesProperty }

// A Port is the connection of a consumer in this process. It is the link of a Conn that speaks
// MQTT 5, so its output is held, paced and traced as any other's.
type Port struct {
	sessions   *Sessions
	id         string
	conn       *broker.Conn
	traffic    *Traffic // of its endpoint
	wasResumed bool

	ready, resumed, done chan struct{}
	err                  error // set before done is closed

	// acknowledged and given are each one above the last such position.
	acknowledged, given atomic.Uint64

	// mu is a leaf.
	mu       sync.Mutex
	incoming []byte
	stalled  bool // Send has refused
	endpoint Endpoint

	// These are Next's.
	reading []byte
	publish packet.Publish
}

// portBufferBytes is where a port stops taking from its outbox.
const portBufferBytes = 64 << 10

func (s *Sessions) newPort() *Port {
	return &Port{sessions: s, ready: make(chan struct{}, 1), resumed: make(chan struct{}, 1), done: make(chan struct{})}
}

// portLink is a Port as its Conn sees it.
type portLink struct{ *Port }

func (l portLink) Send(vector [][]byte) (sent int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stalled = len(l.incoming) >= portBufferBytes; l.stalled {
		return 0
	}
	for _, data := range vector {
		l.incoming, sent = append(l.incoming, data...), sent+len(data)
	}
	signal(l.ready)
	return sent
}

func (l portLink) Resume() { signal(l.resumed) }

// Close has nothing to do: End has been called, and nothing is read after that.
func (portLink) Close([][]byte) {}

// End is called once, when the connection closes.
func (l portLink) End(fault *packet.Error) {
	p := l.Port
	if p.err = ErrPortClosed; fault != nil {
		p.err = fmt.Errorf("%w: %w", ErrPortClosed, fault)
	}
	close(p.done)
	signal(p.ready)
}

// Resumed reports whether the session was there before.
func (p *Port) Resumed() bool { return p.wasResumed }

// Ready fires when Next may have something new, having had nothing.
func (p *Port) Ready() <-chan struct{} { return p.ready }

// Done is closed when the port has closed.
func (p *Port) Done() <-chan struct{} { return p.done }

// Next waits for a delivery, for one goroutine at a time. It gives one that is
// ready even if the context has ended.
func (p *Port) Next(ctx context.Context) (Delivery, error) {
	for {
		frame, err := p.nextFrame()
		if err != nil {
			return Delivery{}, err
		}
		if frame.Type == packet.TypePublish {
			if d, err := p.decode(frame); err != nil || d.Position >= p.acknowledged.Load() {
				return d, err
			}
		}
		if frame.Size() > 0 {
			continue
		}
		select {
		case <-p.ready:
		case <-ctx.Done():
			return Delivery{}, ctx.Err()
		}
	}
}

// nextFrame returns one of size 0 if none is ready.
func (p *Port) nextFrame() (packet.Frame, error) {
	for {
		select {
		case <-p.done:
			return packet.Frame{}, p.err
		default:
		}
		frame, err := packet.Split(p.reading, math.MaxInt)
		if p.reading = p.reading[frame.Size():]; err != nil || frame.Size() > 0 || !p.fill() {
			return frame, err
		}
	}
}

// fill takes what Send has gathered, and reports whether there was any.
func (p *Port) fill() bool {
	p.mu.Lock()
	incoming, stalled := p.incoming, p.stalled
	p.incoming, p.stalled = nil, false
	p.mu.Unlock()
	if len(p.reading) == 0 {
		p.reading, p.publish.Topic, p.publish.Payload = incoming, "", nil
	} else {
		p.reading = append(p.reading, incoming...)
	}
	if stalled {
		p.sessions.core.Work(p.conn.Writable)
	}
	return len(incoming) > 0
}

func (p *Port) decode(frame packet.Frame) (d Delivery, err error) {
	m := &p.publish
	if err := m.Decode(frame, packet.V5); err != nil {
		return d, err
	}
	d = Delivery{Topic: strings.Clone(m.Topic), Payload: bytes.Clone(m.Payload), Retain: m.Retain, Dup: m.Dup}
	d.Properties.Decode(m.Properties)
	for property := range packet.UserProperties(m.Reserved) {
		if property.Name == broker.PositionProperty {
			d.Position, err = strconv.ParseUint(property.Value, 10, 64)
		} else {
			d.Properties.User = append(d.Properties.User, property)
		}
	}
	p.given.Store(d.Position + 1)
	return d, err
}

// guarded calls do with the session, unless the port has closed.
func (p *Port) guarded(do func(*broker.Worker, *broker.Session)) {
	p.sessions.core.View(func(w *broker.Worker) {
		if c := p.conn.Session(); c != nil {
			defer c.Guard().Unlock()
			do(w, c)
		}
	})
}

// Ack acknowledges every delivery up to a position, those of earlier ports too.
// It ignores a position that the session has not reached.
func (p *Port) Ack(through uint64) {
	p.guarded(func(w *broker.Worker, c *broker.Session) {
		if through < c.Window.NextPosition() {
			p.acknowledgeBelow(w, c, through+1)
		}
	})
}

// Advance acknowledges all below a position, and saves a state in the same batch.
func (p *Port) Advance(state sequence.SourceState, end uint64) {
	p.guarded(func(w *broker.Worker, c *broker.Session) {
		if p.acknowledgeBelow(w, c, min(end, c.Window.NextPosition())); c.Endpoint != nil && c.Endpoint.Source != state {
			c.Endpoint.Source = state
			c.StoredQueue.TouchRecord(w)
		}
	})
}

func (p *Port) acknowledgeBelow(w *broker.Worker, c *broker.Session, end uint64) {
	p.acknowledged.Store(max(p.acknowledged.Load(), end))
	c.AcknowledgeBelow(w, end)
}

// Holds reports whether a delivery is still owed: it is not once it has been
// acknowledged, purged, parked or handed over, nor once the port has closed.
func (p *Port) Holds(position uint64) (held bool) {
	p.guarded(func(_ *broker.Worker, c *broker.Session) { _, held = c.Window.FindMessage(position) })
	return held
}

// HoldsBelow reports whether a delivery before a position is still owed.
func (p *Port) HoldsBelow(position uint64) (held bool) {
	p.guarded(func(_ *broker.Worker, c *broker.Session) {
		held = c.Window.Len() > 0 && c.Window.Flights()[0].Position < position
	})
	return held
}

// Positions lists the deliveries that are owed, with those that Next has yet to give.
func (p *Port) Positions() (positions []uint64) {
	p.guarded(func(_ *broker.Worker, c *broker.Session) {
		for _, flight := range c.Window.Flights() {
			positions = append(positions, flight.Position)
		}
	})
	return positions
}

// Fail counts and stores a failure of a delivery, and numbers it for its next attempt. It
// reports whether the message has now had max-deliveries failures.
func (p *Port) Fail(d *Delivery, cause string) (exhausted bool) {
	p.guarded(func(w *broker.Worker, c *broker.Session) {
		exhausted = c.FailDelivery(w, d.Position, cause)
		if i, found := c.Window.FindMessage(d.Position); found && c.Window.Flights()[i].History != nil {
			d.Properties.User = slices.DeleteFunc(d.Properties.User, isDeliveries)
			d.number(c.Window.Flights()[i].History.Failures + 1)
		}
	})
	return exhausted
}

// Park makes a dead letter of a delivery that has failed, if it is still owed.
func (p *Port) Park(position uint64) {
	p.sessions.core.Update(func(w *broker.Worker) {
		if c := p.conn.Session(); c != nil {
			c.ParkDelivery(w, position)
		}
	})
}

// Stored waits until all that has been done through the port is stored.
func (p *Port) Stored(ctx context.Context) error {
	var stored <-chan struct{}
	open := false
	p.guarded(func(w *broker.Worker, _ *broker.Session) { stored, open = w.NextCommit(), true })
	if !open {
		return p.err
	}
	return p.sessions.core.Commits().Await(ctx, stored)
}

// Full reports whether Next has nothing more to give until something is acknowledged.
func (p *Port) Full() (full bool) {
	p.guarded(func(_ *broker.Worker, c *broker.Session) {
		last, blocked := c.WindowEnd()
		full = blocked && last < p.given.Load()
	})
	return full
}

// InSuccession reports whether the session has a declaration or an offer.
func (p *Port) InSuccession() (participates bool) {
	p.guarded(func(_ *broker.Worker, c *broker.Session) { participates = c.Participant() != nil })
	return participates
}

// Endpoint returns the session's; once the port has closed, as it last did.
func (p *Port) Endpoint() Endpoint {
	p.guarded(func(_ *broker.Worker, c *broker.Session) {
		if c.Endpoint != nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.endpoint = *c.Endpoint
		}
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.endpoint
}

// Close closes the port, if it is open. A failure calls on the session's successors.
func (p *Port) Close(failed bool) {
	how := broker.ByGoodbye
	if failed {
		how = broker.ByFailure
	}
	p.sessions.core.Update(func(w *broker.Worker) { p.conn.Disconnect(w, how, nil) })
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
