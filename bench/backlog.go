//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
)

func backlog(t *trial) ([]figure, error) {
	const id, topic = "collector", "bench/backlog"
	if err := t.leaveSession(id, topic); err != nil {
		return nil, err
	}
	fillStart := time.Now()
	publisher, err := t.fill(topic, t.backlog)
	if err != nil {
		return nil, err
	}
	drainStart := time.Now()
	if err := t.drain(id, publisher, t.backlog); err != nil {
		return nil, err
	}
	end := time.Now()
	return t.withPeakMemory([]figure{
		{"messages stored per second", float64(t.backlog) / drainStart.Sub(fillStart).Seconds(), unitRate},
		{"messages drained per second", float64(t.backlog) / end.Sub(drainStart).Seconds(), unitRate},
	})
}

// leaveSession makes a persistent session that is subscribed at QoS 1, and offline.
func (t *trial) leaveSession(id string, filters ...string) error {
	client := t.loop.Connect(id, load.Persistent)
	client.Subscribe(1, filters...)
	return t.loop.Leave(client)
}

// fill publishes count QoS 1 messages that nobody is reading.
func (t *trial) fill(topic string, count int) (*load.Publisher, error) {
	const inFlight = 1024
	client := t.loop.Connect("filler", load.Clean)
	publisher := client.NewPublisher(0, topic, load.Pace{QoS: 1, Batch: inFlight, Ahead: inFlight})
	publisher.SendUpTo(uint64(count))
	if err := publisher.Wait(); err != nil {
		return nil, err
	}
	return publisher, t.loop.Leave(client)
}

// drain resumes a session, takes all that fill left for it, and leaves.
func (t *trial) drain(id string, publisher *load.Publisher, count int) error {
	client := t.loop.Connect(id, load.Resumed)
	client.Follow(publisher)
	if err := t.receive(count); err != nil {
		return err
	}
	return t.loop.Leave(client)
}

// receive waits for count more deliveries.
func (t *trial) receive(count int) error {
	before := t.loop.Deliveries()
	if err := t.loop.Until(func() bool { return t.loop.Deliveries()-before >= uint64(count) }); err != nil {
		return fmt.Errorf("%d of %d messages came: %w", t.loop.Deliveries()-before, count, err)
	}
	return nil
}
