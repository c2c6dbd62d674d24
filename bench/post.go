//go:build linux

package main

import (
	"fmt"
	"strconv"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

// post sends one QoS 1 message to each of many numbered topics, and counts
// those that reach the clients that expect them.
type post struct {
	trial   *trial
	prefix  string
	arrived int
}

func (t *trial) newPost(prefix string) *post { return &post{trial: t, prefix: prefix} }

func (p *post) topic(index int) string { return p.prefix + strconv.Itoa(index) }

// send publishes to the topics with these numbers, and waits for the acknowledgements.
func (p *post) send(indexes []int, retain bool) error {
	sender := p.trial.loop.Connect("post", load.Clean)
	for _, index := range indexes {
		if err := sender.Publish(p.topic(index), check.NewPayload(index, p.trial.clients.PayloadBytes), retain); err != nil {
			return err
		}
	}
	if err := p.trial.loop.Until(sender.Acknowledged); err != nil {
		return err
	}
	return p.trial.loop.Leave(sender)
}

// expect has client accept the messages of count consecutive topics, each once.
func (p *post) expect(client *load.Client, first, count int) {
	ledger := check.NewLedger(first, count, p.trial.clients.PayloadBytes)
	client.Receive = func(message *wire.Publish) error {
		index, err := ledger.Record(message.Payload)
		if err != nil {
			return err
		}
		if string(message.Topic) != p.topic(index) {
			return fmt.Errorf("%w: sent to %q, came on %q", check.ErrDamaged, p.topic(index), message.Topic)
		}
		p.arrived++
		return nil
	}
}

// await waits until count messages have arrived since the post was made.
func (p *post) await(count int) error {
	if err := p.trial.loop.Until(func() bool { return p.arrived >= count }); err != nil {
		return fmt.Errorf("%d of %d messages under %s came: %w", p.arrived, count, p.prefix, err)
	}
	return nil
}

// every returns all the numbers below total.
func every(total int) []int { return sample(total, total) }

// sample returns up to count numbers below total, evenly spread, with both ends.
func sample(total, count int) []int {
	indexes := make([]int, min(total, count))
	for position := 1; position < len(indexes); position++ {
		indexes[position] = int(int64(position) * int64(total-1) / int64(len(indexes)-1))
	}
	return indexes
}
