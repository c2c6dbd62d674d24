package peering

import (
	"encoding/binary"
	"iter"
	"log/slog"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// A Peer is all that a broker has to do with one other shard, up or down.
type Peer struct {
	queue *outboundQueue

	// Changed only under the exclusive state lock.
	member cluster.Member
	conn   *Conn // nil while the shard is down
	// connected is the last incarnation that has had a connection.
	connected uint64
	// changedAt is when the shard last started, came up or ended.
	changedAt message.Time
	// lostAt is when its last connection ended, or 0.
	lostAt message.Time
	// expected is whether it was awaited when it was last reviewed.
	expected bool
	// retiring is set once the connection has said that the shard is about to retire.
	retiring bool
	remotes  map[*remote]struct{}
	// rosterKnown is set once the remote sessions are known to be up to date.
	// askedOf is the connection on which this node is asking for them.
	rosterKnown bool
	askedOf     *Conn
	// learnedIn is the batch that stores the last that it has said of its sessions, or of the tables.
	learnedIn uint64
	// overLimit makes messages for its sessions be refused, as a full disk there does.
	overLimit bool
	peerRoutes

	// Under the queue's guard.
	lastVia   *session.Via
	congested bool
	backPressure
	// waiting are sessions that have left, and have more to pass on.
	waiting []*stub
}

// conns lists the connections to the other nodes.
func (p *Peering) conns() iter.Seq[*Conn] {
	return func(yield func(*Conn) bool) {
		for _, l := range p.peers {
			if l.conn != nil && !yield(l.conn) {
				return
			}
		}
	}
}

func (p *Peering) peerOf(shard uint32) *Peer {
	l := p.peers[shard]
	if l == nil {
		l = &Peer{member: cluster.Member{Record: cluster.Record{Shard: shard, State: cluster.Down}}, remotes: make(map[*remote]struct{})}
		p.peers[shard] = l
	}
	return l
}

func shardKey(shard uint32) string { return string(binary.BigEndian.AppendUint32(nil, shard)) }

// meet brings a peer in line with what the control log says of its shard.
func (w *worker) meet(member cluster.Member) {
	p := w.p
	if p.peers[member.Shard] == nil && member.State == cluster.Removed {
		return
	}
	l := p.peerOf(member.Shard)
	if l.queue == nil {
		record := session.Outbound{Shard: member.Shard}
		if p.firstJoin && !member.Live() {
			record.Forerunner = member.Incarnation
		}
		p.addOutbound(w, &session.Session{Record: session.Record{Outbound: &record}})
	}
	if l.member.Record != member.Record {
		w.PutRow(store.TableMembers, shardKey(member.Shard), mustJSON(member.Record))
	}
	if l.member.Incarnation != member.Incarnation || l.member.State != member.State {
		l.changedAt = w.Now()
	}
	l.member = member
	switch {
	case l.conn != nil: // it is read to its end first
	case member.State == cluster.Removed:
		l.drop(w)
	case member.Live() && member.Incarnation != l.connected:
		if w.connect(l); member.Promoted() {
			w.noteMember(slog.LevelInfo, "a node is being taken over", l, slog.String("heir", member.Host.Name))
		} else {
			w.noteMember(slog.LevelInfo, "a node is joining", l)
		}
	}
	w.reviewPeer(l)
	// Later sessions of a client wait for its earlier ones there only while it is expected.
	was := l.expected
	if l.expected = p.awaited(l); l.expected != was && l.conn == nil && p.peers[member.Shard] == l {
		for _, r := range slices.Collect(maps.Keys(l.remotes)) {
			if r.Identity.ReplacedAt != 0 {
				r.outlive(w)
			}
		}
	}
}

// disconnect acts on the end of another node's incarnation.
func (w *worker) disconnect(x *Conn) {
	l, p := x.peer, w.p
	l.conn, l.changedAt, p.drain.retirement.failed = nil, w.Now(), true
	l.lostAt = w.Now()
	p.merge.remove(x)
	l.queue.Window.Rewind()
	w.Lose(session.DropOffline, l.queue.Queue.DropTransientFunc(countAddresses))
	l.queue.Wake(w.Worker)
	for _, c := range slices.Collect(maps.Keys(l.remotes)) {
		c.outlive(w)
	}
	if p.routing.lose(x); p.stage != serving && x.known == 0 {
		w.joinAgain(l)
	}
	w.loseAccess(x)
	for number := range x.pings {
		w.answered(x, number)
	}
	// Its last rows may have reached some nodes and not others.
	for other := range p.conns() {
		w.greet(other)
	}
	if !l.retiring {
		w.noteMember(slog.LevelWarn, "a node is down", l, slog.Int("sessions", l.SessionCount()))
	}
	l.retiring = false
	w.meet(l.member)
	w.resumeParked()
	w.advance()
}
