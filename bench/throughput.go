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
		var used usage
		if err := t.meter(&used, traffic, t.duration); err != nil {
			return nil, err
		}
		figures := []figure{
			{"deliveries per CPU second", 1 / used.secondsPerDelivery(), unitRate},
			{"deliveries per second", float64(used.deliveries) / used.wall.Seconds(), unitRate},
			{"broker busy", used.brokerCPU.Seconds() / used.wall.Seconds(), unitShare},
			{"load busy", used.loadCPU.Seconds() / used.wall.Seconds(), unitShare},
		}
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

// usage is what some traffic has taken.
type usage struct {
	deliveries               uint64
	wall, brokerCPU, loadCPU time.Duration
	redis                    redisCounts
}

func (u usage) secondsPerDelivery() float64 { return u.brokerCPU.Seconds() / float64(u.deliveries) }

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
