package broker

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	maxTracers = 64
	// traceBacklog is how many events may wait for a tracer. Past that they are
	// counted, so a slow operator never slows the client.
	traceBacklog = 4096
)

type tracer struct {
	id     string
	events chan api.TraceEvent
	missed atomic.Int64
	// In a cluster, token names the trace on every node, and lapse ends a tracer
	// whose trace has not said that it is over.
	token string
	lapse timer
}

func (t *tracer) due(w *Worker) { w.broker.removeTracer(t) }

// next returns an event that is waiting, or else tells of those that were missed.
func (t *tracer) next() (_ api.TraceEvent, found bool) {
	select {
	case event := <-t.events:
		return event, true
	default:
		missed := t.missed.Swap(0)
		return api.TraceEvent{Time: time.Now().UTC(), Kind: "missed", Count: int(missed)}, missed > 0
	}
}

// A trace is those who follow one client. It is replaced, never changed.
type trace []*tracer

func (t *trace) emit(event api.TraceEvent) {
	if t == nil {
		return
	}
	event.Time = time.Now().UTC()
	for _, follower := range *t {
		select {
		case follower.events <- event:
		default:
			follower.missed.Add(1)
		}
	}
}

// traceOf returns nil for a client that nobody follows.
func (b *Broker) traceOf(id string) *trace {
	var t trace
	for _, follower := range b.tracers {
		if follower.id == id {
			t = append(t, follower)
		}
	}
	if t == nil {
		return nil
	}
	return new(t)
}

func (b *Broker) retrace(id string) {
	for c := range b.sessionsOf(id) {
		if c.trace = b.traceOf(id); c.conn != nil {
			c.conn.trace = c.trace
		}
	}
}

func (b *Broker) addTracer(id, token string) (*tracer, error) {
	if len(b.tracers) == maxTracers {
		return nil, conflict("%d traces at once are the limit", maxTracers)
	}
	follower := &tracer{id: id, token: token, events: make(chan api.TraceEvent, traceBacklog)}
	follower.lapse.owner = follower
	b.tracers = append(b.tracers, follower)
	b.retrace(id)
	return follower, nil
}

func (b *Broker) removeTracer(follower *tracer) {
	b.timers.set(&follower.lapse, 0)
	b.tracers = slices.DeleteFunc(b.tracers, func(other *tracer) bool { return other == follower })
	b.retrace(follower.id)
}

// Trace reports a client's packets and drops, across its connections, until the
// context ends or each fails. It shows no payload and no password.
func (b *Broker) Trace(ctx context.Context, id string, each func(api.TraceEvent) error) (err error) {
	if b.cluster != nil {
		return b.traceEverywhere(ctx, id, each)
	}
	var follower *tracer
	b.exclusively(func(*Worker) { follower, err = b.addTracer(id, "") })
	if err != nil {
		return err
	}
	defer b.exclusively(func(*Worker) { b.removeTracer(follower) })
	for err = each(api.TraceEvent{Time: time.Now().UTC(), Kind: "started"}); err == nil; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.stop:
			return ErrClosed
		case event := <-follower.events:
			err = each(event)
			if err == nil && len(follower.events) == 0 && follower.missed.Load() > 0 {
				err = each(api.TraceEvent{Time: time.Now().UTC(), Kind: "missed", Count: int(follower.missed.Swap(0))})
			}
		}
	}
	return err
}

func (c *Conn) traceEncoded(encoded []byte) {
	frame, _ := packet.Split(encoded, math.MaxInt)
	c.traceFrame("sent", frame)
}

func (c *Conn) tracePublish(kind string, p *packet.Publish, size int) {
	event := api.TraceEvent{Kind: kind, Packet: "PUBLISH", PacketID: p.PacketID, Topic: strings.Clone(p.Topic), QoS: p.QoS, Size: size}
	var notes []string
	if p.Dup {
		notes = append(notes, "dup")
	}
	if p.Retain {
		notes = append(notes, "retain")
	}
	if p.Alias != 0 {
		notes = append(notes, fmt.Sprintf("alias=%d", p.Alias))
	}
	for property := range packet.UserProperties(p.Reserved) {
		notes = append(notes, property.Name+"="+property.Value)
	}
	event.Detail = strings.Join(notes, " ")
	c.trace.emit(event)
}

// traceFrame shows as much of a packet as decodes; a fault in it is traced when
// the connection is closed for it.
func (c *Conn) traceFrame(kind string, frame packet.Frame) {
	event := api.TraceEvent{Kind: kind, Packet: frame.Type.String(), Size: frame.Size()}
	switch frame.Type {
	case packet.TypePublish:
		var p packet.Publish
		_ = p.Decode(frame, c.version)
		c.tracePublish(kind, &p, frame.Size())
		return
	case packet.TypePuback, packet.TypePubrec, packet.TypePubrel, packet.TypePubcomp:
		ack, _ := packet.DecodeAck(frame, c.version)
		if event.PacketID = ack.PacketID; ack.Reason != packet.Success {
			event.Detail = "reason=" + ack.Reason.String()
		}
	case packet.TypeSubscribe:
		request, _ := packet.DecodeSubscribe(frame, c.version)
		if event.PacketID, event.Count = request.PacketID, len(request.Requests); event.Count > 0 {
			event.Topic, event.QoS = request.Requests[0].Filter, request.Requests[0].QoS
		}
	case packet.TypeUnsubscribe:
		request, _ := packet.DecodeUnsubscribe(frame, c.version)
		if event.PacketID, event.Count = request.PacketID, len(request.Filters); event.Count > 0 {
			event.Topic = request.Filters[0]
		}
	}
	c.trace.emit(event)
}
