package peering

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A peer that takes nothing for silentAfter stops no publisher, until maxAllowance waits for it.
const (
	silentAfter  = 300 * time.Millisecond
	maxAllowance = minBacklogLimit / 2
)

// backPressure tells a peer that is slow from one that is silent.
type backPressure struct {
	// taken counts the entries that have left its queue. It has been takenBefore since a time.
	taken, takenBefore uint64
	since              message.Time
	// allowance is what has gathered during a silence and is still waiting. It does not count.
	allowance int64
	silent    bool
}

// checkSilence needs the exclusive state lock.
func (w *worker) checkSilence(l *Peer) {
	switch {
	case l.taken != l.takenBefore || l.queue.Queue.Empty():
		l.takenBefore, l.since, l.silent = l.taken, w.Now(), false
	case !l.silent && l.since.Add(silentAfter).Passed(w.Now()):
		l.silent, l.allowance = true, maxAllowance
		w.regulate(l)
	}
}

// hasShortQueue reports whether a guarded outbound queue is short.
func (l *Peer) hasShortQueue() bool {
	return l.queue.Queue.Bytes()+l.queue.Queue.TransientBytes() < shortQueueBytes
}

// regulate stops and starts those who feed a guarded outbound queue. The backlog
// of a node that is down or joining stops nobody: it is safe on the disk.
func (w *worker) regulate(l *Peer) {
	p, waiting := w.p, l.queue.Queue.TransientBytes()
	if l.conn != nil && l.conn.counted {
		waiting += l.queue.Queue.Bytes()
	}
	if !l.silent {
		l.allowance = min(l.allowance, waiting)
	}
	waiting -= l.allowance
	if congested := waiting > commit.CongestedBytes || l.congested && waiting >= shortQueueBytes; congested != l.congested {
		p.mu.Lock()
		if l.congested = congested; congested {
			p.congested++
		} else {
			p.congested--
		}
		p.mu.Unlock()
		if !congested {
			p.resumeStalled()
		}
	}
	if len(l.waiting) > 0 && l.conn != nil && l.hasShortQueue() {
		w.stubsToWake, l.waiting = append(w.stubsToWake, l.waiting...), nil
	}
}

// checkBacklogs finds the peers that cannot take more. A backlog for a node that is
// down cannot lose its oldest as a session's does, since it is for many.
func (w *worker) checkBacklogs() {
	p, limit := w.p, max(w.Settings().QueueLimit(true), minBacklogLimit)
	if !p.broker.Stores() { // then the backlogs are in memory, and share a quarter of it
		limit = min(limit, max(int64(p.broker.Memory().Limit())/4/int64(max(len(p.peers), 1)), 2*commit.CongestedBytes))
	}
	p.refusing = false
	for _, l := range p.peers {
		if l.queue != nil {
			w.checkSilence(l)
			l.overLimit = l.queue.Queue.Bytes() >= limit
		}
		p.refusing = p.refusing || l.overLimit || l.census.DiskFull
	}
}

// minBacklogLimit keeps a small queue size limit from refusing what only has to be slowed.
const minBacklogLimit = 8 * commit.CongestedBytes

// Stall has resume called once the node serves, or a peer has room again. It
// reports false, and does not, if neither is to be waited for. Resume must not block.
func (p *Peering) Stall(now message.Time, resume func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.congested == 0 && p.Answers(now) {
		return false
	}
	p.stalled = append(p.stalled, resume)
	return true
}

func (p *Peering) resumeStalled() {
	p.mu.Lock()
	stalled := p.stalled
	p.stalled = nil
	p.mu.Unlock()
	for _, resume := range stalled {
		resume()
	}
}

// Refusing reports whether any peer cannot take more. It needs the state lock.
func (p *Peering) Refusing() bool { return p.refusing }
