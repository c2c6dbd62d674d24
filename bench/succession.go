//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

const (
	smallBacklog    = 10
	workersPerSpare = 500
)

func handover(t *trial) ([]figure, error) {
	var figures []figure
	for index, count := range []int{smallBacklog, t.handoverBacklog} {
		samples, err := t.handOverRepeatedly(fmt.Sprint("worker-", index), count)
		if err != nil {
			return nil, fmt.Errorf("with a backlog of %d: %w", count, err)
		}
		figures = append(figures, percentiles(fmt.Sprintf("backlog of %d, ", count), samples)...)
	}
	return figures, nil
}

// handOverRepeatedly fills one backlog and uses it for every sample. Nobody
// acknowledges any of it until the end, when it must all still be there.
func (t *trial) handOverRepeatedly(workerID string, count int) ([]time.Duration, error) {
	topic := "bench/jobs/" + workerID
	if err := t.leaveSession(workerID, "$heir/successor/spare", topic); err != nil {
		return nil, err
	}
	publisher, err := t.fill(topic, count)
	if err != nil {
		return nil, err
	}
	samples := make([]time.Duration, t.handovers)
	for index := range samples {
		if samples[index], err = t.handOver(workerID, topic, publisher); err != nil {
			return nil, fmt.Errorf("hand-over %d: %w", index+1, err)
		}
	}
	return samples, t.drain(workerID, publisher, count)
}

func (t *trial) handOver(workerID, topic string, publisher *load.Publisher) (time.Duration, error) {
	worker := t.loop.Connect(workerID, load.Resumed)
	worker.WithholdAcks = true
	worker.Follow(publisher)
	if err := t.receive(1); err != nil {
		return 0, fmt.Errorf("the worker's return: %w", err)
	}
	spare := t.loop.Connect("spare", load.Clean)
	spare.WithholdAcks = true
	spare.Subscribe(1, "$heir/standby", topic)
	if err := t.loop.Settle(); err != nil {
		return 0, err
	}

	// The clock stops at the first message, not at the end of the read it came in.
	var first time.Time
	spare.Follow(publisher)
	judge := spare.Receive
	spare.Receive = func(message *wire.Publish) error {
		first, spare.Receive = time.Now(), judge
		return judge(message)
	}
	start := time.Now()
	worker.Kill()
	if err := t.receive(1); err != nil {
		return 0, fmt.Errorf("the spare: %w", err)
	}
	// The spare goes before the worker returns, or it would keep what it was sent.
	return first.Sub(start), t.loop.Leave(spare)
}

func massFailover(t *trial) ([]figure, error) {
	jobs := t.newPost("bench/jobs/")
	var workers, spares []*load.Client
	for team := range slices.Chunk(every(t.workers), workersPerSpare) {
		spareID := fmt.Sprint("spare-", len(spares))
		spare := t.loop.Connect(spareID, load.Clean)
		spare.Subscribe(1, "$heir/standby", "bench/jobs/#")
		spares = append(spares, spare)
		for _, index := range team {
			worker := t.loop.Connect(fmt.Sprint("worker-", index), load.Clean)
			worker.WithholdAcks = true
			jobs.expect(worker, index, 1)
			worker.Subscribe(1, "$heir/successor/"+spareID, jobs.topic(index))
			workers = append(workers, worker)
		}
	}
	if err := t.loop.Answered(); err != nil {
		return nil, err
	}
	if err := jobs.send(every(t.workers), false); err != nil {
		return nil, err
	}
	if err := jobs.await(t.workers); err != nil {
		return nil, err
	}

	inherited := t.newPost(jobs.prefix)
	for index, spare := range spares {
		inherited.expect(spare, index*workersPerSpare, workersPerSpare)
	}
	start := time.Now()
	for _, worker := range workers {
		worker.Kill()
	}
	closing := time.Since(start)
	err := inherited.await(t.workers)
	return []figure{
		{"until spares have every message", time.Since(start).Seconds(), unitSeconds},
		{"of which closing the sockets", closing.Seconds(), unitSeconds},
	}, err
}
