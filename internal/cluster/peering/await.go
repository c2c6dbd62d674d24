package peering

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// ConfirmPatience lets the other nodes apply the largest batch of tags.
const ConfirmPatience = 2 * time.Minute

// CatchUp returns once all that any node had acknowledged has reached every
// live node, so that what is read next shows it.
func (p *Peering) CatchUp(ctx context.Context) error {
	if err := p.InTouch(); err != nil {
		return err
	}
	return p.AwaitBarrier(ctx, CallPatience)
}

// Confirm returns once every live node has applied a change that one of them has made.
func (p *Peering) Confirm(ctx context.Context) error {
	if err := p.AwaitBarrier(ctx, ConfirmPatience); err != nil {
		return fmt.Errorf("the change is made, but may not have reached every node yet: %w", err)
	}
	return nil
}

// AwaitBarrier gives up on a deep barrier after patience, or sooner if this node is cut off.
func (p *Peering) AwaitBarrier(ctx context.Context, patience time.Duration) error {
	if p == nil {
		return nil
	}
	done := make(chan struct{})
	var shallow, deep uint64
	p.exclusively(func(w *worker) {
		// One silent node holds up everybody's answer to a deep ping. A shallow one tells which.
		w.later(func(w *worker) {
			w.announceDue()
			shallow = w.pingNow(everyConn, wire.Ping{}, func(*worker) {})
			deep = w.pingNow(everyConn, wire.Ping{Deep: true}, func(*worker) { close(done) })
		})
	})
	for waited := CallPatience; ; waited += CallPatience {
		step, cancel := context.WithTimeout(ctx, CallPatience)
		err := p.broker.Commits().Await(step, done)
		if cancel(); ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if err := p.InTouch(); err != nil {
			return err
		}
		if waited < patience {
			continue
		}
		for _, number := range []uint64{shallow, deep} {
			if silent := p.silentAt(number); silent != "" {
				return fmt.Errorf("node %s has not answered within %s", silent, waited)
			}
		}
	}
}

// silentAt names the nodes that have not answered a ping.
func (p *Peering) silentAt(number uint64) string {
	var names []string
	p.shared(func(*worker) {
		for x := range p.conns() {
			if _, waiting := x.pings[number]; waiting {
				names = append(names, strconv.Quote(x.member.Name))
			}
		}
	})
	slices.Sort(names)
	return strings.Join(names, ", node ")
}

// ErrDrained is the answer of a node that has retired.
var ErrDrained = errors.New("this node has been drained, and has left the cluster; ask another")

// InTouch says why the node cannot speak for the cluster, if it cannot.
func (p *Peering) InTouch() error {
	if p == nil {
		return nil
	}
	select {
	case <-p.retired:
		return ErrDrained
	default:
		return p.Ready(p.broker.Now())
	}
}

// DeepBarrier has then called, under the exclusive state lock, once all that any node had
// sent has reached every other.
func (p *Peering) DeepBarrier(w *broker.Worker, then func(*broker.Worker)) {
	if p == nil {
		then(w)
		return
	}
	workerOf(w).barrier(wire.Ping{Deep: true}, func(w *worker) { then(w.Worker) })
}
