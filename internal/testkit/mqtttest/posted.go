package mqtttest

import (
	"fmt"
	"strconv"
)

// TakePosted expects, of each topic "posted/i", the numbers from 1 to last[i],
// once each and in order, and nothing else. It answers none of them, so they
// must fit in the client's window.
func (c *Client) TakePosted(last []int) {
	c.t.Helper()
	next, total := map[string]int{}, 0
	for _, count := range last {
		total += count
	}
	for range total {
		p := c.Receive()
		if next[p.Topic]++; string(p.Payload) != strconv.Itoa(next[p.Topic]) {
			c.t.Fatalf("got number %s on %s; want %d", p.Payload, p.Topic, next[p.Topic])
		}
	}
	for i, count := range last {
		if topic := fmt.Sprint("posted/", i); next[topic] != count {
			c.t.Errorf("got %d messages on %s; want %d", next[topic], topic, count)
		}
	}
	c.ExpectNothing()
}
