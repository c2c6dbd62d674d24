package replica

import (
	"context"
	"crypto/rand"
	"encoding/gob"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

// reopenPause is how long a copy that has failed is left alone, so that another is used.
const reopenPause = 30 * time.Second

var (
	errDeposed  = errors.New("the shard has been declared down, or is being taken over")
	errNoCopy   = errors.New("its copy is gone")
	errDiskFull = errors.New("its disk is full")
)

// A ward is what a keeper has of one shard.
type ward struct {
	keeper *Host

	// mu is held over I/O: whoever wants it must wait for the copy anyway.
	mu sync.Mutex
	// label has no Name if there is no folder, and copy is nil if that is not open.
	label    store.Label
	copy     *store.Copy
	reopenAt time.Time
	// feeder is the last incarnation that has sent an order, and fedAt when it did.
	feeder uint64
	fedAt  time.Time
	// ended is the last that is known to be down, and endedAt since when.
	ended     uint64
	endedAt   time.Time
	executing bool
	// bid is the hold from which it executes. Were that withdrawn, the next keeper
	// would try too, and spoil its own copy as a backup.
	bid cluster.Hold
}

// serve answers one incarnation's orders until its pipe ends.
func (k *Host) serve(ctx context.Context, sender cluster.Member) {
	pipe := k.node.FeedFrom(sender)
	defer context.AfterFunc(ctx, func() { _ = pipe.Close() })()
	for decoder, encoder := gob.NewDecoder(pipe), gob.NewEncoder(pipe); ; {
		var next order
		if decoder.Decode(&next) != nil || encoder.Encode(k.wardOf(sender.Shard).obey(sender.Incarnation, &next)) != nil {
			return
		}
	}
}

func (w *ward) obey(incarnation uint64, next *order) receipt {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := receipt{Attempt: next.Attempt}
	if w.executing || incarnation <= w.ended || incarnation < w.feeder {
		r.Fault = errDeposed.Error()
		return r
	}
	before, _ := w.hold()
	w.feeder, w.fedAt = incarnation, time.Now()
	if err := w.store(next); err != nil {
		// The sender, which is alive, has all that the copy had.
		r.Fault = err.Error()
		w.discard()
	} else if w.copy != nil {
		r.Copy, r.Head, r.Whole = w.label.Name, w.copy.Log().Head(), w.copy.Whole()
	}
	if after, _ := w.hold(); after != before {
		w.keeper.wake.raise()
	}
	return r
}

func (w *ward) store(next *order) (err error) {
	if next.Begin != nil {
		w.discard()
		w.label.Name = rand.Text()
		w.copy, err = store.NewCopy(w.keeper.shelf.Options(w.label), w.label.Shard, *next.Begin)
	}
	switch {
	case err != nil || next.Changes == nil && next.Stretch == nil:
		return err
	case w.copy == nil:
		return errNoCopy
	case w.copy.Full():
		return errDiskFull
	}
	if err = w.copy.Apply(next.Changes); err == nil && next.Stretch != nil {
		err = w.copy.Fill(*next.Stretch)
	}
	w.copy.Log().Trim(next.Floor)
	return err
}

func (w *ward) hold() (hold cluster.Hold, whole bool) {
	if w.executing || w.copy == nil || !w.copy.Whole() {
		return w.bid, w.executing
	}
	if hold.Copy = w.label.Name; w.ended >= w.feeder {
		hold.After, hold.Position = w.ended, w.copy.Log().Head().Position
	}
	return hold, true
}

// review acts on what has become of the shard.
func (w *ward) review(ctx context.Context, view *cluster.View) {
	k := w.keeper
	shard, known := view.Member(w.label.Shard)
	if w.executing || k.joinedAt.IsZero() {
		return
	}
	if w.copy == nil && w.label.Name != "" && time.Now().After(w.reopenAt) {
		w.reopen()
	}
	if w.copy != nil {
		if err := w.copy.Tidy(); err != nil {
			w.setAside(err)
		}
	}
	listed := lists(shard.Backups, w.label.Name)
	switch {
	case !known: // Redis may yet be told of it.
	case shard.State == cluster.Removed:
		w.discard()
		w.ended = shard.Incarnation
		if time.Since(w.fedAt) > minPatience { // Its last orders have been read.
			k.mu.Lock()
			delete(k.wards, w.label.Shard)
			k.mu.Unlock()
		}
	case shard.Live():
		// The sender may have seen a plan that this node has not.
		plan, planned := view.Plan[shard.Shard]
		if planned && !listed && !slices.Contains(plan, view.Self.Shard) && time.Since(w.fedAt) > k.Lease {
			w.discard()
		}
	case w.ended < shard.Incarnation:
		w.ended, w.endedAt = shard.Incarnation, time.Now()
	case listed && w.copy != nil && w.inherits(view, shard):
		w.takeOver(ctx, view, shard)
	}
}

// recall reads what the shard last stored of itself.
func (w *ward) recall() (shard cluster.Member) {
	if w.copy == nil || !w.copy.Whole() {
		return shard
	}
	row, err := w.copy.Row(store.TableCluster, MemberKey(w.label.Shard))
	if row != nil {
		err = json.Unmarshal(row, &shard)
	}
	if err != nil {
		w.setAside(err)
	}
	return shard
}

func (w *ward) reopen() {
	var err error
	if w.copy, err = store.OpenCopy(w.keeper.shelf.Options(w.label)); err != nil {
		w.setAside(err)
	}
}

// setAside stops offering a copy that has failed, but keeps its files.
func (w *ward) setAside(cause error) {
	w.keeper.Log.Error("a copy of another node's data cannot be used", "cause", cause)
	w.close()
	w.reopenAt = time.Now().Add(reopenPause)
}

func (w *ward) close() {
	if w.copy != nil {
		_ = w.copy.Close() // The store has logged its failure.
		w.copy = nil
	}
}

func (w *ward) discard() {
	if w.close(); w.label.Name == "" {
		return
	}
	if err := w.keeper.shelf.Remove(w.label); err != nil {
		w.keeper.Log.Error("a copy of another node's data cannot be deleted", "cause", err)
	}
	w.label.Name = ""
}
