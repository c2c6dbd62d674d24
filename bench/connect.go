//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
)

func connect(t *trial) ([]figure, error) {
	if err := t.loop.Pause(t.warmUp); err != nil {
		return nil, err
	}
	before, err := t.readMeters()
	if err != nil {
		return nil, err
	}
	post, err := t.connectCrowd()
	if err != nil {
		return nil, err
	}
	took := time.Since(before.at)
	after, err := t.readMeters()
	if err != nil {
		return nil, err
	}
	figures := []figure{
		{"until the last SUBACK", took.Seconds(), unitSeconds},
		{"broker's CPU time", (after.brokerCPU - before.brokerCPU).Seconds(), unitSeconds},
	}
	if t.redisPort != 0 {
		figures = append(figures, figure{"Redis commands a client", float64(after.redis.commands-before.redis.commands) / float64(t.idleClients), unitPlain})
	}
	return figures, t.checkCrowd(post)
}

// connectCrowd returns once -idle-clients have a subscription each.
func (t *trial) connectCrowd() (*post, error) {
	post := t.newPost("bench/idle/")
	for index := range t.idleClients {
		client := t.loop.Connect(fmt.Sprint("idle-", index), load.Clean)
		post.expect(client, index, 1)
		client.Subscribe(1, post.topic(index))
	}
	return post, t.loop.Answered()
}

// checkCrowd makes a figure count only if the subscriptions were really kept.
func (t *trial) checkCrowd(post *post) error {
	if err := post.send(every(t.idleClients), false); err != nil {
		return err
	}
	return post.await(t.idleClients)
}
