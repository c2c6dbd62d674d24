//go:build linux

package main

func idle(t *trial) ([]figure, error) {
	// A broker goes on starting up for a moment after its first CONNACK.
	if err := t.loop.Pause(t.warmUp); err != nil {
		return nil, err
	}
	beforeKiB, err := t.processes.ResidentKiB()
	if err != nil {
		return nil, err
	}
	post, err := t.connectCrowd()
	if err != nil {
		return nil, err
	}
	if err := t.loop.Pause(t.duration); err != nil {
		return nil, err
	}
	afterKiB, err := t.processes.ResidentKiB()
	if err != nil {
		return nil, err
	}
	growth := figure{"KiB a client", float64(afterKiB-beforeKiB) / float64(t.idleClients), unitPlain}
	return []figure{growth}, t.checkCrowd(post)
}
