package auth

import (
	"context"
	"sync"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// recheckWorkers leaves room in the pools, and at the hook, for clients that are connecting.
const recheckWorkers = maxHookRequests / 2

// A recheckQueue holds the logins that wait to be made again. Its callers are
// sessions, which are bounded already and cannot be turned away.
type recheckQueue struct {
	mu      sync.Mutex
	waiting []recheck
	workers int
}

type recheck struct {
	policy *Policy // of those that share the queue
	proof  *Proof
	done   func(*Proof, *packet.Error)
}

// Recheck makes a login again for which Check says Pending, and calls done from
// another goroutine with its new proof or its refusal. A hook that is down refuses
// nobody whom it has let in: it is asked until it answers. If the Policy is closed
// first, done is not called.
func (p *Policy) Recheck(proof *Proof, done func(*Proof, *packet.Error)) {
	queue := p.rechecks
	if proof.method == byHook { // so that a hook that hangs holds up no other method
		queue = p.hookRechecks
	}
	p.unsettled.add()
	queue.mu.Lock()
	defer queue.mu.Unlock()
	queue.waiting = append(queue.waiting, recheck{p, proof, done})
	if queue.workers < recheckWorkers && p.tasks.start(func() { p.workOff(queue) }) {
		queue.workers++
	}
}

// next takes a login, or retires the calling worker.
func (q *recheckQueue) next() (r recheck, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.waiting = nil
		q.workers--
		return r, false
	}
	r, q.waiting[0] = q.waiting[0], recheck{}
	q.waiting = q.waiting[1:]
	return r, true
}

func (p *Policy) workOff(queue *recheckQueue) {
	for r, found := queue.next(); found; r, found = queue.next() {
		fresh, refusal := r.policy.repeat(r.proof)
		switch {
		case p.tasks.stopped():
			return
		case refusal != nil && (refusal.Reason == packet.ServerBusy || refusal.Reason == packet.ServerUnavailable && r.proof.method == byHook):
			r.policy.Recheck(r.proof, r.done)
			p.tasks.sleep(failureMemory)
		default:
			r.done(fresh, refusal)
		}
		p.unsettled.done()
	}
}

func (p *Policy) repeat(old *Proof) (*Proof, *packet.Error) {
	if !old.repeatable() {
		return nil, errLoginChanged
	}
	identity, refusal := p.AwaitLogin(context.Background(), old.Credentials)
	switch {
	case refusal != nil:
		return nil, refusal
	case identity.User != old.user:
		return nil, packet.Errorf(packet.NotAuthorized, "its credentials stand for another user")
	case old.stored != nil:
		return p.Outlast(identity.Proof), nil
	}
	return identity.Proof, nil
}

// Settle waits until the JWKS has been asked for once, and no Recheck is under way.
func (p *Policy) Settle(ctx context.Context) {
	for _, each := range p.policies() {
		select {
		case <-each.unsettled.idle():
		case <-ctx.Done():
		}
	}
}

// A workCount is a sync.WaitGroup whose wait can be given up.
type workCount struct {
	mu    sync.Mutex
	count int
	zero  chan struct{} // closed when count returns to zero
}

func (w *workCount) add() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count++; w.count == 1 {
		w.zero = make(chan struct{})
	}
}

func (w *workCount) done() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count--; w.count == 0 {
		close(w.zero)
	}
}

func (w *workCount) idle() <-chan struct{} {
	w.add()
	defer w.done()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.zero
}
