//go:build linux

package main

import (
	"math"
	"slices"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
)

func latency(shape load.Shape) func(*trial) ([]figure, error) {
	return func(t *trial) ([]figure, error) {
		traffic, err := t.loop.NewTraffic(shape)
		if err != nil {
			return nil, err
		}
		if _, err := timeSteps(traffic, t.warmUp); err != nil {
			return nil, err
		}
		samples, err := timeSteps(traffic, t.duration)
		if err != nil {
			return nil, err
		}
		return percentiles("", samples), nil
	}
}

// timeSteps returns at least one sample.
func timeSteps(traffic *load.Traffic, duration time.Duration) ([]time.Duration, error) {
	var samples []time.Duration
	for end := time.Now().Add(duration); len(samples) == 0 || time.Now().Before(end); {
		start := time.Now()
		if err := traffic.Step(); err != nil {
			return nil, err
		}
		samples = append(samples, time.Since(start))
	}
	return samples, nil
}

// percentiles sorts the samples, and takes the nearest rank.
func percentiles(prefix string, samples []time.Duration) []figure {
	slices.Sort(samples)
	at := func(percent float64) float64 {
		return samples[int(math.Ceil(percent*float64(len(samples))/100))-1].Seconds()
	}
	return []figure{{prefix + "p50", at(50), unitSeconds}, {prefix + "p99", at(99), unitSeconds}}
}
