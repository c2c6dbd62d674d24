package peering

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// A clusterCut is the cluster's part in a batch.
type clusterCut struct {
	stamps map[stampKey]wire.Stamp
	heard  []byte
	roster wire.Roster
	// conns may hold frames that wait for the batch.
	conns []*Conn
}

func (w *worker) Cut() (write func(*store.Batch)) {
	p := w.p
	var c clusterCut
	t := &p.tables
	if len(t.unsaved) > 0 {
		c.stamps, t.unsaved = t.unsaved, make(map[stampKey]wire.Stamp)
	}
	if t.heardUnsaved {
		c.heard, t.heardUnsaved = mustJSON(t.heard), false
	}
	if len(p.roster) > 0 || !p.recorded {
		c.roster, p.roster, p.recorded = p.roster, make(wire.Roster), true
	}
	c.conns = slices.Collect(p.conns())
	p.cut = c
	return p.cut.save
}

func (c *clusterCut) save(batch *store.Batch) {
	if c.heard != nil {
		batch.PutRow(store.TableCluster, keyHeard, c.heard)
	}
	var value []byte
	for at, stamp := range c.stamps {
		if key := string(rune(at.table)) + at.key; stamp == (wire.Stamp{}) {
			batch.DeleteRow(store.TableStamps, key)
		} else {
			value = stamp.Append(value[:0])
			batch.PutRow(store.TableStamps, key, value)
		}
	}
}

// ConfirmBatch waits until Redis has a stored batch's changes to the roster, and the
// backups have the batch. It reports whether what waits for the batch may go out.
func (p *Peering) ConfirmBatch() bool {
	c := &p.cut
	if c.roster != nil && p.ctx.Err() == nil {
		if err := p.node.UpdateRoster(p.ctx, c.roster); err != nil {
			p.cancel(err)
		}
	}
	return p.ctx.Err() == nil && p.sender.Confirm(p.ctx) == nil
}

func (w *worker) Committed() {
	for _, x := range w.p.cut.conns {
		signal(x.written)
	}
	w.p.cut = clusterCut{}
	w.noteConfirmed()
}

// Done is closed when the broker stops talking to the others.
func (p *Peering) Done() <-chan struct{} { return p.ctx.Done() }

// Err says why the broker has stopped talking to the others; nil if it is closing or has retired.
func (p *Peering) Err() error {
	if cause := context.Cause(p.ctx); !errors.Is(cause, broker.ErrClosed) && !errors.Is(cause, ErrRetired) {
		return fmt.Errorf("%w: %w", broker.ErrExpelled, cause)
	}
	return nil
}
