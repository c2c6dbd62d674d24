//go:build linux

package main

import (
	"fmt"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

const (
	churners     = 8
	churnFilters = 1024 // in each one's ring
	// busyOneIn says how few of the standing filters have traffic.
	busyOneIn = 5
)

// wildcardFilter matches one device's topics. For an even device it ends in a
// word, and so leaves the alarms to the churners.
func wildcardFilter(device int) string {
	return [...]string{devicePrefix(device), anySite(device)}[device/2%2] + [...]string{"/+/value", "/#"}[device%2]
}

func anySite(device int) string { return fmt.Sprintf("bench/+/%08d", device) }

func wildcards(t *trial) ([]figure, error) {
	traffic, figures, err := t.spread(t.wildcards, wildcardFilter, busyOneIn)
	if err != nil {
		return nil, err
	}
	crowd, err := t.newChurners()
	if err != nil {
		return nil, err
	}
	var alone, mixed int
	_, aloneCPU, err := t.timed(func() (err error) { alone, err = crowd.run(); return err })
	if err != nil {
		return nil, err
	}
	before := t.loop.Deliveries()
	wall, cpu, err := t.timed(func() error {
		return traffic.FlowDuring(func() (err error) { mixed, err = crowd.run(); return err })
	})
	if err != nil {
		return nil, err
	}
	deliveries := float64(t.loop.Deliveries() - before)
	if err := crowd.check(); err != nil {
		return nil, err
	}
	return t.withPeakMemory(append(figures,
		figure{"churn alone: changes per CPU second", float64(alone) / aloneCPU.Seconds(), unitRate},
		figure{"both: deliveries per CPU second", deliveries / cpu.Seconds(), unitRate},
		figure{"both: deliveries per second", deliveries / wall.Seconds(), unitRate},
		figure{"both: changes per second", float64(mixed) / wall.Seconds(), unitRate}))
}

// churnCrowd is the clients whose filters come and go. Those lie in the same
// branches as the standing filters, and match none of the traffic.
type churnCrowd struct {
	trial   *trial
	clients [churners]*load.Client
	churns  [churners]*load.Churn
}

func (t *trial) newChurners() (*churnCrowd, error) {
	crowd := &churnCrowd{trial: t}
	for member := range churners {
		filters := make([]string, churnFilters)
		for index := range filters {
			device := crowd.device(member, index)
			filters[index] = [...]string{devicePrefix(device) + "/+/alarm", anySite(device) + "/alarm/#"}[index%2]
		}
		crowd.clients[member] = t.loop.Connect(fmt.Sprint("churner-", member), load.Clean)
		crowd.churns[member] = crowd.clients[member].NewChurn(filters)
	}
	return crowd, t.loop.Answered()
}

// device is even, and differs for each of the crowd's filters.
func (c *churnCrowd) device(member, index int) int {
	return 2 * (index*churners + member) * max(1, c.trial.wildcards/(2*churners*churnFilters))
}

// run churns for -duration, and counts the changes.
func (c *churnCrowd) run() (changes int, err error) {
	for _, churn := range c.churns {
		changes -= churn.Changes()
		churn.Start()
	}
	_ = c.trial.loop.Pause(c.trial.duration) // Answered returns the same fault.
	for _, churn := range c.churns {
		churn.Stop()
		changes += churn.Changes()
	}
	return changes, c.trial.loop.Answered()
}

// check makes the changes count only if they took effect. Each client must miss
// a message for a filter that it dropped, and get the next, for one that it holds.
func (c *churnCrowd) check() error {
	sender := c.trial.loop.Connect("post", load.Clean)
	for member, churn := range c.churns {
		alarm := func(index int) string { return devicePrefix(c.device(member, index)) + "/alarm/alarm" }
		held, dropped := churn.Latest()
		ledger := check.NewLedger(held, 1, c.trial.clients.PayloadBytes)
		c.clients[member].Receive = func(message *wire.Publish) error {
			_, err := ledger.Record(message.Payload)
			return err
		}
		for _, index := range []int{dropped, held} {
			if err := sender.Publish(alarm(index), check.NewPayload(index, c.trial.clients.PayloadBytes), false); err != nil {
				return err
			}
		}
		if err := c.trial.loop.Until(func() bool { return ledger.Received(held) == 1 }); err != nil {
			return fmt.Errorf("no message came on %s: %w", alarm(held), err)
		}
	}
	return nil
}
