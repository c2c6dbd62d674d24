package transport

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/outbox"
)

// A lingerer is a socket that the broker has closed. It writes what is left,
// closes its sending side, and then waits for the peer to close or time to pass.
type lingerer struct {
	socket *socket
	rest   [][]byte
	lease  *memory.Lease // for rest
	until  time.Time
	shut   bool
}

func (l *loop) linger(s *socket, rest [][]byte) {
	s.lingering = &lingerer{socket: s, rest: rest, until: time.Now().Add(lingerTime)}
	s.paused, s.unread = false, nil
	if l.writeRest(s); s.closed {
		return
	}
	if left := int64(sizeOf(s.lingering.rest)); !s.lingering.shut {
		if s.lingering.lease = leaseRest(s.broker, left+s.Buffers().Other); s.lingering.lease == nil {
			l.close(s)
			return
		}
	}
	if l.lingering = append(l.lingering, s.lingering); len(l.lingering) == 1 {
		l.poller.setDeadline(s.lingering.until)
	}
	l.readLater(s)
}

func (l *loop) writeRest(s *socket) {
	g := s.lingering
	for len(g.rest) > 0 {
		sent := s.Send(g.rest[:min(len(g.rest), outbox.MaxVector)])
		if sent == 0 {
			return
		}
		g.rest = dropSent(g.rest, sent)
	}
	if sent := s.secure.finish(); !sent {
		return
	}
	switch {
	case s.ended, !g.shut && unix.Shutdown(int(s.fd), unix.SHUT_WR) != nil:
		l.close(s)
	default:
		g.shut, g.rest = true, nil
	}
}

func (l *loop) endLingering() {
	if len(l.lingering) == 0 {
		return
	}
	now, before := time.Now(), len(l.lingering)
	for len(l.lingering) > 0 && (l.lingering[0].socket.closed || !now.Before(l.lingering[0].until)) {
		l.close(l.lingering[0].socket)
		l.lingering = l.lingering[1:]
	}
	switch len(l.lingering) {
	case before:
	case 0:
		l.lingering = nil
		l.poller.setDeadline(time.Time{})
	default:
		l.poller.setDeadline(l.lingering[0].until)
	}
}
