//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/process"
	"github.com/heirmq/heirmq/internal/api"
)

// clusterUsage is what the nodes and Redis have taken for some work.
type clusterUsage struct{ seconds, allCPU, redisCPU, commands float64 }

// meterCluster lets the cluster warm up, and then runs work.
func (t *trial) meterCluster(work func() error) (clusterUsage, error) {
	if err := t.loop.Pause(t.warmUp); err != nil {
		return clusterUsage{}, err
	}
	before, beforeErr := t.readMeters()
	redisBefore, redisErr := t.redisProcess().CPUTime()
	if err := errors.Join(beforeErr, redisErr, work()); err != nil {
		return clusterUsage{}, err
	}
	redisAfter, redisErr := t.redisProcess().CPUTime()
	after, err := t.readMeters()
	return clusterUsage{
		seconds:  after.at.Sub(before.at).Seconds(),
		allCPU:   (after.brokerCPU - before.brokerCPU).Seconds(),
		redisCPU: (redisAfter - redisBefore).Seconds(),
		commands: float64(after.redis.commands - before.redis.commands),
	}, errors.Join(redisErr, err)
}

func arrive(session load.Session) func(*trial) ([]figure, error) {
	return func(t *trial) ([]figure, error) {
		post := t.newPost("bench/idle/")
		used, err := t.meterCluster(func() error {
			for index := range t.idleClients {
				client := t.loop.ConnectAmong(t.connecting, fmt.Sprint("idle-", index), session)
				post.expect(client, index, 1)
				client.Subscribe(1, post.topic(index))
			}
			if err := t.loop.Answered(); err != nil {
				return err
			}
			return t.loop.Pause(t.warmUp)
		})
		if err != nil {
			return nil, err
		}
		clients := float64(t.idleClients)
		return []figure{
			{"CPU time a client, of the nodes and Redis", used.allCPU / clients, unitSeconds},
			{"of Redis alone", used.redisCPU / clients, unitSeconds},
			{"Redis commands a client", used.commands / clients, unitPlain},
			{"clients a second", clients / (used.seconds - t.warmUp.Seconds()), unitRate},
		}, t.checkCrowd(post)
	}
}

func quiet(t *trial) ([]figure, error) {
	used, err := t.meterCluster(func() error { return t.loop.Pause(t.duration) })
	if err != nil {
		return nil, err
	}
	nodeSeconds := float64(t.nodes) * used.seconds
	return []figure{
		{"Redis's CPU time a second, for each node", used.redisCPU / nodeSeconds, unitSeconds},
		{"Redis commands a second, for each node", used.commands / nodeSeconds, unitPlain},
		{"all CPU time a second, for each node", used.allCPU / nodeSeconds, unitSeconds},
	}, t.awaitBackups()
}

// remoteMemory puts every session on the first node. They are offline, so that there can be more than sockets.
func remoteMemory(t *trial) ([]figure, error) {
	others, backups, err := t.splitByBackup(0)
	if err != nil {
		return nil, err
	}
	ports, inboxes := t.clients.Ports, t.newPost("bench/inbox/")
	if err := t.aimAt(ports[:1]); err != nil {
		return nil, err
	}
	all, half := every(t.remoteSessions), t.remoteSessions/2
	var othersKiB, backupsKiB [3]int
	for step, sessions := range [][]int{nil, all[:half], all[half:]} {
		if err := errors.Join(t.leaveThese(inboxes, sessions), t.loop.Pause(t.duration)); err != nil {
			return nil, err
		}
		if othersKiB[step], err = others.ResidentKiB(); err != nil {
			return nil, err
		}
		if backupsKiB[step], err = backups.ResidentKiB(); err != nil {
			return nil, err
		}
	}
	each := func(label string, grownKiB int, nodes process.Group, sessions int) figure {
		return figure{label, float64(grownKiB) / float64(len(nodes)*sessions), unitPlain}
	}
	figures := []figure{
		each("KiB a client on another node", othersKiB[2]-othersKiB[0], others, len(all)),
		each("the same, for the second half", othersKiB[2]-othersKiB[1], others, len(all)-half),
	}
	if len(backups) > 0 {
		figures = append(figures, each("KiB a client on a backup", backupsKiB[2]-backupsKiB[0], backups, len(all)))
	}

	// The figures count only if the other nodes really route to the sessions.
	some := sample(len(all), restartSample)
	if err := t.aimAt(ports[1:]); err != nil {
		return nil, err
	}
	if err := inboxes.send(some, false); err != nil {
		return nil, err
	}
	return figures, queues{post: inboxes, sessions: len(all), messages: len(all)}.collect(some)
}

// splitByBackup sorts the other nodes by whether they hold a copy of one.
func (t *trial) splitByBackup(index int) (others, backups process.Group, err error) {
	cluster, err := t.survey()
	if err != nil {
		return nil, nil, err
	}
	for node := range t.nodes {
		if slices.Contains(findNode(cluster, index).Backups, nodeName(node)) {
			backups = append(backups, t.nodeProcess(node))
		} else if node != index {
			others = append(others, t.nodeProcess(node))
		}
	}
	if len(others) == 0 {
		return nil, nil, errors.New("every other node is a backup of the first; raise -nodes")
	}
	return others, backups, nil
}

func findNode(cluster api.Cluster, index int) api.Node {
	for _, node := range cluster.Nodes {
		if node.Name == nodeName(index) {
			return node
		}
	}
	return api.Node{}
}
