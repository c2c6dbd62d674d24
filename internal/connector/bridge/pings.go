package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	// carefulPings are the round trips that a link must survive before a suspect message is sent on it.
	carefulPings = 3
	// slowestBytesPerSecond is the rate for which a link is given time to carry a large message. Buffers on
	// the way take that at once, and then nothing is heard until it has arrived.
	slowestBytesPerSecond = 2 << 10
	// ignoredKeepAlives is for how long the other side may answer pings, but not the oldest message.
	ignoredKeepAlives = 4
)

// pings find out whether a link is alive, and how far the other side has read.
type pings struct {
	// waiting have no answer yet, and answered counts the others.
	waiting  []ping
	answered int
	// next is the one to be sent at due.
	next ping
	due  time.Time

	// oldest is the position of the oldest message under way, which was first seen to be that at since.
	oldest uint64
	since  time.Time
}

// A ping tells of what was written between it and the one before.
type ping struct {
	largestBytes int
	// retained is set if that had a retained message of QoS 0. SentUntil, unless it is zero, is then a
	// time before which all were written.
	retained  bool
	sentUntil message.Time
}

func (l *link) keepAlive() time.Duration {
	return time.Duration(cmp.Or(l.answer.KeepAliveSeconds, l.hello.KeepAliveSeconds)) * time.Second
}

// noteWritten follows each message.
func (p *pings) noteWritten(publish *packet.Publish, retained bool) {
	p.next.largestBytes = max(p.next.largestBytes, len(publish.Payload))
	p.next.retained = p.next.retained || retained && publish.QoS == 0
}

func (l *link) ping(now time.Time) {
	p := &l.pings
	if p.next.retained && !l.socket.Full() && len(l.outbound.transient) == 0 {
		p.next.sentUntil = l.bridges.calls.Broker.Now()
	}
	p.waiting, p.next, p.due = append(p.waiting, p.next), ping{}, now.Add(l.keepAlive()/2)
	l.socket.Out = packet.AppendEmpty(l.socket.Out, packet.TypePingreq)
}

// checkAlive also sends a ping that is due. One follows a retained message soon, so that the next
// link need not send that again, over what the other side may have put in its place.
func (l *link) checkAlive(now time.Time) error {
	p := &l.pings
	const mostWaiting = 1024
	if now.After(p.due) && len(p.waiting) < mostWaiting || p.next.retained && len(p.waiting) == 0 {
		l.ping(now)
	}
	largest := p.next.largestBytes
	for _, each := range p.waiting {
		largest = max(largest, each.largestBytes)
	}
	patience := l.keepAlive()*3/2 + time.Duration(largest/slowestBytesPerSecond)*time.Second
	if silence := l.socket.Silence(); !l.inbound.paused && silence > patience {
		return fmt.Errorf("the other side has been silent for %v", silence.Round(time.Second))
	}
	return nil
}

func (l *link) onPong() error {
	p, now := &l.pings, time.Now()
	if len(p.waiting) > 0 {
		if until := p.waiting[0].sentUntil; until != 0 {
			l.port.NoteSent(until)
		}
		p.waiting = p.waiting[1:]
	}
	if p.answered++; !l.pinged() {
		l.ping(now)
	}
	l.establish()
	// MQTT sends a message again only on a new connection, so one that the other side ignores needs that.
	switch oldest := l.outbound.pipeline.Oldest(); {
	case oldest == nil || l.outbound.sent[oldest.PacketID()] == nil:
		p.since = time.Time{}
	case p.since.IsZero() || p.oldest != oldest.Position:
		p.oldest, p.since = oldest.Position, now
	case now.Sub(p.since) > ignoredKeepAlives*l.keepAlive() && len(p.waiting) == 0:
		return errors.New("the other side answers pings, but not a message")
	}
	return nil
}

// pinged reports whether the link has made the round trips that come before its messages.
func (l *link) pinged() bool {
	return l.pings.answered >= carefulPings || l.pings.answered > 0 && !l.outbound.careful
}
