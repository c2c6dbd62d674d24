package peering

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A claim is a connection's hold on its client id, from its login to its CONNACK.
//
// It begins with a deep barrier, which a node answers only once its own earlier
// claims to the id have ended. So the claims to one id take turns across the
// cluster, with no directory. The barrier also brings word of the client's session,
// and sees to it that what the client has published elsewhere has arrived.
type claim struct {
	conn       *broker.Conn
	clientID   string
	claimQueue *claimQueue
	stamp      wire.Stamp
	began      message.Time
	// waiting is set during a barrier.
	waiting   bool
	evictions int
	until     message.Time
	covers    []succession.Cover
	// replaces is the line of the session that it has asked another node for.
	replaces message.Time
}

// A claimQueue is this node's claims to one client id, oldest first, and the answers
// that other nodes are owed once those before theirs have ended.
type claimQueue struct {
	claims  []*claim
	answers []owedAnswer
}

type owedAnswer struct {
	stamp  wire.Stamp
	answer func(*worker)
}

const (
	// A session that is on its way between other nodes is asked for again after
	// evictPause, for up to evictPatience.
	evictPause    = 20 * time.Millisecond
	evictPatience = 5 * time.Second
)

func (w *worker) Claim(c *broker.Conn, clientID string) broker.Claim {
	l := w.p.claims[clientID]
	if l == nil {
		l = new(claimQueue)
		w.p.claims[clientID] = l
	}
	own := &claim{conn: c, clientID: clientID, claimQueue: l, stamp: w.stamp(), began: w.Now()}
	l.claims = append(l.claims, own)
	w.claimBarrier(own, &wire.Claim{ClientID: clientID, Stamp: own.stamp})
	return own
}

func (c *claim) Held() bool { return !c.waiting && c.claimQueue.claims[0] == c }

func (c *claim) Covers() []succession.Cover { return c.covers }

func (w *worker) claimBarrier(own *claim, told *wire.Claim) {
	own.waiting = true
	ended := w.p.failover.ended
	w.barrier(wire.Ping{Deep: true, Claim: told}, func(w *worker) {
		if w.repeatsClaim(own, told, ended) {
			return
		}
		if !w.awaitsTwins(own.clientID, own.resume) {
			own.resume(w)
		}
	})
}

func (c *claim) resume(w *worker) {
	if c.waiting = false; c.evictions < 2 {
		c.conn.Resume()
	} else if c.conn.Arriving() {
		c.conn.ResumeIn(w.Worker, evictPause)
	}
}

// yields puts off the answer to another node's claim, while the client's sessions are
// being merged or one of this node's claims is earlier.
func (w *worker) yields(other *wire.Claim, answer func(*worker)) bool {
	return w.awaitsTwins(other.ClientID, func(w *worker) {
		if !w.awaitsClaims(other, answer) {
			answer(w)
		}
	}) || w.awaitsClaims(other, answer)
}

func (w *worker) awaitsClaims(other *wire.Claim, answer func(*worker)) bool {
	l := w.p.claims[other.ClientID]
	if l == nil || l.claims[0].stamp.After(other.Stamp) {
		return false
	}
	l.answers = append(l.answers, owedAnswer{stamp: other.Stamp, answer: answer})
	return true
}

func (c *claim) Fetch(core *broker.Worker, from *broker.RemoteSession, cleanStart bool) *packet.Error {
	w, home := workerOf(core), PeerOf(&from.Subscriber)
	c.replaces = from.Line()
	if c.evictions++; c.until == 0 {
		c.until = w.Now().Add(evictPatience)
	}
	if home.conn == nil || c.until.Passed(w.Now()) {
		return packet.Errorf(packet.ServerUnavailable, "the client's session is on node %q, which is down", home.member.Name)
	}
	tell(w, home, wire.KindEvict, wire.Evict{Session: from.SessionID, CleanStart: cleanStart})
	w.claimBarrier(c, nil)
	return nil
}

// onEvict gives up a session to the node that has its client's new connection.
func (w *worker) onEvict(to *Peer, evict wire.Evict) {
	c := w.p.locals[evict.Session.Base()]
	if c == nil || w.p.stage != serving || w.Closed() || w.p.broker.Find(c.ClientID) != &c.Subscriber {
		return
	}
	if evict.CleanStart || !c.Resumable(w.Now()) {
		if c.Recorded() && to.conn != nil { // or its will could follow the new connection, after a crash
			to.conn.hold(w)
		}
		if covers := c.Supersede(w.Worker); len(covers) > 0 {
			tell(w, to, wire.KindCovers, wire.Covers{ClientID: c.ClientID, Covers: covers})
		}
		return
	}
	if conn := c.Conn(); conn != nil {
		conn.Disconnect(w.Worker, broker.ByResumption, broker.ErrTakenOver)
	}
	c.sendAway(w, to, nil)
}

func (w *worker) onCovers(told wire.Covers) {
	if l := w.p.claims[told.ClientID]; l != nil {
		l.claims[0].covers = told.Covers
	}
}

func (c *claim) End(core *broker.Worker) {
	w, l := workerOf(core), c.claimQueue
	if l.claims = slices.DeleteFunc(l.claims, func(other *claim) bool { return other == c }); len(l.claims) > 0 {
		l.claims[0].conn.Resume()
	} else {
		delete(w.p.claims, c.clientID)
	}
	if s := w.p.broker.Find(c.clientID); s != nil && s.Local() != nil && (s.Online() || len(l.claims) == 0) {
		s.Local().Settle(core, nil)
	}
	l.answers = slices.DeleteFunc(l.answers, func(owed owedAnswer) bool {
		due := len(l.claims) == 0 || l.claims[0].stamp.After(owed.stamp)
		if due {
			owed.answer(w)
		}
		return due
	})
}
