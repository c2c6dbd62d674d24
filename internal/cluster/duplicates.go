package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// A duplicateCache lets a message for several nodes of another group cross the link
// between the groups once. A frame between groups takes this path:
//
//	sender -> its representative -> the receiver's representative -> receiver
//	packs     passes on             unpacks
//
// The sender replaces message bodies that it has already sent to that group with
// references, and the receiver's representative, called the gateway, restores them from
// its own cache. Any hop may lose a frame. The stream then retransmits it, just as when
// Redis loses one.
type duplicateCache struct {
	// sendMutex guards packers and number. It is held until the packed frame has been
	// queued, so that no frame overtakes one to which it refers.
	sendMutex sync.Mutex
	// packers has one for each gateway.
	packers map[backplane.Run]*packer
	number  uint64

	// receiveMutex guards the unpacker.
	receiveMutex sync.Mutex
	unpacker     unpacker
}

func (cache *duplicateCache) trim(now time.Time) {
	cache.sendMutex.Lock()
	for gateway, p := range cache.packers {
		if p.trim(now); len(p.frames) == 0 {
			delete(cache.packers, gateway)
		}
	}
	cache.sendMutex.Unlock()
	cache.receiveMutex.Lock()
	cache.unpacker.trim(now)
	cache.receiveMutex.Unlock()
}

// sendAcross packs one of this node's own frames for another group, and waits until Redis
// has it.
func (m *multiplexer) sendAcross(ctx context.Context, path route, to backplane.Run, f frame, d frameData) error {
	cache, relay, result := &m.cache, relayHeader{to: to, gateway: path.gateway}, make(chan error, 1)
	var number uint64
	var packed string
	cache.sendMutex.Lock()
	if cache.packers[path.gateway] == nil {
		cache.packers[path.gateway] = newPacker()
	}
	if path.shared {
		cache.number++
		number = cache.number
	}
	relay.packing, packed = cache.packers[path.gateway].pack(d, to.Shard, number, time.Now())
	m.transportFor(path).writer.add(queuedFrame{
		Delivery: backplane.Delivery{To: path.next, Entry: backplane.Entry{Header: string(relay.appendTo(f.header())), Data: packed}},
		crossing: path.next == path.gateway, messages: relay.messages, result: result,
	})
	cache.sendMutex.Unlock()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// forward handles a frame that has a relay header. The sender's representative passes it
// to the gateway unchanged. The gateway unpacks it and delivers it.
func (m *multiplexer) forward(f frame, relay relayHeader, entry backplane.Entry, now time.Time) {
	if relay.gateway != m.self {
		m.passOn(queuedFrame{Delivery: backplane.Delivery{To: relay.gateway, Entry: entry}, crossing: true, messages: relay.messages})
		return
	}
	m.counters.crossedIn.Add(uint64(relay.messages))
	m.counters.crossedBytesIn.Add(uint64(len(entry.Header) + len(entry.Data)))
	m.cache.receiveMutex.Lock()
	data, whole := m.cache.unpacker.unpack(f.from, relay.packing, entry.Data, now)
	m.cache.receiveMutex.Unlock()
	if !whole {
		// Deliver the header without its data. The receiver then sees a gap and asks for a
		// retransmission, without waiting for the sender's next probe.
		m.counters.transitDrops.Add(1)
		f.offset, data = f.offset+uint64(relay.size), ""
	}
	if relay.to == m.self {
		m.receive(f, data, now)
	} else {
		m.passOn(queuedFrame{Delivery: backplane.Delivery{To: relay.to, Entry: backplane.Entry{Header: string(f.header()), Data: data}}})
	}
}

// passOn queues another node's frame for its next hop, even one that is not yet a known
// member. It skips an incarnation that has ended, since writing would recreate an inbox
// that nobody reads or deletes.
func (m *multiplexer) passOn(q queuedFrame) {
	m.mutex.Lock()
	dead := q.To.Incarnation <= m.dead[q.To.Shard]
	m.mutex.Unlock()
	if !dead {
		m.transportFor(m.routes.Load().direct(q.To)).writer.add(q)
	}
}
