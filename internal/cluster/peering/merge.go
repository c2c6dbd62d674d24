package peering

import (
	"context"
	"sync"
	"sync/atomic"
)

// A merge has a node that is joining take the backlogs of all the others in one
// order. A publisher may have changed node while this one was down, and then its
// messages wait in several peers.
type merge struct {
	over atomic.Bool

	mu      sync.Mutex
	changed sync.Cond
	// begun is set once the node knows where every session is.
	begun bool
	// floors has, for each connection, the Order below which it has nothing more.
	floors map[*Conn]uint64
}

func (m *merge) init() { m.changed.L, m.floors = &m.mu, make(map[*Conn]uint64) }

func (m *merge) change(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
	m.changed.Broadcast()
}

func (m *merge) add(x *Conn) {
	m.change(func() { m.floors[x] = 0 })
	context.AfterFunc(x.ctx, func() { m.change(func() {}) })
}

func (m *merge) remove(x *Conn) { m.change(func() { delete(m.floors, x) }) }

func (m *merge) begin() { m.change(func() { m.begun = true }) }

func (m *merge) end() { m.change(func() { m.over.Store(true) }) }

// admits notes how far a connection has come, and reports whether it is that connection's turn.
func (m *merge) admits(x *Conn, order uint64) (admitted bool) {
	if m.over.Load() {
		return true
	}
	m.change(func() {
		m.floors[x] = order
		admitted = m.leads(x)
	})
	return admitted
}

func (m *merge) leads(x *Conn) bool {
	for _, floor := range m.floors {
		if floor < m.floors[x] {
			return false
		}
	}
	return m.begun
}

// await returns at the connection's turn, or with false at its end.
func (m *merge) await(x *Conn) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for !m.over.Load() && !m.leads(x) {
		if x.ctx.Err() != nil {
			return false
		}
		m.changed.Wait()
	}
	return true
}
