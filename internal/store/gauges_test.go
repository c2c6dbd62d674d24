package store

import (
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// Each flush of a steady queue overlaps only the few before it, whose payloads it
// deletes. That makes many sublevels, and nothing that Pebble would compact.
func TestCommitsDoNotWaitForACompactionThatIsNotComing(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Dir: "data", FS: smallDisk()})
	for step := range byte(2 * maxOverlap) {
		for _, last := range []byte{step, step + 1} {
			check(t, s.db.Set([]byte{0xFF, 0xFF, 0xFF, 0xFF, 0xFF, last}, nil, nil))
		}
		check(t, s.db.Flush())
	}
	if s.readGauges(); s.gauges.overlap.Load() < maxOverlap {
		t.Fatalf("there are only %d sublevels", s.gauges.overlap.Load())
	}
	defer time.AfterFunc(20*time.Second, s.stop).Stop() // a commit that hangs then fails
	enqueue(t, s, &session.Session{Key: 1}, 0, 1, 1, 1)
}
