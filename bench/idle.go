//go:build linux

package main

import (
	"fmt"

	"github.com/heirmq/heirmq/bench/internal/load"
)

func idle(t *trial) ([]figure, error) {
	// A broker goes on starting up for a moment after its first CONNACK.
	if err := t.loop.Pause(t.warmUp); err != nil {
		return nil, err
	}
	beforeKiB, err := t.process.ResidentKiB()
	if err != nil {
		return nil, err
	}
	post := t.newPost("bench/idle/")
	for index := range t.idleClients {
		client := t.loop.Connect(fmt.Sprint("idle-", index), load.Clean)
		post.expect(client, index, 1)
		client.Subscribe(1, post.topic(index))
	}
	if err := t.loop.Answered(); err != nil {
		return nil, err
	}
	if err := t.loop.Pause(t.duration); err != nil {
		return nil, err
	}
	afterKiB, err := t.process.ResidentKiB()
	if err != nil {
		return nil, err
	}
	// The figure counts only if the subscriptions were really kept.
	if err := post.send(every(t.idleClients), false); err != nil {
		return nil, err
	}
	growth := figure{"KiB a client", float64(afterKiB-beforeKiB) / float64(t.idleClients), unitPlain}
	return []figure{growth}, post.await(t.idleClients)
}
