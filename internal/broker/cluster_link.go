package broker

import (
	"encoding/binary"
	"iter"
	"log/slog"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// A peerLink is all that a broker has to do with one other shard, up or down.
//
// What is for that shard goes through the queue of a session that is no
// client's, so it is stored in the same batch as whatever caused it, paged like
// any backlog, and kept until the other has stored it.
type peerLink struct {
	// queue's guard may be taken while a client's is held.
	queue *client

	// Changed only under the exclusive state lock.
	member cluster.Member
	wire   *peerConn // nil while the shard is down
	// wired is the last incarnation that has had a wire.
	wired uint64
	// changedAt is when the shard last started, came up or ended.
	changedAt message.Time
	// parting is set once the wire has said that the shard is about to retire.
	parting bool
	ghosts  map[*client]struct{}
	// acquainted is set once the ghosts are known to be up to date.
	acquainted, inquiring bool
	// These make messages for its sessions be refused.
	diskFull, overLimit bool

	// Under the queue's guard.
	lastVia   *session.Via
	congested bool
	// waiting are sessions that have left, and have more to pass on.
	waiting []*client
}

// wires lists the connections to the other nodes.
func (p *peers) wires() iter.Seq[*peerConn] {
	return func(yield func(*peerConn) bool) {
		for _, l := range p.links {
			if l.wire != nil && !yield(l.wire) {
				return
			}
		}
	}
}

func (p *peers) linkTo(shard uint32) *peerLink {
	l := p.links[shard]
	if l == nil {
		l = &peerLink{member: cluster.Member{Shard: shard, State: cluster.Down}, ghosts: make(map[*client]struct{})}
		p.links[shard] = l
	}
	return l
}

func shardKey(shard uint32) string { return string(binary.BigEndian.AppendUint32(nil, shard)) }

// meet brings a link in line with what Redis says of its shard.
func (w *Worker) meet(member cluster.Member) {
	b, p := w.broker, w.broker.cluster
	if p.links[member.Shard] == nil && member.State == cluster.Removed {
		return
	}
	l := p.linkTo(member.Shard)
	if l.queue == nil {
		record := session.Outbound{Shard: member.Shard}
		if p.newcomer && !member.Live() {
			record.Forerunner = member.Incarnation
		}
		b.lastSession++
		b.attachLink(b.enlist(&session.Session{Key: b.lastSession, Record: session.Record{Outbound: &record}}))
		w.touchRecord(l.queue)
	}
	if !l.member.StoredAs(member) {
		w.putRow(store.TableMembers, shardKey(member.Shard), mustJSON(member))
	}
	if l.member.Incarnation != member.Incarnation || l.member.State != member.State {
		l.changedAt = w.now
	}
	l.member = member
	switch {
	case l.wire != nil: // it is read to its end first
	case member.State == cluster.Removed:
		w.dropLink(l)
	case member.Live() && member.Incarnation != l.wired:
		if w.openWire(l); member.Promoted() {
			w.noteMember(slog.LevelInfo, "a node is being taken over", l, slog.String("heir", member.Host.Name))
		} else {
			w.noteMember(slog.LevelInfo, "a node is joining", l)
		}
	case !member.Live() && !l.acquainted && !l.inquiring:
		l.inquiring = true
		b.running.Go(func() { b.inquire(l, member) })
	}
}

func (b *Broker) attachLink(queue *client) *client {
	l := b.cluster.linkTo(queue.Outbound.Shard)
	l.queue, queue.link, queue.durable = queue, l, true
	// Positions must never go back, though a power cut or a restore may take the disk back.
	queue.Queue.SkipTo(uint64(b.now()))
	b.cluster.guests++
	return queue
}

// inquire asks Redis about the sessions of a shard that is down, since they may
// have changed while this node was. If Redis has lost them, the disk's word stands.
func (b *Broker) inquire(l *peerLink, member cluster.Member) {
	p := b.cluster
	updates, found, err := p.readRoster(member.Shard)
	if err != nil {
		p.expel(member, err)
		return
	}
	b.exclusively(func(w *Worker) {
		if l.inquiring = false; l.wire != nil || l.acquainted || p.links[member.Shard] != l {
			return
		}
		listed := make(map[session.ID]bool, len(updates))
		for i := range updates {
			w.learn(l, &updates[i])
			listed[updates[i].ID] = true
		}
		if found {
			w.keepGhosts(l, func(c *client) bool { return listed[c.SessionID] })
		}
		l.acquainted = true
		w.advance()
	})
}

func (p *peers) readRoster(shard uint32) (updates []wire.Update, found bool, err error) {
	rows, found, err := p.node.Roster(p.ctx, shard)
	if err == nil {
		updates, err = wire.Roster(rows).Updates()
	}
	return updates, found, err
}

// cutWire acts on the end of another node's incarnation.
func (w *Worker) cutWire(x *peerConn) {
	l, p := x.link, w.broker.cluster
	l.wire, l.changedAt, p.evacuation.farewell.spoilt = nil, w.now, true
	p.merge.remove(x)
	l.queue.Window.Rewind()
	w.lose(session.DropOffline, l.queue.Queue.DropTransientFunc(countAddresses))
	w.wake(l.queue)
	for _, c := range slices.Collect(maps.Keys(l.ghosts)) {
		w.outlive(c)
	}
	for number := range x.pings {
		w.answered(x, number)
	}
	// Its last rows may have reached some nodes and not others.
	for other := range p.wires() {
		w.greet(other)
	}
	if !l.parting {
		w.noteMember(slog.LevelWarn, "a node is down", l, slog.Int("sessions", len(l.ghosts)))
	}
	l.parting = false
	w.meet(l.member)
	w.reviewHeirs()
	w.advance()
}
