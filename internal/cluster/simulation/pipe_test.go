package simulation

import (
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/replication"
)

// A pipe is the reliable, ordered stream between a shard and the home shard of one of its hosts.
type pipe struct {
	from   *incarnation
	stream *replication.Stream
	// to is nil until that incarnation has been found running.
	to        *incarnation
	requests  []*replication.Request
	responses []replication.Response
	// carrying is set while a call of carry is scheduled. Only the last of those calls counts.
	carrying bool
	calls    int
}

// replicate sends what the streams have ready.
func (s *incarnation) replicate() {
	streams := s.primary.Streams()
	s.pipes = slices.DeleteFunc(s.pipes, func(p *pipe) bool { return !slices.Contains(streams, p.stream) })
	for _, stream := range streams {
		at := slices.IndexFunc(s.pipes, func(p *pipe) bool { return p.stream == stream })
		if at < 0 {
			at, s.pipes = len(s.pipes), append(s.pipes, &pipe{from: s, stream: stream})
		}
		s.pipes[at].fill()
	}
}

func (p *pipe) fill() {
	for {
		read := p.stream.Wants()
		if read != nil {
			read.Stretch = p.from.store.readStretch()
		}
		request, _ := p.stream.Next(p.from.clock(), read)
		if request == nil {
			break
		}
		p.requests = append(p.requests, request)
	}
	p.schedule(false)
}

func (p *pipe) schedule(stalled bool) {
	if p.carrying || len(p.requests)+len(p.responses) == 0 {
		return
	}
	w := p.from.world
	delay := w.latency()
	if stalled || w.chance(w.network.loss+w.network.delays) {
		delay = w.between(0, w.lease/3)
	}
	p.carrying, p.calls = true, p.calls+1
	call := p.calls
	w.after(delay, func() {
		if call == p.calls {
			p.carry()
		}
	})
}

// wakePipes carries what has waited for a process, which finds it in its inbox.
func (p *process) wakePipes() {
	for _, n := range p.nodes {
		if n.process == nil {
			continue
		}
		for _, s := range n.process.shards {
			for _, pipe := range s.pipes {
				if pipe.carrying && (s.process == p || pipe.to != nil && pipe.to.process == p) {
					pipe.carrying = false
					pipe.schedule(false)
				}
			}
		}
	}
}

// carry delivers one response or one request. Requests may still arrive after their sender has ended.
func (p *pipe) carry() {
	from, host := p.from, p.stream.Host
	if p.carrying = false; p.to == nil {
		p.to = from.running[incarnationID{host.Shard, host.Incarnation}]
	}
	open := p.to != nil && joined(from.node, p.to.node)
	switch abandoned := from.over || !slices.Contains(from.pipes, p); {
	case open && len(p.responses) > 0 && !from.paused && !abandoned:
		p.answer()
	case open && len(p.requests) > 0 && !p.to.over && !p.to.paused && p.to.hang == nothingHangs:
		p.append()
	case abandoned && (len(p.requests) == 0 || from.chance(0.2)):
	default:
		p.schedule(true)
	}
}

func (p *pipe) append() {
	r := p.to.replicaOf(p.from.shard)
	held := len(r.Held())
	response := r.Append(p.to.clock(), p.from.number, p.requests[0])
	if response.Fault == "" && p.from.number <= r.fenced {
		p.to.fail("rule 3: %s takes an append to shard %d from an incarnation that it knows to be over", p.to.name(), p.from.shard)
	}
	if len(r.Held()) != held {
		p.to.reviewSoon()
	}
	p.requests, p.responses = p.requests[1:], append(p.responses, response)
	p.schedule(false)
}

func (p *pipe) answer() {
	response := p.responses[0]
	p.responses = p.responses[1:]
	if p.stream.Answered(p.from.clock(), response) {
		p.from.reviewSoon()
	}
	p.fill()
	p.from.confirm()
}
