//go:build linux

package main

import (
	"bytes"
	"fmt"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

// maxRetainedBytes bounds the payloads, which most brokers keep in memory.
const maxRetainedBytes = 1 << 30

func retainedFlood(t *trial) ([]figure, error) {
	const inFlight = 1024
	if int64(t.topics)*int64(t.clients.PayloadBytes) > maxRetainedBytes {
		return nil, fmt.Errorf("-topics times -payload is over %d MiB; lower one", maxRetainedBytes>>20)
	}
	topics := make([]string, t.topics)
	for device := range topics {
		topics[device] = deviceTopic(device)
	}
	publisher := t.loop.Connect("flood", load.Clean).NewRovingPublisher(0, topics, load.Pace{QoS: 1, Retain: true, Batch: inFlight, Ahead: inFlight})
	reader := t.loop.Connect("reader", load.Clean)
	if err := t.loop.Pause(t.warmUp); err != nil {
		return nil, err
	}
	publisher.SendUpTo(uint64(t.topics))
	inWall, inCPU, err := t.timed(publisher.Wait)
	if err != nil {
		return nil, err
	}

	list := check.NewChecklist(t.topics, t.clients.PayloadBytes)
	reader.Receive = func(message *wire.Publish) error {
		sequence, err := list.Record(message.Payload)
		if topic := publisher.Topic(sequence); err == nil && (!message.Retain || !bytes.Equal(message.Topic, topic)) {
			return fmt.Errorf("%w: retained on %q, came on %q with RETAIN %v", check.ErrDamaged, topic, message.Topic, message.Retain)
		}
		return err
	}
	reader.Subscribe(0, "bench/#")
	outWall, outCPU, err := t.timed(func() error { return t.receive(t.topics) })
	if err != nil {
		return nil, err
	}
	count := float64(t.topics)
	return t.withPeakMemory([]figure{
		{"in, per CPU second", count / inCPU.Seconds(), unitRate},
		{"in, per second", count / inWall.Seconds(), unitRate},
		{"out, per CPU second", count / outCPU.Seconds(), unitRate},
		{"out, per second", count / outWall.Seconds(), unitRate},
	})
}
