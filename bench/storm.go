//go:build linux

package main

import (
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
)

func storm(t *trial) ([]figure, error) {
	if err := t.loop.Pause(t.warmUp); err != nil {
		return nil, err
	}
	post := t.newPost("bench/idle/")
	var crowd *load.Storm
	var dialing time.Duration
	wall, cpu, err := t.timed(func() error {
		start := time.Now()
		crowd = t.loop.NewStorm(t.idleClients, func(index int, client *load.Client) {
			post.expect(client, index, 1)
			client.Subscribe(1, post.topic(index))
		})
		dialing = time.Since(start)
		return crowd.Wait()
	})
	if err == nil {
		err = t.checkCrowd(post)
	}
	if err != nil {
		return nil, err
	}
	return t.withPeakMemory([]figure{
		{"until the last SUBACK", wall.Seconds(), unitSeconds},
		{"until the load had dialed all", dialing.Seconds(), unitSeconds},
		{"broker's CPU time", cpu.Seconds(), unitSeconds},
		{"retries", float64(crowd.Retries), unitPlain},
	})
}
