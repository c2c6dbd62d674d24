package broker

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A claim is a connection's hold on its client id, from its login to its CONNACK.
//
// It begins with a deep fence, which a node answers only once its own earlier
// claims to the id have ended. So the claims to one id take turns across the
// cluster, with no directory. The fence also brings word of the client's session,
// and sees to it that what the client has published elsewhere has arrived.
type claim struct {
	conn  *Conn
	stamp wire.Stamp
	// waiting is set during a fence.
	waiting   bool
	evictions int
	until     message.Time
	covers    []succession.Cover
}

// A line is this node's claims to one client id, oldest first, and the answers
// that other nodes are owed once those before theirs have ended.
type line struct {
	claims  []*claim
	answers []owedAnswer
}

type owedAnswer struct {
	stamp  wire.Stamp
	answer func(*Worker)
}

const (
	// A session that is on its way between other nodes is asked for again after
	// evictPause, for up to evictPatience.
	evictPause    = 20 * time.Millisecond
	evictPatience = 5 * time.Second
)

// awaitTurn returns nil once a connection holds its client id.
func (w *Worker) awaitTurn(c *Conn, login *login) error {
	p := w.broker.cluster
	if p == nil {
		return nil
	}
	if p.drains() {
		return packet.Errorf(packet.UseAnotherServer, "%v", errDraining)
	}
	if err := p.ready(w.now); err != nil {
		return packet.Errorf(packet.ServerUnavailable, "%v", err)
	}
	if login.claim == nil {
		login.claim = &claim{conn: c, stamp: w.stamp()}
		if p.claims[login.clientID] == nil {
			p.claims[login.clientID] = new(line)
		}
		l := p.claims[login.clientID]
		l.claims = append(l.claims, login.claim)
		w.fenceClaim(login.claim, &wire.Claim{ClientID: login.clientID, Stamp: login.claim.stamp})
	}
	if login.claim.waiting || p.claims[login.clientID].claims[0] != login.claim {
		return c.pause()
	}
	return nil
}

func (w *Worker) fenceClaim(own *claim, told *wire.Claim) {
	own.waiting = true
	ended := w.broker.cluster.interregnum.ended
	w.fence(wire.Ping{Deep: true, Claim: told}, func(w *Worker) {
		if w.repeatsClaim(own, told, ended) {
			return
		}
		if own.waiting = false; own.evictions < 2 {
			own.conn.link.Resume()
		} else if own.conn.phase == arriving {
			own.conn.resumeIn(w, evictPause)
		}
	})
}

// yields puts off the answer to another node's claim, if one of this node's is earlier.
func (w *Worker) yields(other *wire.Claim, answer func(*Worker)) bool {
	l := w.broker.cluster.claims[other.ClientID]
	if l == nil || l.claims[0].stamp.After(other.Stamp) {
		return false
	}
	l.answers = append(l.answers, owedAnswer{stamp: other.Stamp, answer: answer})
	return true
}

// fetchSession returns nil once no other node has the client's session.
func (w *Worker) fetchSession(c *Conn, request *packet.Connect, login *login) error {
	b, own := w.broker, login.claim
	if own == nil {
		return nil
	}
	old, _ := b.clients.Get(login.clientID)
	if old != nil && request.CleanStart { // an earlier connection may have fetched it, and gone
		w.settleIn(old, nil)
		old, _ = b.clients.Get(login.clientID)
	}
	if old == nil || old.ghost == nil {
		return nil
	}
	home := old.ghost.link
	if own.evictions++; own.until == 0 {
		own.until = w.now.Add(evictPatience)
	}
	if home.wire == nil || own.until.Passed(w.now) {
		return packet.Errorf(packet.ServerUnavailable, "the client's session is on node %q, which is down", home.member.Name)
	}
	tell(w, home, wire.KindEvict, wire.Evict{Session: old.SessionID, CleanStart: request.CleanStart})
	w.fenceClaim(own, nil)
	return c.pause()
}

// onEvict gives up a session to the node that has its client's new connection.
func (w *Worker) onEvict(to *peerLink, evict wire.Evict) {
	b, p := w.broker, w.broker.cluster
	c := p.seats[evict.Session.Base()]
	if c == nil || c.ghost != nil || p.stage != serving || b.closed {
		return
	}
	if named, _ := b.clients.Get(c.ClientID); named != c {
		return
	}
	if evict.CleanStart || !c.resumable(w.now) {
		if c.recorded && to.wire != nil { // or its will could follow the new connection, after a crash
			to.wire.hold(w)
		}
		if covers := w.supersede(c); len(covers) > 0 {
			tell(w, to, wire.KindCovers, wire.Covers{ClientID: c.ClientID, Covers: covers})
		}
		return
	}
	if c.conn != nil {
		w.disconnect(c.conn, byResumption, errTakenOver)
	}
	w.sendAway(c, to, nil)
}

func (w *Worker) onCovers(told wire.Covers) {
	if l := w.broker.cluster.claims[told.ClientID]; l != nil {
		l.claims[0].covers = told.Covers
	}
}

// endClaim lets the next in line have a client id, here or elsewhere.
func (w *Worker) endClaim(login *login) {
	if login == nil || login.claim == nil {
		return
	}
	p, own := w.broker.cluster, login.claim
	l := p.claims[login.clientID]
	l.claims, login.claim = slices.DeleteFunc(l.claims, func(other *claim) bool { return other == own }), nil
	if len(l.claims) > 0 {
		l.claims[0].conn.link.Resume()
	} else {
		delete(p.claims, login.clientID)
	}
	if c, _ := w.broker.clients.Get(login.clientID); c != nil && (c.conn != nil || len(l.claims) == 0) {
		w.settleIn(c, nil)
	}
	l.answers = slices.DeleteFunc(l.answers, func(owed owedAnswer) bool {
		due := len(l.claims) == 0 || l.claims[0].stamp.After(owed.stamp)
		if due {
			owed.answer(w)
		}
		return due
	})
}
