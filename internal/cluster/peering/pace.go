package peering

import (
	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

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
	p, limit := w.p, max(int64(w.Settings().Limits.MaxQueueSize), minBacklogLimit)
	p.refusing = false
	for _, l := range p.peers {
		l.overLimit = l.queue != nil && l.queue.Queue.Bytes() >= limit
		p.refusing = p.refusing || l.overLimit || l.diskFull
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
