package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// A clusterCut is the cluster's part in a batch.
type clusterCut struct {
	stamps map[stampKey]wire.Stamp
	heard  []byte
	roster wire.Roster
	// wires may hold frames that wait for the batch.
	wires []*peerConn
}

// cut takes that part, under the exclusive state lock.
func (p *peers) cut() (c clusterCut) {
	if p == nil {
		return c
	}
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
	c.wires = slices.Collect(p.wires())
	return c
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

// confirm waits until Redis has a stored batch's changes to the roster, and the
// backups have the batch. It reports whether what waits for the batch may go out.
func (p *peers) confirm(c clusterCut) bool {
	if p == nil {
		return true
	}
	if c.roster != nil && p.ctx.Err() == nil {
		if err := p.node.Record(p.ctx, c.roster); err != nil {
			p.cancel(err)
		}
	}
	return p.ctx.Err() == nil && p.sender.Confirm(p.ctx) == nil
}

// expulsion says why the broker has stopped talking to the others; nil if it is closing or has retired.
func (p *peers) expulsion() error {
	if cause := context.Cause(p.ctx); !errors.Is(cause, ErrClosed) && !errors.Is(cause, errRetired) {
		return fmt.Errorf("%w: %w", ErrExpelled, cause)
	}
	return nil
}
