package peering

import (
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Each session that moves is sent its own copy of a message that several wait for. The copies get
// one id here, so that the store keeps the message once, as their last node did.

const (
	// maxCopies bounds the ids that are remembered. The first stay, since each session goes through
	// its backlog from the start.
	maxCopies = 1 << 16
	// copiesKept is how long they outlast the last copy.
	copiesKept = time.Minute
)

// copies remembers those ids for one connection.
type copies struct {
	ids    map[original]message.ID
	usedAt message.Time
}

// An original is a message as its last node has it.
type original struct {
	order uint64
	time  message.Time
}

// keepOnce follows the Begin of a frame's message.
func (r *reader) keepOnce() {
	c, m := &r.copies, &r.frame.Message
	if !m.Shared || m.Time == 0 || len(r.to.Addresses) != 1 || !r.to.Addresses[0].Earlier {
		if c.ids != nil && c.usedAt.Add(copiesKept).Passed(r.Now()) {
			c.ids = nil
		}
		return
	}
	key := original{r.frame.Order, m.Time}
	id, known := c.ids[key]
	if c.usedAt = r.Now(); !known {
		if len(c.ids) == maxCopies {
			return
		}
		if c.ids == nil {
			c.ids = make(map[original]message.ID)
		}
		id = r.p.broker.NextID()
		c.ids[key] = id
	}
	r.KeepShared(id)
}
