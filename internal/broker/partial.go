package broker

import (
	"encoding/binary"
	"time"

	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A partial is a packet of which only the start has come. Receive changes it under the shared
// state lock, and all others under the exclusive one.
type partial struct {
	// since is when it last grew by a stride, and bytes its length then. Since is zero while
	// there is no such packet, or the broker is not reading.
	since message.Time
	// lease is room for all of a large one, so that many cannot get stuck halfway together.
	lease *memory.Lease
	bytes int32
	// timed says that the connection's timer will look at it.
	timed   bool
	waiting bool // for a lease
	// leased is Receive's alone, and so needs no lock.
	leased bool
}

const (
	// strideBytes must come within each packet-timeout.
	strideBytes = 4 << 10
	// A packet of over largePacketBytes needs a lease, once enough of it has come to show that it is meant.
	largePacketBytes = 128 << 10
	meantBytes       = 32 << 10
	// lastChance is for a client whose lease has been taken back while its bytes were waiting to be read.
	lastChance = 500 * time.Millisecond
)

var errStalledPacket = packet.Errorf(packet.QuotaExceeded,
	"the broker is near max-memory, and this client holds room for a packet that has stopped arriving")

// complete follows a packet's last byte. If it must wait now, that is not the client's doing.
func (p *partial) complete() {
	if p.since, p.waiting = 0, false; p.leased {
		p.lease.Keep()
	}
}

// end follows its handling.
func (p *partial) end() {
	if p.leased {
		p.lease.End()
		p.lease, p.leased = nil, false
	}
}

// awaitRest follows a read that ends inside a packet. It reports whether the link must pause.
func (c *Conn) awaitRest(w *Worker, start []byte) (paused bool) {
	p := &c.partial
	if arrived := len(start) - int(p.bytes); p.since == 0 || arrived >= strideBytes {
		if p.since, p.bytes = w.now, int32(len(start)); p.lease != nil {
			if p.lease.Progress(arrived, time.Now()); p.lease.Ended() { // it was the broker that had stalled
				p.lease, p.leased = nil, false
			}
		}
	}
	if !p.timed {
		p.timed = true
		w.broker.timers.Advance(&c.timer, w.now.Add(w.broker.settings.Limits.PacketTimeout))
	}
	if p.leased || len(start) < strideBytes {
		return false
	}
	size, _ := binary.Uvarint(start[1:]) // the remaining length, which split has checked
	if w.level < memory.Paging && (size <= largePacketBytes || len(start) < meantBytes) {
		return false
	}
	return !c.leaseRoom(w, int64(size))
}

func (c *Conn) leaseRoom(w *Worker, size int64) (granted bool) {
	b, p := w.broker, &c.partial
	lease := b.memory.NewLease(func() { b.timers.Advance(&c.timer, b.Now().Add(lastChance)) })
	if lease.Resize(size+size/4, time.Now()) { // a buffer grows by a quarter
		p.lease, p.leased, p.waiting, p.since = lease, true, false, w.now
		return true
	}
	if !p.waiting {
		p.waiting = true
		b.memory.Count(memory.Slowed, 1)
	}
	// Those who have waited long ask seldom, so a crowd of them keeps no newcomer out.
	c.ResumeIn(w, min(time.Duration(w.now-p.since)/4, memory.Patience))
	c.heardAt.Store(0)
	return false
}

// partialDeadline is when the packet must have grown by a stride, under the exclusive state lock.
func (c *Conn) partialDeadline(w *Worker) (message.Time, *packet.Error) {
	p, timeout := &c.partial, w.broker.settings.Limits.PacketTimeout
	switch p.timed = p.since != 0; {
	case !p.timed:
		return 0, nil
	case !p.since.Add(timeout).Passed(w.now):
		return p.since.Add(timeout), nil
	case p.waiting:
		w.broker.memory.Count(memory.Refused, 1)
		return 0, errNoMemory("so large a packet")
	}
	return 0, packet.Errorf(packet.QuotaExceeded, "a packet has stopped arriving: less than %d bytes of it came within the packet-timeout of %s", strideBytes, timeout)
}
