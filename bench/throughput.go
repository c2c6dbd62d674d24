//go:build linux

package main

import (
	"errors"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/process"
)

func throughput(shape load.Shape) func(*trial) ([]figure, error) {
	return func(t *trial) ([]figure, error) {
		traffic, err := t.loop.NewTraffic(shape)
		if err != nil {
			return nil, err
		}
		if err := traffic.Flow(t.warmUp); err != nil {
			return nil, err
		}
		before, err := t.readMeters()
		if err != nil {
			return nil, err
		}
		if err := traffic.Flow(t.duration); err != nil {
			return nil, err
		}
		after, err := t.readMeters()
		if err != nil {
			return nil, err
		}
		deliveries := float64(after.deliveries - before.deliveries)
		wallSeconds := after.at.Sub(before.at).Seconds()
		brokerSeconds := (after.brokerCPU - before.brokerCPU).Seconds()
		if deliveries == 0 || brokerSeconds == 0 {
			return nil, errors.New("the run was too short to measure; raise -duration")
		}
		return []figure{
			{"deliveries per CPU second", deliveries / brokerSeconds, unitRate},
			{"deliveries per second", deliveries / wallSeconds, unitRate},
			{"broker busy", brokerSeconds / wallSeconds, unitShare},
			{"load busy", (after.loadCPU - before.loadCPU).Seconds() / wallSeconds, unitShare},
		}, nil
	}
}

type meters struct {
	at                 time.Time
	deliveries         uint64
	brokerCPU, loadCPU time.Duration
}

func (t *trial) readMeters() (meters, error) {
	brokerCPU, brokerErr := t.process.CPUTime()
	loadCPU, loadErr := process.OwnCPUTime()
	return meters{time.Now(), t.loop.Deliveries(), brokerCPU, loadCPU}, errors.Join(brokerErr, loadErr)
}
