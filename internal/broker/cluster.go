package broker

import (
	"context"
	"errors"

	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
)

// This file is all that the core knows of a cluster. Package peering implements it.

// ErrExpelled is matched by the failure of a broker that must join its cluster anew.
var ErrExpelled = errors.New("the node has lost its place in the cluster")

// ErrDraining is the answer of a node that is giving its sessions to the others.
var ErrDraining = errors.New("the node is drained of its clients; use another")

// A Cluster is the other nodes. Its methods need no lock, unless they say so.
type Cluster interface {
	commit.Replicator
	// NewWorker returns the cluster's part of one worker.
	NewWorker(*Worker) ClusterWorker

	// Join is called once the broker is restored. The cluster calls [Worker.Open] when
	// it knows every other node's sessions.
	Join() error
	// Leave is called once the clients are gone, and Stop once nothing more can be
	// committed, with the cause if that is a failure. Close is the last call.
	Leave()
	Stop(cause error)
	Close()

	// ID is a random number that all its nodes share. It needs the state lock.
	ID() uint64
	// Ready says why the node may not acknowledge, if it may not.
	Ready(now message.Time) error
	// Answers reports whether a publish is acknowledged or refused now, and need not wait.
	Answers(now message.Time) bool
	// StoreRefusal says why a message that needs storing is refused, if it is.
	StoreRefusal(now message.Time) refuse.Reason
	// Health says why the node does not do all that it is there for, if it does not.
	Health(now message.Time) error
	// Draining reports whether the node is giving its sessions to the others.
	Draining() bool
	// Promoted reports whether this broker runs the replica of a node that is down.
	Promoted() bool
	// Stall has resume called once the node answers and no other is behind in taking its
	// messages. It reports false, and does not, if that is so already. Resume must not block.
	Stall(now message.Time, resume func()) bool
	// AwaitRoutes returns a channel to wait for before a message is acknowledged, after which it is
	// asked again; nil if the node knows every route. It fails once that has taken too long.
	AwaitRoutes(now message.Time) (<-chan struct{}, error)
	// Refusing reports whether any other node may refuse a message. It needs the state lock.
	Refusing() bool
	// Mirrors reports whether a topic's messages also go somewhere outside the broker.
	Mirrors(topic string) bool
}

// A ClusterWorker is called by its Worker, under the state lock unless a method says otherwise.
type ClusterWorker interface {
	// Place gives a session its id in the cluster, if it has none, and announces it.
	Place(*Session) Announcer
	// Claim begins a connection's wait for its client id.
	Claim(c *Conn, clientID string) Claim
	// Barrier has then called, under the exclusive lock, once no other node will acknowledge a
	// message without knowing all that this one has done so far.
	Barrier(then func(*Worker))
	// Share sends changes to the operators' tables to the other nodes.
	Share([]Row)

	// LookUp finds the other nodes that have a route for a topic, and reports whether there is any.
	// Refusal says why one of those cannot take a message at QoS 1 or 2, given this node's own
	// reason not to store. FanOut has the message being dispatched go to them.
	LookUp(topic string) bool
	Refusal(unstorable refuse.Reason) refuse.Reason
	FanOut()
	// Retain retains the message being dispatched, on every node.
	Retain()
	// Ship follows the routing of that message. It sends one copy to each node that is to
	// have it, and with mirror set, to where Mirrors says.
	Ship(mirror bool)

	// Cut takes the cluster's part in a batch, and returns what writes it with no lock held.
	// Committed is called, also with none, once that batch is safe.
	Cut() (write func(*store.Batch))
	Committed()

	// Settle does one round of what has been put off until the state lock is about to be
	// released, and reports whether there was any. Flushed follows each Flush, with no lock.
	Settle() bool
	Flushed()
}

// An Announcer tells the other nodes what they need to know of one session of this node.
type Announcer interface {
	// These are called under the exclusive state lock. Subscribed is for a subscription that
	// replaces none, and Relisted for one whose place in the index may have changed, or that has ended.
	Subscribed(*Worker, *Subscription)
	Relisted(w *Worker, s *Subscription, held bool)
	Changed(*Worker)
	FilterChanged(w *Worker, filter string)
	Forgotten(*Worker)
	// MayUnsubscribe reports whether the messages that other nodes had acknowledged have come, so
	// that a filter can go without losing them. If not, it resumes the connection when they have.
	MayUnsubscribe(*Worker) bool
	// Steered reports whether other nodes route by its state, such as whether it is online.
	Steered() bool
	// BacklogChanged is called with the session guarded.
	BacklogChanged()
	// FollowSuccessor moves the session to the node of the successor that it needs, and
	// then calls [Session.EndFollowing].
	FollowSuccessor(*Worker)
}

// A Home is the node that has a RemoteSession.
type Home interface {
	// Address has the message being dispatched go to the session.
	Address(*Worker, *session.Entry)
	// Forward sends it a message that has been kept.
	Forward(*Worker, *session.Entry)
	// Tell has [Worker.Hear] called there, unless the node is down.
	Tell(*Worker, session.News)
	// Refusal says why a message at QoS 1 or 2 cannot be taken for it now.
	Refusal() refuse.Reason
	// Expected reports whether that node runs, or must be waited for until another takes it over.
	Expected() bool
	// Describe names the node. Absence is why it cannot be asked, such as "down", or empty.
	Describe() (node, absence string)
}

// A Claim is a connection's hold on its client id, from its login to its CONNACK. It is
// used under the exclusive state lock, and resumes the connection when there is news.
type Claim interface {
	// Held reports whether it is this connection's turn, across the cluster.
	Held() bool
	// Fetch asks another node for the client's session, or to end it for a clean start.
	Fetch(w *Worker, from *RemoteSession, cleanStart bool) *packet.Error
	// Covers says who has stood in for the client on other nodes.
	Covers() []succession.Cover
	// End lets the next in line have the client id.
	End(*Worker)
}

// A Restorer takes what a store holds about a cluster. A broker that runs alone has one
// too, since its folder may have been a node's.
type Restorer interface {
	// Row takes a row of a table that is not the core's.
	Row(table store.Table, key string, value []byte) error
	// Queue takes a stored session that is no client's, and reports false for any other.
	Queue(*Worker, *store.Saved) (taken bool)
	// Check follows the loading, and Finish the restoring of the core's own sessions.
	Check() error
	Finish(*Worker) error
}

// CheckServing says why the broker can take no new client, if it cannot.
func (b *Broker) CheckServing(now message.Time) *packet.Error {
	if b.cluster == nil {
		return nil
	}
	if b.cluster.Draining() {
		return packet.Errorf(packet.UseAnotherServer, "%v", ErrDraining)
	}
	if err := b.cluster.Ready(now); err != nil {
		return packet.Errorf(packet.ServerUnavailable, "%v", err)
	}
	return nil
}

func (b *Broker) draining() bool { return b.cluster != nil && b.cluster.Draining() }

func (b *Broker) promoted() bool { return b.cluster != nil && b.cluster.Promoted() }

// Cluster returns the cluster's part of the worker; nil for a broker that runs alone.
func (w *Worker) Cluster() ClusterWorker { return w.cluster }

// Everywhere returns a channel that is closed once all that has been done so far
// is stored, and known to every other node. It is nil if there is nothing to wait for.
func (w *Worker) Everywhere() <-chan struct{} {
	stored, b := w.NextCommit(), w.broker
	if w.cluster == nil {
		return stored
	}
	done := make(chan struct{})
	w.cluster.Barrier(func(*Worker) {
		b.Go(func() {
			if b.commits.Await(context.Background(), stored) == nil {
				close(done)
			}
		})
	})
	return done
}

// awaitCluster stops reading from a client whose next packet needs the other
// nodes' word while that cannot be had, or who outruns one of them.
func (c *Conn) awaitCluster(w *Worker, promises bool) error {
	cluster := w.broker.cluster
	if cluster == nil || !c.crowding && (!promises || cluster.Answers(w.now)) {
		return nil
	}
	if c.crowding = false; cluster.Stall(w.now, c.link.Resume) {
		return c.pause()
	}
	return nil
}

// AwaitRelief waits, with no lock held, after a publish that another node was behind in taking.
func (b *Broker) AwaitRelief(ctx context.Context) error {
	relieved := make(chan struct{})
	if !b.cluster.Stall(b.Now(), func() { close(relieved) }) {
		return nil
	}
	return b.commits.Await(ctx, relieved)
}
