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
		used, err := t.warmAndMeter(traffic)
		if err != nil {
			return nil, err
		}
		figures := used.rates()
		if t.redisPort != 0 {
			// Each subscriber of a group gets every message of that group.
			messages := float64(used.deliveries) / float64(shape.Subscribers)
			figures = append(figures,
				figure{"Redis commands a message", float64(used.redis.commands) / messages, unitPlain},
				figure{"bytes into Redis a message", float64(used.redis.bytesIn) / messages, unitPlain})
		}
		return figures, nil
	}
}

func (t *trial) warmAndMeter(traffic *load.Traffic) (used usage, err error) {
	if err = traffic.Flow(t.warmUp); err == nil {
		err = t.meter(&used, traffic, t.duration)
	}
	return used, err
}

// usage is what some traffic has taken.
type usage struct {
	deliveries               uint64
	wall, brokerCPU, loadCPU time.Duration
	redis                    redisCounts
}

func (u usage) secondsPerDelivery() float64 { return u.brokerCPU.Seconds() / float64(u.deliveries) }

func (u usage) rates() []figure {
	return []figure{
		{"deliveries per CPU second", 1 / u.secondsPerDelivery(), unitRate},
		{"deliveries per second", float64(u.deliveries) / u.wall.Seconds(), unitRate},
		{"broker busy", u.brokerCPU.Seconds() / u.wall.Seconds(), unitShare},
		{"load busy", u.loadCPU.Seconds() / u.wall.Seconds(), unitShare},
	}
}

// meter lets traffic flow for a time, and adds what that took to used.
func (t *trial) meter(used *usage, traffic *load.Traffic, duration time.Duration) error {
	before, err := t.readMeters()
	if err != nil {
		return err
	}
	if err := traffic.Flow(duration); err != nil {
		return err
	}
	after, err := t.readMeters()
	if err != nil {
		return err
	}
	if after.deliveries == before.deliveries || after.brokerCPU == before.brokerCPU {
		return errors.New("the run was too short to measure; raise -duration")
	}
	used.deliveries += after.deliveries - before.deliveries
	used.wall += after.at.Sub(before.at)
	used.brokerCPU += after.brokerCPU - before.brokerCPU
	used.loadCPU += after.loadCPU - before.loadCPU
	used.redis.commands += after.redis.commands - before.redis.commands
	used.redis.bytesIn += after.redis.bytesIn - before.redis.bytesIn
	return nil
}

type meters struct {
	at                 time.Time
	deliveries         uint64
	brokerCPU, loadCPU time.Duration
	redis              redisCounts
}

func (t *trial) readMeters() (meters, error) {
	redis, redisErr := t.readRedis()
	brokerCPU, brokerErr := t.processes.CPUTime()
	loadCPU, loadErr := process.OwnCPUTime()
	return meters{time.Now(), t.loop.Deliveries(), brokerCPU, loadCPU, redis}, errors.Join(redisErr, brokerErr, loadErr)
}

// timed runs work, and returns the time that it took by the clock and of the broker's CPU.
func (t *trial) timed(work func() error) (wall, brokerCPU time.Duration, err error) {
	before, err := t.readMeters()
	if err == nil {
		err = work()
	}
	if err != nil {
		return 0, 0, err
	}
	after, err := t.readMeters()
	return after.at.Sub(before.at), after.brokerCPU - before.brokerCPU, err
}

func (t *trial) withPeakMemory(figures []figure) ([]figure, error) {
	peakKiB, err := t.processes.PeakResidentKiB()
	return append(figures, figure{"peak memory, MiB", float64(peakKiB) / 1024, unitPlain}), err
}
