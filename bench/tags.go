//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/internal/api"
)

func tagRouting(t *trial) (figures []figure, err error) {
	if err := t.tagPairs(taggedPairs(t.tagWorkers, load.Pace{}), max(0, t.taggedClients-t.tagWorkers)); err != nil {
		return nil, err
	}
	for _, mode := range []struct {
		name string
		pace load.Pace
	}{
		// A lead of one batch bounds what so many pairs have under way.
		{"bursts", load.Pace{Batch: 400, Ahead: 400}},
		{"one a read", load.Pace{Batch: 1, Ahead: 1}},
	} {
		byTags, byTopic, err := t.compareRouting(mode.pace)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", mode.name, err)
		}
		figures = append(figures,
			figure{mode.name + ", CPU for a tagged delivery", byTags.secondsPerDelivery(), unitSeconds},
			figure{mode.name + ", CPU for an untagged delivery", byTopic.secondsPerDelivery(), unitSeconds},
			figure{mode.name + ", tagged to untagged", byTags.secondsPerDelivery() / byTopic.secondsPerDelivery(), unitPlain},
		)
	}
	return figures, nil
}

// compareRouting has the two kinds of traffic take turns, so that a drift in the
// machine's speed falls on both.
func (t *trial) compareRouting(pace load.Pace) (byTags, byTopic usage, err error) {
	const slices = 10
	tagged := taggedPairs(t.tagWorkers, pace)
	untagged := tagged
	untagged.Name, untagged.Filter = "top/", ""

	var traffic [2]*load.Traffic
	for side, shape := range []load.Shape{tagged, untagged} {
		if traffic[side], err = t.loop.NewTraffic(shape); err != nil {
			return byTags, byTopic, err
		}
		if err := traffic[side].Flow(t.warmUp); err != nil {
			return byTags, byTopic, err
		}
	}
	var used [2]usage
	for turn := range 2 * slices {
		side := (turn + turn/2) % 2 // the first to go changes each time
		if err := t.meter(&used[side], traffic[side], t.duration/slices); err != nil {
			return byTags, byTopic, err
		}
	}
	if err := traffic[0].Leave(); err != nil {
		return byTags, byTopic, err
	}
	return used[0], used[1], traffic[1].Leave()
}

func tagImport(t *trial) ([]figure, error) {
	pairs := taggedPairs(50, pace(1, 16))
	if err := t.tagPairs(pairs, 0); err != nil {
		return nil, err
	}
	path, rows, err := t.writeInventory(pairs, max(0, t.importRows-2*pairs.Groups))
	if err != nil {
		return nil, err
	}
	traffic, err := t.loop.NewTraffic(pairs)
	if err != nil {
		return nil, err
	}
	if err := traffic.Flow(t.warmUp); err != nil {
		return nil, err
	}

	var took, pauseBefore, pause time.Duration
	err = traffic.FlowDuring(func() (err error) {
		if pauseBefore, err = t.longestPause(func() error { return nil }); err != nil {
			return err
		}
		pause, err = t.longestPause(func() error {
			start := time.Now()
			_, err := t.operate("tags", "import", path)
			took = time.Since(start)
			return err
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := t.checkTaggedClients(rows); err != nil {
		return nil, err
	}
	peakKiB, err := t.processes.PeakResidentKiB()
	return []figure{
		{"import", took.Seconds(), unitSeconds},
		{"longest pause in deliveries", pause.Seconds(), unitSeconds},
		{"longest pause before the import", pauseBefore.Seconds(), unitSeconds},
		{"peak memory, MiB", float64(peakKiB) / 1024, unitPlain},
	}, err
}

// longestPause serves the clients while work runs beside them and for -duration
// more, and returns the longest time between two deliveries.
func (t *trial) longestPause(work func() error) (longest time.Duration, err error) {
	finished := make(chan error, 1)
	go func() { finished <- work() }()
	var end time.Time
	lastAt, lastCount := time.Now(), t.loop.Deliveries()
	loopErr := t.loop.Until(func() bool {
		if end.IsZero() && len(finished) > 0 {
			end = time.Now().Add(t.duration)
		}
		if t.loop.Deliveries() == lastCount {
			return false
		}
		longest = max(longest, time.Since(lastAt))
		lastAt, lastCount = time.Now(), t.loop.Deliveries()
		return !end.IsZero() && lastAt.After(end)
	})
	if loopErr != nil {
		t.processes.Kill() // so that work that waits for the broker ends
	}
	return longest, cmp.Or(loopErr, <-finished)
}

func (t *trial) checkTaggedClients(want int) error {
	output, err := t.operate("status", "--json")
	if err != nil {
		return err
	}
	var status api.Status
	if err := json.Unmarshal(output, &status); err != nil {
		return fmt.Errorf("heirmq status: %w", err)
	}
	if status.TaggedClients != want {
		return fmt.Errorf("the broker has %d tagged clients after an import of %d", status.TaggedClients, want)
	}
	return nil
}
