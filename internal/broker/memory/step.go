package memory

import (
	"log/slog"
	"time"
)

// A Step is one thing that is done to stay within the bound.
type Step int

// The steps, in the order in which they are taken.
const (
	PagedOut Step = iota
	Slowed
	Closed
	Refused
	stepKinds
)

var steps = [stepKinds]struct{ name, text string }{
	PagedOut: {"paged_out", "memory is short, so queues are paged out"},
	Slowed:   {"slowed", "memory is short, so publishers are slowed"},
	Closed:   {"closed", "memory is short, so the clients that hold most are closed"},
	Refused:  {"refused", "memory is short, so what is new is refused"},
}

// Count notes that a step has been taken so many times.
func (b *Budget) Count(step Step, times int) { b.steps[step].Add(uint64(times)) }

// Steps returns the counts by name.
func (b *Budget) Steps() map[string]uint64 {
	counts := make(map[string]uint64, stepKinds)
	for step := range stepKinds {
		counts[steps[step].name] = b.steps[step].Load()
	}
	return counts
}

// logInterval is the least time between two lines about one step.
const logInterval = 10 * time.Second

// A stepLog knows what has been logged of each step.
type stepLog [stepKinds]struct {
	count uint64
	at    time.Time
}

func (l *stepLog) write(b *Budget, log *slog.Logger, now time.Time) {
	for step := range stepKinds {
		count, last := b.steps[step].Load(), &l[step]
		if count == last.count || now.Sub(last.at) < logInterval {
			continue
		}
		held := b.held()
		log.Warn(steps[step].text, "step", steps[step].name, "times", count-last.count, "max_memory", b.MaxBytes(),
			"sessions", held[Sessions], "retained", held[Retained], "owed", held[Owed],
			"traffic", b.reading.Load().traffic, "buffers", b.buffers.bytes.Load())
		last.count, last.at = count, now
	}
}
