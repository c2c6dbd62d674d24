package peering

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// CallPatience is how long another node has to answer. It outlasts the default
// lease, so a node that has died is known to be down by then.
const CallPatience = 6 * time.Second

// ErrMoving is the answer of a node that a session has left, or has not all reached.
var ErrMoving = errors.New("the session is moving between nodes; try again")

// Find returns a session of this node, or a named one of another, by any id that it has had, or nil.
// It needs the state lock.
func (p *Peering) Find(id session.ID) *broker.Subscriber {
	if p == nil {
		return nil
	}
	if l := p.locals[id.Base()]; l != nil {
		return &l.Subscriber
	}
	if r := p.remotes[id.Base()]; r != nil {
		return &r.Subscriber
	}
	return nil
}

// PeerOf returns the node that has a session; nil if that is this one.
func PeerOf(s *broker.Subscriber) *Peer {
	if r := s.Remote(); r != nil {
		return r.Home.(*remote).peer
	}
	return nil
}

// Unreachable reports whether a session is on a node that cannot be asked about it.
func Unreachable(s *broker.Subscriber) bool { return s.Remote() != nil && !PeerOf(s).Reachable() }

// HomeOf returns the connection to a session's node; nil if that is this one.
func (p *Peering) HomeOf(s *broker.Subscriber) (*Conn, error) {
	switch l := PeerOf(s); {
	case l == nil:
		return nil, nil
	case !l.Reachable():
		return nil, p.outOfReach(l, fmt.Sprintf("the session of client %q is", s.ClientID))
	default:
		return l.conn, nil
	}
}

// Member is what the control log last said of the peer. It needs the state lock, as Reachable and Absence do.
func (l *Peer) Member() cluster.Member { return l.member }

// Reachable reports whether the peer is live, and has caught up with this node.
func (l *Peer) Reachable() bool { return l.conn != nil && l.conn.counted }

// Absence says why a peer is not reachable.
func (l *Peer) Absence() string {
	if l.member.Promoted() {
		return "being taken over"
	}
	if l.conn != nil {
		return "still joining"
	}
	return "down"
}

// outOfReach is the failure of a request for what lies on a peer that is not
// reachable. It matches ErrMoving if that is about to change unaided.
func (p *Peering) outOfReach(l *Peer, what string) error {
	cause := fmt.Sprintf("%s on node %q, which is %s", what, l.member.Name, l.Absence())
	if l.member.Live() || l.member.TakeoverDue {
		return &api.Error{Kind: ErrMoving, Cause: cause}
	}
	return errors.New(cause)
}

// CheckReach fails if a peer that cannot be asked may have plain sessions. It matches ErrMoving if
// that is about to change unaided.
func (p *Peering) CheckReach(what string) (err error) {
	if p == nil {
		return nil
	}
	p.shared(func(*worker) {
		for _, l := range p.peers {
			if l.heard.Sparse && !l.Reachable() && p.awaited(l) && !errors.Is(err, ErrMoving) {
				err = p.outOfReach(l, what+" may be")
			}
		}
	})
	return err
}

// CheckWhole fails while a part of a session's queue is still on its old node.
func (p *Peering) CheckWhole(c *broker.Session) error {
	if p == nil || !c.Queue.Gated() {
		return nil
	}
	if l := p.peers[c.Move.From]; l != nil && !l.Reachable() {
		return p.outOfReach(l, fmt.Sprintf("a part of the queue of client %q is", c.ClientID))
	}
	return ErrMoving
}

// Requeue is [broker.Worker.Requeue] for a client's session on another shard.
func (p *Peering) Requeue(w *broker.Worker, shard uint32, clientID string, id session.ID, entry *session.Entry) error {
	l := p.peers[shard]
	if l == nil || !l.Reachable() {
		return ErrMoving
	}
	if why := l.refusal(true); why != refuse.None {
		return why
	}
	tell(workerOf(w), l, wire.KindNews, session.News{ClientID: clientID, Retry: true})
	workerOf(w).forward(l, id, entry, false)
	return nil
}

// LiveNodes is LiveShards without the promoted replicas, which have no clients.
func (p *Peering) LiveNodes() []*Conn {
	return slices.DeleteFunc(p.LiveShards(), func(x *Conn) bool { return x != nil && x.member.Promoted() })
}

// LiveShards lists nil, for this node, and then the connections to the others that can be called.
func (p *Peering) LiveShards() []*Conn {
	conns := []*Conn{nil}
	if p != nil {
		p.shared(func(*worker) {
			for x := range p.conns() {
				if x.counted {
					conns = append(conns, x)
				}
			}
		})
	}
	return conns
}

// HandleCalls has handle take each call and reply from a connection's reader, which holds no lock.
func (p *Peering) HandleCalls(handle func(x *Conn, kind wire.Kind, payload []byte) error) {
	p.onCall = handle
}

// SendCall sends a call or a reply behind all that is queued for the other node.
func (x *Conn) SendCall(kind wire.Kind, call wire.Call) {
	m := &message.Message{Payload: mustJSON(call)}
	x.p.shared(func(w *worker) { w.postOn(x, []byte{byte(kind)}, m) })
}
