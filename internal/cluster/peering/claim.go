package peering

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/directory"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A claim is a connection's hold on its client id, from its login to its CONNACK.
//
// The directory lists this shard for the id, and says which others are listed; as a rule none, or
// the client's last. Each of those answers once its own earlier claim has ended, so claims take
// turns. Before it answers, it names the client's session, and flushes what the client has published there.
type claim struct {
	conn     *broker.Conn
	clientID string
	queue    *claimQueue
	began    message.Time
	// waiting is set until the others have answered. attempt tells their answers from those to an earlier question.
	waiting bool
	attempt int
	listing directory.Listing
	// follows is set if it was waiting when the claim before it was listed. It then takes the same
	// turn, so that a crowd with one client id moves the session once for each node, not for each connection.
	follows bool
	// counting is set until a round has brought word of the other nodes' connections, if limits count those.
	counting bool

	evictions int
	until     message.Time
	covers    []succession.Cover
	// replaces is the line of the session that it has asked another node for.
	replaces message.Time
}

// A claimQueue is this node's claims to one client id, of which only the first is under way,
// and the answers that other nodes are owed once it no longer precedes theirs.
type claimQueue struct {
	claims  []*claim
	answers []owedAnswer
}

type owedAnswer struct {
	wire.Claim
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
	own := &claim{conn: c, clientID: clientID, queue: l, began: w.Now(), waiting: true}
	if l.claims = append(l.claims, own); len(l.claims) == 1 {
		own.begin(w)
	}
	return own
}

func (c *claim) Held() bool { return !c.waiting }

func (c *claim) Covers() []succession.Cover { return c.covers }

func (c *claim) begin(w *worker) {
	c.void()
	w.p.listing.directory.Claim(c.clientID)
	w.p.listing.wake()
}

// void makes the claim wait for a new listing.
func (c *claim) void() {
	c.waiting, c.until = true, 0
	c.attempt++
}

// restartClaim is for a client id whose session may have come into the directory since it was asked.
func (w *worker) restartClaim(clientID string) {
	if l := w.p.claims[clientID]; l != nil {
		l.claims[0].begin(w)
	}
}

func (w *worker) onListing(listing directory.Listing) {
	l := w.p.claims[listing.ID]
	if l == nil {
		return
	}
	c := l.claims[0]
	c.listing = listing
	for _, later := range l.claims[1:] {
		later.follows = true
	}
	l.answerDue(w)
	// This claim will wait for a round, or its CONNACK may. One that begins now finds a silent peer sooner.
	if c.counting = w.Settings().Admission.CountsConnections(); len(listing.Others) > 0 && (c.counting || w.p.broker.Find(c.clientID) != nil) {
		w.afterAnswers(func(*worker) {})
	}
	c.ask(w)
}

// ask puts the claim to the other shards that are listed, once they can all answer.
func (c *claim) ask(w *worker) {
	p := w.p
	c.waiting = true
	c.attempt++
	var asked []*Conn
	for _, shard := range c.listing.Others {
		switch l := p.peers[shard]; {
		case l == nil:
		case p.keepsWaiting(l):
			c.park(w)
			return
		case l.conn != nil:
			asked = append(asked, l.conn)
		}
	}
	attempt := c.attempt
	var answered func(*worker)
	answered = func(w *worker) {
		switch {
		case c.attempt != attempt:
		case slices.ContainsFunc(asked, func(x *Conn) bool { return x.peer.conn != x }):
			c.ask(w)
		case c.counting:
			c.counting = false
			w.afterAnswers(answered)
		default:
			c.resume(w)
		}
	}
	merged := func(w *worker) {
		if !w.awaitsTwins(c.clientID, answered) {
			answered(w)
		}
	}
	if len(asked) == 0 {
		merged(w)
		return
	}
	told := &wire.Claim{ClientID: c.clientID, Number: c.listing.Number}
	w.barrierAmong(func(x *Conn) bool { return slices.Contains(asked, x) }, wire.Ping{Claim: told}, merged)
}

func (c *claim) resume(w *worker) {
	if c.waiting = false; c.evictions < 2 {
		c.conn.Resume()
	} else if c.conn.Arriving() {
		c.conn.ResumeIn(w.Worker, evictPause)
	}
}

// yield answers another node's claim, once the client's sessions are one and no claim of this node is earlier.
func (w *worker) yield(other wire.Claim, answer func(*worker)) {
	inTurn := func(w *worker) {
		if l := w.p.claims[other.ClientID]; l != nil && w.p.listing.directory.Precedes(other.ClientID, other.Number) {
			l.answers = append(l.answers, owedAnswer{Claim: other, answer: answer})
			return
		}
		w.reveal(other.ClientID)
		answer(w)
	}
	if !w.awaitsTwins(other.ClientID, inTurn) {
		inTurn(w)
	}
}

// answerDue gives the answers that need wait no longer.
func (l *claimQueue) answerDue(w *worker) {
	answers := l.answers
	l.answers = nil
	for _, owed := range answers {
		w.yield(owed.Claim, owed.answer)
	}
}

func (c *claim) Fetch(core *broker.Worker, from *broker.RemoteSession, cleanStart bool) *packet.Error {
	w, home := workerOf(core), PeerOf(&from.Subscriber)
	c.replaces = from.Line()
	if c.evictions++; c.until == 0 {
		c.until = w.Now().Add(evictPatience)
	}
	if !slices.Contains(c.listing.Others, home.member.Shard) {
		c.listing.Others = append(c.listing.Others, home.member.Shard)
	}
	switch {
	case w.p.keepsWaiting(home):
		c.until = 0
	case home.conn == nil || c.until.Passed(w.Now()):
		return packet.Errorf(packet.ServerUnavailable, "the client's session is on node %q, which is down", home.member.Name)
	default:
		tell(w, home, wire.KindEvict, wire.Evict{Session: from.SessionID, CleanStart: cleanStart})
	}
	c.ask(w)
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
	w, l := workerOf(core), c.queue
	p, first := w.p, l.claims[0] == c
	c.attempt++
	if l.claims = slices.DeleteFunc(l.claims, func(other *claim) bool { return other == c }); !first {
		return
	}
	switch {
	case len(l.claims) == 0:
		p.listing.directory.End(c.clientID)
		delete(p.claims, c.clientID)
	case l.claims[0].follows && c.Held():
		l.claims[0].listing = c.listing
		l.claims[0].resume(w)
	default:
		l.claims[0].begin(w)
	}
	if s := p.broker.Find(c.clientID); s == nil || s.Local() == nil {
		p.listing.end(c.clientID, false)
	} else if s.Online() || len(l.claims) == 0 {
		s.Local().Settle(core, nil)
	}
	l.answerDue(w)
}
