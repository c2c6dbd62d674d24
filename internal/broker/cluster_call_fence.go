package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// confirmPatience lets the other nodes apply the largest batch of tags.
const confirmPatience = 2 * time.Minute

// CatchUp returns once all that any node had acknowledged has reached every
// live node, so that what is read next shows it.
func (b *Broker) CatchUp(ctx context.Context) error {
	if err := b.inTouch(); err != nil {
		return err
	}
	return b.awaitFence(ctx, callPatience)
}

// confirm returns once every live node has applied a change that one of them has made.
func (b *Broker) confirm(ctx context.Context) error {
	if err := b.awaitFence(ctx, confirmPatience); err != nil {
		return fmt.Errorf("the change is made, but may not have reached every node yet: %w", err)
	}
	return nil
}

// awaitFence gives up on a deep fence after patience, or sooner if this node is cut off.
func (b *Broker) awaitFence(ctx context.Context, patience time.Duration) error {
	p := b.cluster
	if p == nil {
		return nil
	}
	done := make(chan struct{})
	var shallow, deep uint64
	b.exclusively(func(w *Worker) {
		// One silent node holds up everybody's answer to a deep ping. A shallow one tells which.
		w.fence(wire.Ping{}, func(*Worker) {})
		w.later(func(*Worker) { shallow = p.lastPing })
		w.fence(wire.Ping{Deep: true}, func(*Worker) { close(done) })
		w.later(func(*Worker) { deep = p.lastPing })
	})
	for waited := callPatience; ; waited += callPatience {
		step, cancel := context.WithTimeout(ctx, callPatience)
		err := b.journal.await(step, done)
		if cancel(); ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if err := b.inTouch(); err != nil {
			return err
		}
		if waited < patience {
			continue
		}
		for _, number := range []uint64{shallow, deep} {
			if silent := b.silentAt(number); silent != "" {
				return fmt.Errorf("node %s has not answered within %s", silent, waited)
			}
		}
	}
}

// silentAt names the nodes that have not answered a ping.
func (b *Broker) silentAt(number uint64) string {
	var names []string
	b.sharing(func(*Worker) {
		for x := range b.cluster.wires() {
			if _, waiting := x.pings[number]; waiting {
				names = append(names, strconv.Quote(x.member.Name))
			}
		}
	})
	slices.Sort(names)
	return strings.Join(names, ", node ")
}
