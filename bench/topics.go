//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/heirmq/heirmq/bench/internal/load"
)

const (
	// spreadPairs is the number in stream. There are more when a subscriber would
	// pass filtersPerClient, which is within HeirMQ's default limit.
	spreadPairs      = 16
	filtersPerClient = 6250
	sites            = 97
)

// deviceTopic has the same length for every device.
func deviceTopic(device int) string { return devicePrefix(device) + "/power/value" }

func devicePrefix(device int) string { return fmt.Sprintf("bench/%02d/%08d", device%sites, device) }

func manyTopics(t *trial) ([]figure, error) {
	_, figures, err := t.spread(t.topics, deviceTopic, 1)
	if err != nil {
		return nil, err
	}
	return t.withPeakMemory(figures)
}

// spread measures stream with a subscription for each of many devices. One in
// every so many of them has traffic.
func (t *trial) spread(devices int, filter func(device int) string, oneIn int) (traffic *load.Traffic, figures []figure, err error) {
	pairs := max(spreadPairs, (devices+filtersPerClient-1)/filtersPerClient)
	topics, filters := make([][]string, pairs), make([][]string, pairs)
	// Shuffled, so that a broker's memory is not walked in the order in which it was filled.
	random := rand.New(rand.NewPCG(1, 1))
	for index, device := range random.Perm(devices) {
		pair := index % pairs
		if len(filters[pair])%oneIn == 0 {
			topics[pair] = append(topics[pair], deviceTopic(device))
		}
		filters[pair] = append(filters[pair], filter(device))
	}
	for _, list := range topics {
		random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	}
	_, subscribing, err := t.timed(func() (err error) {
		traffic, err = t.loop.NewTraffic(load.Shape{
			Groups: pairs, Publishers: 1, Subscribers: 1, Pace: pace(0, uint64(t.spreadBatch)),
			Spread: func(pair int) ([]string, []string) { return topics[pair], filters[pair] },
		})
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	used, err := t.warmAndMeter(traffic)
	if err != nil {
		return nil, nil, err
	}
	return traffic, append(used.rates(), figure{"broker's CPU time to subscribe", subscribing.Seconds(), unitSeconds}), nil
}
