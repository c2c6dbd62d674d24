package control

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// Package simulation tests the protocol. These tests are for what it does not draw.

func start(saved Saved) (*Machine, error) {
	report := metadata.Report{Settings: metadata.Settings{Name: "a", Lease: time.Second}}
	return New(time.Now(), Config{Saved: saved, Report: report, Expect: 1, Random: rand.New(rand.NewPCG(1, 2))})
}

func TestASecondProcessIsRefused(t *testing.T) {
	for want, rival := range map[string]Presence{
		"is a copy of the one that node b is running on": {ID: 7, Name: "b"},
		"node name a is in use":                          {ID: 8, Name: "a", Admitted: true},
	} {
		m := must(start(Saved{ID: 7, Writes: 3}))
		rival.Run, rival.Lease = 99, time.Second
		for beat := range uint64(3) {
			if m.Status().Ended != nil {
				t.Fatalf("it has ended after %d beats of a process that may have died", beat)
			}
			rival.Beat = beat
			m.Rolled(time.Now(), Roll{Nodes: []Listed{{Presence: rival}}})
			m.Flush()
		}
		if err := m.Status().Ended; !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
}

func TestADamagedControlFileIsAnError(t *testing.T) {
	for name, log := range map[string]SavedLog{
		"an entry that does not decode": {Entries: [][]byte{{0xff}}},
		"no state":                      {Term: 1, StateTerm: 1},
		"a commit beyond the log":       {Term: 1, Commit: 5},
	} {
		if _, err := start(Saved{ID: 7, Log: log}); err == nil {
			t.Errorf("a file with %s was accepted", name)
		}
	}
}
