package peering

import (
	"iter"
	"maps"

	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// These are what operators are shown of the peers. They all need the state lock.

// Peers lists the other shards, up or down.
func (p *Peering) Peers() iter.Seq2[uint32, *Peer] { return maps.All(p.peers) }

// Peer returns nil for a shard that this node does not know.
func (p *Peering) Peer(shard uint32) *Peer { return p.peers[shard] }

// Sizes counts this shard's routes, and the named sessions of the others.
func (p *Peering) Sizes() (routes, remoteSessions int) { return p.routing.own.Len(), len(p.remotes) }

// Conn is nil while the peer is down.
func (l *Peer) Conn() *Conn { return l.conn }

// SessionCount counts the peer's sessions, as far as this node knows of them.
func (l *Peer) SessionCount() int { return len(l.remotes) + l.census.Sessions }

// Census counts the plain ones among them.
func (l *Peer) Census() wire.Census { return l.census }

// Backlog measures what this node holds for the peer, which has yet to store it.
func (l *Peer) Backlog() (messages int, bytes int64) {
	q := l.queue
	if q == nil {
		return 0, 0
	}
	defer q.Guard().Unlock()
	return q.Queue.Len() + q.Window.Len(), q.Queue.Bytes() + q.Window.Bytes()
}
