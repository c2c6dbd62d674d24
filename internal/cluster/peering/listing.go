package peering

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/directory"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// hungDiskAfter is when a node whose disk does not answer lets its routing lease run out. Its
// answers to the other nodes wait for that disk.
const hungDiskAfter = 300 * time.Millisecond

var errNoDirectory = errors.New("the directory of client ids is being refilled, since Redis has changed")

// listing runs the shard's side of the directory. It changes only under the exclusive state lock.
type listing struct {
	// directory is nil until the incarnation begins.
	directory *directory.Directory
	woken     chan struct{}
	// returning is set if an earlier incarnation may have left entries, and sweepDue once those or a
	// removed shard's are to be cleared away.
	returning, sweepDue bool
	// routesEnd is the message.Time until which the node may acknowledge messages.
	routesEnd atomic.Int64
	// problem is set once claims or messages have been waiting for a lease, since waitingSince.
	problem      atomic.Pointer[error]
	waitingSince message.Time
	release
}

func (l *listing) init() { l.woken, l.stubs = make(chan struct{}, 1), make(map[string]int) }

func (l *listing) wake() { signal(l.woken) }

func (l *listing) trouble() error {
	if problem := l.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

// beginListing is called under the same hold of the state lock in which the peers are first met.
func (w *worker) beginListing() {
	p := w.p
	p.listing.directory, p.listing.returning = directory.New(p.node.DirectoryPartitions(), p.lease), !p.firstJoin && !p.Promoted()
	p.broker.Go(p.runDirectory)
}

// reviewPeer follows a change to a peer's state or connection.
func (w *worker) reviewPeer(l *Peer) {
	p, d := w.p, w.p.listing.directory
	if p.peers[l.member.Shard] != l {
		return
	}
	// Until a node has a peer's roster, it cannot tell whether that has plain sessions.
	told := directory.Peer{Awaited: p.awaited(l) || p.stage != serving && !l.rosterKnown}
	if l.conn != nil {
		told.Incarnation = l.conn.member.Incarnation
	}
	d.SetPeer(l.member.Shard, told)
	w.guessRoutes(l, p.awaited(l))
	w.followDirectory()
	p.listing.wake()
}

// forgetPeer follows the removal of a shard. One node clears its entries away.
func (w *worker) forgetPeer(l *Peer) {
	p := w.p
	p.routing.table.Retire(l.routes)
	p.listing.directory.RemovePeer(l.member.Shard)
	p.listing.sweepDue = p.listing.sweepDue || p.stage == serving && p.view.IsSenior()
	w.followDirectory()
	p.listing.wake()
}

func (p *Peering) runDirectory() {
	link, d := p.node.Directory(), p.listing.directory
	defer link.Close()
	diskWait, timer := p.options.Agent.Options().DiskWait, time.NewTimer(0)
	defer timer.Stop()
	sleep := func(until time.Time, woken <-chan struct{}) {
		timer.Reset(time.Until(until))
		select {
		case <-p.ctx.Done():
		case <-woken:
		case <-timer.C:
		}
	}
	for crowd := new(crowd); p.ctx.Err() == nil; {
		var requests []directory.Request
		var again time.Time
		hung := diskWait != nil && diskWait() > hungDiskAfter
		p.exclusively(func(w *worker) {
			d.Withhold(hung)
			requests, again = d.Next(time.Now())
			w.followDirectory()
		})
		if len(requests) == 0 {
			sleep(again, p.listing.woken)
			continue
		}
		began, replies := time.Now(), link.Exchange(p.ctx, requests)
		var pause time.Duration
		p.exclusively(func(w *worker) {
			d.Done(time.Now(), replies)
			if pause = crowd.pause(w.followDirectory(), len(p.peers)); p.stage == catchingUp {
				w.advance()
			}
		})
		if pause > 0 {
			sleep(began.Add(inStep(began, pause, 0)), nil)
		}
	}
}

// followDirectory does what has become due, and says how many claims it has taken further.
func (w *worker) followDirectory() (claims int) {
	p, d := w.p, w.p.listing.directory
	out := d.Take()
	if out.Refill {
		d.Refill(p.heldIDs())
	}
	for _, id := range out.Restarted {
		p.claims[id].claims[0].void()
	}
	for _, id := range out.Shared {
		w.reveal(id)
	}
	for _, listing := range out.Listings {
		w.onListing(listing)
	}
	for _, q := range out.Questions {
		if l := p.peers[q.To]; l != nil && l.conn != nil {
			l.conn.say(w, wire.KindQuestion, mustJSON(q))
		}
	}
	if out.Excused {
		w.reviewRound()
	}
	var end message.Time
	if at := d.RoutesEnd(); !at.IsZero() {
		end = p.broker.At(at)
	}
	if before := p.listing.routesEnd.Swap(int64(end)); message.Time(before) <= p.broker.Now() && w.Now() < end {
		p.resumeStalled()
	}
	return len(out.Listings)
}

// onQuestion ends a peer's excusal only once that has caught up, or clients would wait for it meanwhile.
func (w *worker) onQuestion(x *Conn, q directory.Question) {
	if !w.p.listing.directory.Excused(x.member.Shard) {
		w.answerQuestion(x, q)
		return
	}
	w.barrierAmong(func(other *Conn) bool { return other == x }, wire.Ping{}, func(w *worker) {
		if x.peer.conn == x {
			w.answerQuestion(x, q)
		}
	})
}

// answerQuestion answers behind all that the peer must know.
func (w *worker) answerQuestion(x *Conn, q directory.Question) {
	answer := mustJSON(w.p.listing.directory.Asked(x.member.Shard, q))
	if w.announceDue(); x.open {
		x.say(w, wire.KindAnswer, answer)
	} else {
		w.postOn(x, []byte{byte(wire.KindAnswer)}, &message.Message{Payload: answer})
	}
	w.p.listing.wake()
}

func (w *worker) onAnswer(x *Conn, a directory.Answer) {
	w.p.listing.directory.Answered(time.Now(), x.member.Shard, a)
	w.followDirectory()
	w.p.listing.wake()
}

func (p *Peering) knowsRoutes(now message.Time) bool {
	return now < message.Time(p.listing.routesEnd.Load())
}

// AwaitRoutes implements [broker.Cluster].
func (p *Peering) AwaitRoutes(now message.Time) (<-chan struct{}, error) {
	if err := p.Ready(now); p == nil || err != nil || p.knowsRoutes(now) {
		return nil, err
	}
	if err := p.listing.trouble(); err != nil {
		return nil, err
	}
	news := make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.knowsRoutes(now) {
		return nil, nil
	}
	p.stalled = append(p.stalled, func() { close(news) })
	return news, nil
}

// reviewListing is for the node's timer.
func (w *worker) reviewListing() {
	p, l := w.p, &w.p.listing
	if p.stage != serving {
		return
	}
	if w.releaseIDs(); l.sweepDue && !p.anyLags() {
		l.sweepDue = false
		w.sweepDirectory()
	}
	if l.directory.Usable() && p.knowsRoutes(w.Now()) {
		l.waitingSince = 0
		l.problem.Store(nil)
		return
	}
	if l.waitingSince == 0 {
		l.waitingSince = w.Now()
	}
	if problem := p.explainListing(w.Now()); problem != nil && l.problem.Swap(&problem) == nil {
		p.resumeStalled()
	}
}

// explainListing says what claims or messages wait for, unless that may be over soon.
func (p *Peering) explainListing(now message.Time) error {
	for _, shard := range slices.Sorted(maps.Keys(p.peers)) {
		if l := p.peers[shard]; p.listing.directory.Awaits(shard) && l.member.State == cluster.Down && !l.member.TakeoverDue {
			return p.explainAbsence(l)
		}
	}
	if !p.listing.waitingSince.Add(2 * p.lease).Passed(now) {
		return nil
	}
	for _, shard := range slices.Sorted(maps.Keys(p.peers)) {
		if p.listing.directory.Awaits(shard) && p.listing.directory.Filled() {
			return fmt.Errorf("node %q has yet to confirm its routes and client ids", p.peers[shard].member.Name)
		}
	}
	if p.listing.directory.Filled() {
		return errLeaseOver
	}
	return errNoDirectory
}
