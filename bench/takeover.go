//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/process"
	"github.com/heirmq/heirmq/internal/api"
)

// takeover destroys the coordinator, which holds every session.
func takeover(t *trial) ([]figure, error) {
	queues := queues{post: t.newPost("bench/inbox/"), sessions: t.takeoverSessions, messages: t.takeoverMessages}
	victim, err := t.findCoordinator()
	if err != nil {
		return nil, err
	}
	ports := t.clients.Ports
	if err := t.aimAt(ports[victim : victim+1]); err != nil {
		return nil, err
	}
	if err := t.leaveSessions(queues.post, queues.sessions); err != nil {
		return nil, err
	}
	if err := queues.fill(); err != nil {
		return nil, err
	}
	if err := t.awaitBackups(); err != nil {
		return nil, err
	}

	var figures []figure
	start := time.Now()
	mark := func(label string) {
		figures = append(figures, figure{label, time.Since(start).Seconds(), unitSeconds})
	}
	if err := t.destroyNode(victim); err != nil {
		return nil, err
	}
	early := queues.sessions / 2
	first, err := queues.resumeSoon(early, slices.Concat(ports[:victim], ports[victim+1:]))
	if err != nil {
		return nil, err
	}
	mark("until a client resumes")
	if err := queues.await(queues.length(early)); err != nil {
		return nil, err
	}
	mark("until it has its messages")
	if err := t.loop.Leave(first); err != nil {
		return nil, err
	}
	if err := t.awaitCluster("the takeover has not ended", queues.inheritedFrom(victim)); err != nil {
		return nil, err
	}
	mark("until live nodes hold every session")
	// The lease is the same at any size, and would flatter a comparison of two.
	moving := figure{"moving them, from the first resume", figures[2].value - figures[0].value, unitSeconds}
	if err := queues.collect(slices.Delete(every(queues.sessions), early, early+1)); err != nil {
		return nil, err
	}
	mark("until every message has arrived")
	peakKiB, err := t.processes.PeakResidentKiB()
	return append(figures, moving, figure{"peak memory of the rest, MiB", float64(peakKiB) / 1024, unitPlain}), err
}

// queues are the backlogs of numbered sessions, which take the messages in turn.
type queues struct {
	*post
	sessions, messages int
}

func (q queues) length(session int) int { return (q.messages + q.sessions - 1 - session) / q.sessions }

func (q queues) fill() error {
	sender := q.trial.loop.Connect("filler", load.Clean)
	for number := range q.messages {
		session := number % q.sessions
		payload := check.NewPayload(session, q.trial.clients.PayloadBytes)
		check.SetSequence(payload, uint64(number/q.sessions))
		if err := sender.Publish(q.topic(session), payload, false); err != nil {
			return err
		}
	}
	if err := q.trial.loop.Until(sender.Acknowledged); err != nil {
		return err
	}
	return q.trial.loop.Leave(sender)
}

func (q queues) resume(session int) *load.Client {
	client := q.trial.loop.Connect(sessionID(session), load.Resumed)
	q.expect(client, session, 1)
	return client
}

// resumeSoon drops every other client, and tries until one of the ports lets this one in.
func (q queues) resumeSoon(session int, ports []int) (client *load.Client, err error) {
	// A refusal ends a loop, so each try has its own.
	err = q.trial.awaitBroker(func() error {
		if err := q.trial.aimAt(ports); err != nil {
			return err
		}
		client = q.resume(session)
		return q.trial.loop.Answered()
	})
	if err != nil {
		return nil, fmt.Errorf("no client could resume: %w", err)
	}
	return client, nil
}

// collect has the sessions' clients take all that waits for them.
func (q queues) collect(sessions []int) error {
	due := q.arrived
	for wave := range slices.Chunk(sessions, sessionsAtOnce) {
		var clients []*load.Client
		for _, session := range wave {
			clients = append(clients, q.resume(session))
			due += q.length(session)
		}
		if err := q.await(due); err != nil {
			return err
		}
		if err := q.trial.loop.Leave(clients...); err != nil {
			return err
		}
	}
	return nil
}

func (q queues) inheritedFrom(victim int) func(api.Cluster) bool {
	return func(cluster api.Cluster) bool {
		held := 0
		for _, node := range cluster.Nodes {
			if node.State == api.NodeUp && node.Name != nodeName(victim) {
				held += node.Sessions
			}
		}
		return held >= q.sessions && len(cluster.Takeovers) == 0
	}
}

// aimAt drops every client, and sends later ones to these ports.
func (t *trial) aimAt(ports []int) (err error) {
	t.loop.Close()
	t.clients.Ports = ports
	t.loop, err = load.NewLoop(t.ctx, t.clients)
	return err
}

func (t *trial) findCoordinator() (index int, err error) {
	err = t.awaitCluster("no node is the coordinator", func(cluster api.Cluster) bool {
		index = slices.IndexFunc(every(t.nodes), func(node int) bool { return nodeName(node) == cluster.Coordinator })
		return index >= 0
	})
	return index, err
}

// destroyNode leaves the next node to answer for the cluster.
func (t *trial) destroyNode(index int) error {
	t.httpPort = t.httpPorts[(index+1)%t.nodes]
	victim := t.nodeProcess(index)
	victim.Kill()
	t.processes = slices.DeleteFunc(t.processes, func(p *process.Process) bool { return p == victim })
	return os.RemoveAll(t.nodeFolder(index))
}
