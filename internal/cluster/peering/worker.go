package peering

import (
	"encoding/json"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/routes"
)

// A worker is the cluster's part of a broker's worker.
type worker struct {
	*broker.Worker
	p *Peering

	envelopes      []envelope
	head, envelope []byte

	// lookup has the other shards' routes for the topic that the core has last looked up.
	lookup routes.Lookup[*Peer]
	fanOut fanOut

	// Put off until Settle.
	changed      []*local
	unannounced  []*announcement
	unshared     []byte // rows, encoded
	afterTelling []func(*worker)
	stubsToWake  []*stub

	// Put off until Flushed.
	written            []*Conn
	forwarded, arrived uint64
}

// NewWorker implements [broker.Cluster].
func (p *Peering) NewWorker(w *broker.Worker) broker.ClusterWorker { return &worker{Worker: w, p: p} }

func workerOf(w *broker.Worker) *worker { return w.Cluster().(*worker) }

// exclusively calls do under the exclusive state lock.
func (p *Peering) exclusively(do func(*worker)) {
	p.broker.Update(func(w *broker.Worker) { do(workerOf(w)) })
}

// shared calls do under the shared state lock.
func (p *Peering) shared(do func(*worker)) { p.broker.View(func(w *broker.Worker) { do(workerOf(w)) }) }

func (w *worker) Settle() bool {
	if w.fanOut.forget(); len(w.stubsToWake) > 0 {
		w.wakeStubs()
		return true
	}
	if len(w.changed)+len(w.unannounced)+len(w.unshared)+len(w.afterTelling) == 0 {
		return false
	}
	w.broadcastRows()
	if w.reviewChanged(); len(w.unannounced) > 0 {
		w.announce()
	}
	if len(w.afterTelling) > 0 && len(w.changed) == 0 {
		next := w.afterTelling[0]
		w.afterTelling[0], w.afterTelling = nil, w.afterTelling[1:]
		next(w)
	}
	return true
}

func (w *worker) Flushed() {
	for _, x := range w.written {
		signal(x.written)
	}
	w.written = emptied(w.written)
	if w.forwarded+w.arrived > 0 {
		w.p.counts.forwarded.Add(w.forwarded)
		w.p.counts.arrived.Add(w.arrived)
		w.forwarded, w.arrived = 0, 0
	}
}

// emptied readies a scratch slice for reuse, without keeping its items alive.
func emptied[T any](scratch []T) []T {
	clear(scratch)
	return scratch[:0]
}

// signal wakes the goroutine that waits on a channel with room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// mustJSON encodes one of the cluster's own types, which cannot fail.
func mustJSON[T any](value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
