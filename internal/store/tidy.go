package store

import (
	"bytes"
	"cmp"
	"math"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// A trim asks for the runs of a lane that end above from, and at or below head, to be
// freed. Until they are, the trim itself is stored, as from | head in uvarints, so that a
// restart finds the unfinished work without scanning any backlog.
type trim struct {
	lane       session.LaneID
	from, head uint64

	// These are the keys at which the next step resumes; nil before the first step.
	nextBlobs, nextRun []byte
}

// everyLane in a trim stands for all the lanes of a deleted session.
const everyLane = math.MaxUint64

// garbage is the trims that Tidy has yet to carry out, oldest first.
type garbage struct {
	queue  []*trim
	byLane map[session.LaneID]*trim
	// emptiedAt is when the queue was last worked off.
	emptiedAt time.Time
}

const (
	// tidyRest lets the trims of a busy lane add up before they are carried out.
	tidyRest = 50 * time.Millisecond
	// A step begins no new trim after stepTime, nor frees many more than stepBlobs, or
	// stepReferences to shared messages.
	stepTime       = time.Millisecond
	stepBlobs      = 64
	stepReferences = 4096
	// A trim gets this far in one step.
	stepRuns     = 256
	stepRunBytes = 512 << 10
	// rangePositions is the length from which the rest of a trim is worth a range tombstone.
	rangePositions = 8192
)

func (g *garbage) add(added trim) *trim {
	if pending := g.byLane[added.lane]; pending != nil {
		pending.head = max(pending.head, added.head)
		return pending
	}
	if g.byLane == nil {
		g.byLane = make(map[session.LaneID]*trim)
	}
	pending := new(added)
	g.byLane[added.lane], g.queue = pending, append(g.queue, pending)
	return pending
}

func (s *Store) addGarbage(b *Batch, added trim) {
	pending := s.garbage.add(added)
	b.key, b.value = s.keys.garbage(b.key, pending.lane), appendNumbers(b.value[:0], pending.from, pending.head)
	b.set(b.key, b.value)
}

func (s *Store) loadGarbage() error {
	return s.explain(s.scanKind(kindGarbage, func(fields decoder, value []byte) error {
		d := decoder{data: value}
		lane := session.LaneID{Session: session.Key(fields.uint64()), Lane: fields.uint64()}
		s.garbage.add(trim{lane: lane, from: d.uvarint(), head: d.uvarint()})
		return cmp.Or(fields.finish(), d.finish())
	}))
}

// Tidy does a short step of the work that commits put off, and reports whether
// it should be called again soon. It must be called about once a second anyway.
func (s *Store) Tidy() (more bool, err error) {
	if err := s.usable(); err != nil {
		return false, err
	}
	now := time.Now()
	if len(s.garbage.queue) > 0 && now.Sub(s.garbage.emptiedAt) >= tidyRest {
		if err := s.freeGarbage(now.Add(stepTime)); err != nil {
			return false, s.guard.fail(err)
		}
		if more = len(s.garbage.queue) > 0; !more {
			s.garbage = garbage{emptiedAt: now}
		}
	}
	if now.Sub(s.syncedAt) >= syncInterval {
		s.recent.small = nil
		if err := s.sync(); err != nil {
			return false, err
		}
	}
	if now.Sub(s.space.checkedAt) >= spaceInterval {
		s.checkSpace()
	}
	s.maybeReclaim(now)
	return more, s.guard.failure()
}

// A step is one batch of freeing.
type step struct {
	*Batch
	// released holds the keys of the blob lists, and of the runs with references, that this batch
	// deletes. A scan still finds them until the batch is committed, and the trim of a lane can
	// overlap that of its whole session, so without this they could be released twice.
	released map[string]bool
}

func (w step) hasRoom() bool { return len(w.blobs) < stepBlobs && w.sharing.released < stepReferences }

func (s *Store) freeGarbage(deadline time.Time) error {
	g, work := &s.garbage, step{Batch: s.NewBatch(), released: make(map[string]bool)}
	for going := true; going; going = going && len(g.queue) > 0 && work.hasRoom() && time.Now().Before(deadline) {
		next := g.queue[0]
		done, err := s.releaseRunBlobs(work, next)
		if done && err == nil {
			done, err = s.deleteRuns(work, next)
		}
		if err != nil {
			return err
		}
		if g.queue, going = g.queue[1:], done; done {
			delete(g.byLane, next.lane)
			if work.delete(s.keys.garbage(nil, next.lane), 0); next.lane.Lane == everyLane {
				s.forgetReferrer(work.Batch, next.lane.Session)
			}
		} else {
			g.queue = append(g.queue, next)
		}
	}
	// This commit needs no sync: if it is lost, the stored trims survive too, and are carried
	// out again.
	return s.commit(work.Batch, toBuffer)
}

// bounds returns the range of keys that a trim covers, from next on if that is set.
func (s *Store) bounds(t *trim, of kind, next []byte) (lower, upper []byte) {
	if lower = next; lower == nil {
		first := t.lane
		if first.Lane == everyLane {
			first.Lane = 0
		}
		lower = after(s.keys.run(nil, of, first, t.from))
	}
	return lower, after(s.keys.run(nil, of, t.lane, t.head))
}

func (s *Store) releaseRunBlobs(work step, t *trim) (done bool, err error) {
	done = true
	lower, upper := s.bounds(t, kindRunBlobs, t.nextBlobs)
	err = s.scan(lower, upper, func(key, value []byte) (bool, error) {
		t.nextBlobs = after(bytes.Clone(key))
		if work.released[string(key)] {
			return true, nil
		}
		work.released[string(key)] = true
		work.delete(key, len(value))
		d := decoder{data: value}
		for len(d.data) > 0 {
			work.releaseBlobs(d.id())
		}
		done = len(work.blobs) < stepBlobs && len(work.released) < stepRuns
		return done, d.finish()
	})
	return done, err
}

func (s *Store) deleteRuns(work step, t *trim) (done bool, err error) {
	done = true
	runs, size := 0, 0
	lower, upper := s.bounds(t, kindRun, t.nextRun)
	err = s.scan(lower, upper, func(key, value []byte) (bool, error) {
		if d, refers := openRun(value); refers && !work.released[string(key)] {
			work.released[string(key)] = true
			if err := d.eachReference(work.sharing.release); err != nil {
				return false, err
			}
		}
		work.delete(key, len(value))
		runs, size = runs+1, size+len(value)
		if done = runs < stepRuns && size < stepRunBytes && work.sharing.released < stepReferences; !done {
			t.nextRun = after(bytes.Clone(key))
		}
		return done, nil
	})
	if done || err != nil || bytes.Compare(t.nextRun, upper) >= 0 {
		return true, err
	}
	if t.head-t.from < rangePositions || s.referrers[t.lane.Session] {
		return false, nil
	}
	freedBytes, err := s.db.EstimateDiskUsage(t.nextRun, upper)
	work.freedBytes += freedBytes
	work.check(work.writes.DeleteRange(t.nextRun, upper, nil))
	return true, err
}
