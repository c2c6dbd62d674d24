package broker

import (
	"sync"
	"sync/atomic"
)

// An inbound is a sequence on this node.
type inbound struct {
	client *client
	// mu is over the client's Inbound, and is held while its messages are published.
	mu sync.Mutex

	// Changed only under the exclusive state lock.
	// inOrder is set once all that it has published on other nodes has arrived
	// everywhere, which a deep fence ensures. fencing is set during one for its expiry.
	inOrder, fencing bool
}

// sequences lists and measures the sequences on this node. Its maps change only
// under the exclusive state lock.
type sequences struct {
	byID            map[string]*inbound
	perUser         map[string]int
	held, heldBytes atomic.Int64
}

func (t *sequences) init() { t.byID, t.perUser = make(map[string]*inbound), make(map[string]int) }

// of returns nil for a session that is not listed.
func (t *sequences) of(c *client) *inbound {
	if s := t.byID[c.ClientID]; s != nil && s.client == c {
		return s
	}
	return nil
}

// add lists a sequence. Two nodes that could not hear each other may both have
// opened it, and then the newer counts; the older is about to give way.
func (t *sequences) add(c *client) {
	t.count(len(c.Inbound.Held()), c.Inbound.HeldBytes())
	t.perUser[c.User]++
	if other := t.byID[c.ClientID]; other == nil || other.client.olderThan(c) {
		t.byID[c.ClientID] = &inbound{client: c}
	}
}

func (t *sequences) remove(c *client) {
	t.count(-len(c.Inbound.Held()), -c.Inbound.HeldBytes())
	if t.perUser[c.User]--; t.perUser[c.User] == 0 {
		delete(t.perUser, c.User)
	}
	if t.of(c) != nil {
		delete(t.byID, c.ClientID)
	}
}

func (t *sequences) count(numbers int, bytes int64) {
	t.held.Add(int64(numbers))
	t.heldBytes.Add(bytes)
}

// reserve counts one more held number, if that keeps within a limit.
func (t *sequences) reserve(bytes, limit int64) bool {
	if t.heldBytes.Add(bytes) > limit {
		t.heldBytes.Add(-bytes)
		return false
	}
	t.held.Add(1)
	return true
}
