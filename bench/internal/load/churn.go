//go:build linux

package load

import "github.com/heirmq/heirmq/bench/internal/wire"

// churnStep is how many filters a Churn holds between two rounds.
const churnStep = 8

// Churn is a client that goes round a ring of filters. In each round it
// subscribes to the next few and unsubscribes from the last few, one filter a
// packet, and waits for the answers.
type Churn struct {
	client  *Client
	rounds  [][]byte
	begun   int
	running bool
}

// NewChurn makes c a Churn. The filters must differ, and be a multiple of 16.
func (c *Client) NewChurn(filters []string) *Churn {
	version := c.loop.options.Version
	c.churn = &Churn{client: c, rounds: make([][]byte, len(filters)/churnStep)}
	for index, filter := range filters {
		round, id := &c.churn.rounds[index/churnStep], uint16(2*index+1)
		*round = wire.AppendSubscribe(*round, version, id, 0, []string{filters[(index+churnStep)%len(filters)]})
		*round = wire.AppendUnsubscribe(*round, version, id+1, filter)
	}
	c.Subscribe(0, filters[:churnStep]...)
	return c.churn
}

// Start begins the rounds. No answer may be due.
func (c *Churn) Start() {
	c.running = true
	c.next()
}

// Stop makes this round the last. Loop.Answered waits for its end.
func (c *Churn) Stop() { c.running = false }

// Changes counts the subscriptions made and removed in the rounds so far.
func (c *Churn) Changes() int { return 2 * churnStep * c.begun }

// Latest returns the indexes of a filter that it holds now, and of the one that it last dropped.
func (c *Churn) Latest() (held, dropped int) {
	ring := len(c.rounds) * churnStep
	held = c.begun * churnStep % ring
	return held, (held + ring - 1) % ring
}

func (c *Churn) next() {
	if c.running {
		c.client.unsent = append(c.client.unsent, c.rounds[c.begun%len(c.rounds)]...)
		c.begun++
		c.client.await(2 * churnStep)
		c.client.wake()
	}
}
