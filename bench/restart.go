//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
)

const (
	sessionsAtOnce = 1000
	restartSample  = 200
)

func restart(t *trial) ([]figure, error) {
	inboxes, retained := t.newPost("bench/inbox/"), t.newPost("bench/retained/")
	if err := t.leaveSessions(inboxes, t.sessions); err != nil {
		return nil, err
	}
	if err := retained.send(every(t.retained), true); err != nil {
		return nil, err
	}

	t.stop()
	start := time.Now()
	if err := t.start(); err != nil {
		return nil, err
	}
	figures := []figure{{"until a CONNECT is accepted", time.Since(start).Seconds(), unitSeconds}}

	// Sent while the sessions are away, so only a restored subscription catches them.
	sessions, topics := sample(t.sessions, restartSample), sample(t.retained, restartSample)
	if err := inboxes.send(sessions, false); err != nil {
		return nil, err
	}
	for _, index := range sessions {
		inboxes.expect(t.loop.Connect(sessionID(index), load.Resumed), index, 1)
	}
	if err := inboxes.await(len(sessions)); err != nil {
		return nil, err
	}
	for _, index := range topics {
		reader := t.loop.Connect(fmt.Sprint("reader-", index), load.Clean)
		retained.expect(reader, index, 1)
		reader.Subscribe(1, retained.topic(index))
	}
	return figures, retained.await(len(topics))
}

// leaveSessions makes so many persistent sessions, each subscribed to its own topic, and offline.
func (t *trial) leaveSessions(inboxes *post, count int) error {
	return t.leaveThese(inboxes, every(count))
}

func (t *trial) leaveThese(inboxes *post, sessions []int) error {
	for wave := range slices.Chunk(sessions, sessionsAtOnce) {
		var clients []*load.Client
		for _, index := range wave {
			client := t.loop.Connect(sessionID(index), load.Persistent)
			client.Subscribe(1, inboxes.topic(index))
			clients = append(clients, client)
		}
		if err := t.loop.Leave(clients...); err != nil {
			return err
		}
	}
	return nil
}

func sessionID(index int) string { return fmt.Sprint("session-", index) }
