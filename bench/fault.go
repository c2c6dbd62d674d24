//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	pauseLength = 1800 * time.Millisecond
	pauseGap    = 500 * time.Millisecond
)

// A fault is called again and again with the time since it began.
type fault func(since time.Duration) error

func faultScenarios() (scenarios []scenario) {
	for _, kind := range []struct {
		name, about string
		begin       func(t *trial, victim int) (fault, error)
	}{
		{"killed", "is killed", kill},
		{"frozen", "is frozen", freeze},
		{"paused", "pauses for 1.8 s again and again", pause},
	} {
		for _, role := range []struct {
			name, about string
			find        func(*trial) (int, error)
		}{
			{"backup", "a backup", (*trial).findBackup},
			{"leader", "the leader", (*trial).findCoordinator},
		} {
			scenarios = append(scenarios, scenario{
				name:       kind.name + "-" + role.name,
				about:      fmt.Sprintf("the longest waits on healthy nodes, while %s %s", role.about, kind.about),
				measure:    func(t *trial) ([]figure, error) { return waitsDuring(t, role.find, kind.begin) },
				heirmqOnly: true, clusterOnly: true,
			})
		}
	}
	return scenarios
}

func kill(t *trial, victim int) (fault, error) { return nil, t.destroyNode(victim) }

func freeze(t *trial, victim int) (fault, error) { return nil, t.nodeProcess(victim).Freeze(true) }

func pause(t *trial, victim int) (fault, error) {
	frozen := false
	return func(since time.Duration) error {
		due := since < t.faultTime && since%(pauseLength+pauseGap) < pauseLength
		if due == frozen {
			return nil
		}
		frozen = due
		return t.nodeProcess(victim).Freeze(frozen)
	}, nil
}

// findBackup returns the node that backs up the most others, apart from the leader.
func (t *trial) findBackup() (int, error) {
	leader, err := t.findCoordinator()
	if err != nil {
		return 0, err
	}
	cluster, err := t.survey()
	return slices.MaxFunc(slices.Delete(every(t.nodes), leader, leader+1), func(a, b int) int {
		return len(findNode(cluster, a).BacksUp) - len(findNode(cluster, b).BacksUp)
	}), err
}

func waitsDuring(t *trial, find func(*trial) (int, error), begin func(*trial, int) (fault, error)) ([]figure, error) {
	if t.nodes < 3 {
		return nil, errors.New("clients need two healthy nodes to move between; raise -nodes")
	}
	victim, err := find(t)
	if err != nil {
		return nil, err
	}
	ports := t.clients.Ports
	healthy := slices.Concat(ports[:victim], ports[victim+1:])
	stranded := t.newPost("bench/stranded/")
	if err := t.aimAt(ports[victim : victim+1]); err != nil {
		return nil, err
	}
	if err := t.leaveSessions(stranded, len(healthy)); err != nil {
		return nil, err
	}
	if err := t.aimAt(healthy); err != nil {
		return nil, err
	}
	probes, err := t.newProbes(stranded)
	if err != nil {
		return nil, err
	}
	calm, err := probes.run(t.warmUp, nil)
	if err != nil {
		return nil, err
	}
	during, err := begin(t, victim)
	if err != nil {
		return nil, err
	}
	waits, err := probes.run(t.faultTime, during)
	if err != nil {
		return nil, err
	}
	figures := []figure{{"longest wait", waits.longest().Seconds(), unitSeconds}}
	for answer, label := range answerLabels {
		figures = append(figures, figure{label, waits.longestFor[answer].Seconds(), unitSeconds})
	}
	return append(figures,
		figure{"longest before the fault", calm.longest().Seconds(), unitSeconds},
		figure{"clients turned away", float64(waits.refusals), unitPlain}), probes.checkDeliveries()
}
