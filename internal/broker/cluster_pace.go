package broker

import (
	"context"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// roomy reports whether a link's guarded queue is short.
func (l *peerLink) roomy() bool {
	return l.queue.Queue.Bytes()+l.queue.Queue.TransientBytes() < roomyLinkBytes
}

// gaugeLink stops and starts those who feed a link's guarded queue. The backlog
// of a node that is down or joining stops nobody: it is safe on the disk.
func (w *Worker) gaugeLink(l *peerLink) {
	p, waiting := w.broker.cluster, l.queue.Queue.TransientBytes()
	if l.wire != nil && l.wire.counted {
		waiting += l.queue.Queue.Bytes()
	}
	if congested := waiting > congestedBytes || l.congested && waiting >= roomyLinkBytes; congested != l.congested {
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
	if len(l.waiting) > 0 && l.wire != nil && l.roomy() {
		w.rested, l.waiting = append(w.rested, l.waiting...), nil
	}
}

// checkLinks finds the links that cannot take more. A backlog for a node that is
// down cannot lose its oldest as a session's does, since it is for many.
func (w *Worker) checkLinks() {
	p, limit := w.broker.cluster, max(int64(w.broker.settings.Limits.MaxQueueSize), minLinkLimit)
	p.troubled = false
	for _, l := range p.links {
		l.overLimit = l.queue != nil && l.queue.Queue.Bytes() >= limit
		p.troubled = p.troubled || l.overLimit || l.diskFull
	}
}

// minLinkLimit keeps a small queue size limit from refusing what only has to be slowed.
const minLinkLimit = 8 * congestedBytes

// stall has resume called once the node serves, or a link has room again. It
// reports false, and does not, if neither is to be waited for. Resume must not block.
func (p *peers) stall(now message.Time, resume func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.congested == 0 && p.serves(now) {
		return false
	}
	p.stalled = append(p.stalled, resume)
	return true
}

func (p *peers) resumeStalled() {
	p.mu.Lock()
	stalled := p.stalled
	p.stalled = nil
	p.mu.Unlock()
	for _, resume := range stalled {
		resume()
	}
}

// awaitCluster stops reading from a client whose next packet needs the other
// nodes' word while that cannot be had, or who outruns one of them.
func (c *Conn) awaitCluster(w *Worker, promises bool) error {
	p := w.broker.cluster
	if p == nil || !c.crowding && (!promises || p.serves(w.now)) {
		return nil
	}
	if c.crowding = false; p.stall(w.now, c.link.Resume) {
		return c.pause()
	}
	return nil
}

// awaitRelief is awaitCluster for a caller that holds no lock.
func (b *Broker) awaitRelief(ctx context.Context) error {
	relieved := make(chan struct{})
	if !b.cluster.stall(b.now(), func() { close(relieved) }) {
		return nil
	}
	return b.journal.await(ctx, relieved)
}

// gauge has the other nodes told of a guarded session's backlog, which they steer by.
func (w *Worker) gauge(c *client) {
	if p := w.broker.cluster; !c.resident.gauged {
		c.resident.gauged = true
		p.mu.Lock()
		p.gauged = append(p.gauged, c)
		p.mu.Unlock()
	}
}

func (w *Worker) reportGauges() {
	p := w.broker.cluster
	gauged := p.gauged
	p.gauged = nil
	for _, c := range gauged {
		if c.resident.gauged = false; c.gone || c.left() {
			continue
		}
		r := c.resident
		before := r.owed
		r.owed, r.owedBytes = c.Queue.Len()+c.Window.Len(), c.Queue.Bytes()
		// The others add what they have sent to the last report, so one is due
		// even if it says the same.
		r.insist = r.insist || r.fed || r.owed != before
		if r.fed = false; r.insist {
			w.announceSoon(c)
		}
		if r.owed > 0 {
			w.gauge(c)
		}
	}
}
