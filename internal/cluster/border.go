package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// A border has what a node remembers of the frames that go between groups:
//
//	sender -> its representative -> the receiver's representative -> receiver
//	packs     passes on             unpacks
//
// Any step may lose a frame, which the pipe then sends again as it would if Redis had.
type border struct {
	// outward is held until a packed frame has its place in a courier's queue.
	outward sync.Mutex
	// packers are by gate.
	packers map[backplane.Run]*packer
	number  uint64

	inward   sync.Mutex
	unpacker unpacker
}

func (b *border) trim(now time.Time) {
	b.outward.Lock()
	for gate, p := range b.packers {
		if p.trim(now); len(p.frames) == 0 {
			delete(b.packers, gate)
		}
	}
	b.outward.Unlock()
	b.inward.Lock()
	b.unpacker.trim(now)
	b.inward.Unlock()
}

// export sends one of the node's own frames on its way to another group.
func (s *switchboard) export(ctx context.Context, way route, to backplane.Run, f frame, l load) error {
	b, bill, result := &s.border, waybill{to: to, gate: way.gate}, make(chan error, 1)
	var number uint64
	var packed string
	b.outward.Lock()
	if b.packers[way.gate] == nil {
		b.packers[way.gate] = newPacker()
	}
	if way.shared {
		b.number++
		number = b.number
	}
	bill.packing, packed = b.packers[way.gate].pack(l, to.Shard, number, time.Now())
	s.exchange(way).courier.add(errand{
		Delivery: backplane.Delivery{To: way.next, Entry: backplane.Entry{Header: string(bill.appendTo(f.header())), Data: packed}},
		crossing: way.next == way.gate, messages: bill.messages, result: result,
	})
	b.outward.Unlock()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// transit takes a frame that has a waybill one step further.
func (s *switchboard) transit(f frame, bill waybill, entry backplane.Entry, now time.Time) {
	if bill.gate != s.self {
		s.passOn(errand{Delivery: backplane.Delivery{To: bill.gate, Entry: entry}, crossing: true, messages: bill.messages})
		return
	}
	s.counters.crossedIn.Add(uint64(bill.messages))
	s.counters.crossedBytesIn.Add(uint64(len(entry.Header) + len(entry.Data)))
	s.border.inward.Lock()
	data, whole := s.border.unpacker.unpack(f.from, bill.packing, entry.Data, now)
	s.border.inward.Unlock()
	if !whole {
		// The header goes on, and shows the receiver the gap without the wait for a probe.
		s.counters.transitDrops.Add(1)
		f.offset, data = f.offset+uint64(bill.size), ""
	}
	if bill.to == s.self {
		s.receive(f, data, now)
	} else {
		s.passOn(errand{Delivery: backplane.Delivery{To: bill.to, Entry: backplane.Entry{Header: string(f.header()), Data: data}}})
	}
}

// passOn serves a stranger too, but leaves no litter for the dead.
func (s *switchboard) passOn(e errand) {
	s.mutex.Lock()
	dead := e.To.Incarnation <= s.dead[e.To.Shard]
	s.mutex.Unlock()
	if !dead {
		s.exchange(s.routes.Load().direct(e.To)).courier.add(e)
	}
}
