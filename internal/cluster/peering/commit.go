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
	// up says that the node may ask to be up once the batch is safe.
	up bool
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
	c.up, p.upDue = p.upDue, false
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

// ConfirmBatch waits until the backups have a stored batch. It reports whether what waits for
// the batch may go out.
func (p *Peering) ConfirmBatch() bool { return p.ctx.Err() == nil && p.sender.Confirm(p.ctx) == nil }

func (w *worker) Committed() {
	for _, x := range w.p.cut.conns {
		signal(x.written)
	}
	if w.p.cut.up {
		w.p.node.Up()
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
