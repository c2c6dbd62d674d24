package cluster

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

const (
	// courierBytes bounds the frames of other nodes that wait for one Redis.
	courierBytes = 64 << 20
	// A trip to Redis takes frames until it has tripFrames, or a size between these.
	minTripBytes = 64 << 10
	maxTripBytes = 4 << 20
	tripFrames   = 256
)

// A courier takes the frames that go between groups to one Redis: in the order
// given, since one may refer to another, and many at a time, since Redis may be
// far away. It tries each once.
type courier struct {
	deliver func(context.Context, []backplane.Delivery) error
	// timeout is how long deliver may take.
	timeout  time.Duration
	counters *counters
	wake     signal

	mutex   sync.Mutex
	waiting []errand
	bytes   int
}

type errand struct {
	backplane.Delivery
	// crossing is set on the way from one group to the other.
	crossing bool
	messages uint32
	// result has room for one. It is nil for another node's frame.
	result chan<- error
}

func (e *errand) bytes() int { return frameOverhead + len(e.Data) }

func newCourier(deliver func(context.Context, []backplane.Delivery) error, timeout time.Duration, counters *counters) *courier {
	return &courier{deliver: deliver, timeout: timeout, counters: counters, wake: newSignal()}
}

// add never blocks. The node's own frames always fit: a pipe has one at a time.
func (c *courier) add(e errand) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if e.result == nil && c.bytes+e.bytes() > courierBytes {
		c.counters.transitDrops.Add(1)
		return
	}
	c.waiting, c.bytes = append(c.waiting, e), c.bytes+e.bytes()
	c.wake.raise()
}

func (c *courier) run(ctx context.Context) {
	for limit := minTripBytes; ctx.Err() == nil; {
		trip, size := c.take(limit, tripFrames)
		if len(trip) == 0 {
			select {
			case <-c.wake:
			case <-ctx.Done():
			}
			continue
		}
		deliveries := make([]backplane.Delivery, len(trip))
		for i := range trip {
			deliveries[i] = trip[i].Delivery
		}
		started := time.Now()
		err := c.deliver(ctx, deliveries)
		// On a slow network, a large trip would never be in time.
		switch took := time.Since(started); {
		case err != nil || took > c.timeout/2:
			limit = minTripBytes
		case size >= limit && took < c.timeout/4:
			limit = min(2*limit, maxTripBytes)
		}
		if c.settle(trip, err); err != nil {
			// Or each trip would wait in turn for a Redis that is frozen.
			rest, _ := c.take(math.MaxInt, math.MaxInt)
			c.settle(rest, err)
		}
	}
}

func (c *courier) take(bytes, frames int) (trip []errand, size int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	count := 0
	for ; count < min(len(c.waiting), frames) && size < bytes; count++ {
		size += c.waiting[count].bytes()
	}
	trip, c.bytes = c.waiting[:count:count], c.bytes-size
	if c.waiting = c.waiting[count:]; len(c.waiting) == 0 {
		c.waiting = nil
	}
	return trip, size
}

func (c *courier) settle(trip []errand, err error) {
	for _, e := range trip {
		if err == nil && e.crossing {
			c.counters.crossedOut.Add(uint64(e.messages))
			c.counters.crossedBytesOut.Add(uint64(len(e.Header) + len(e.Data)))
		}
		if e.result != nil {
			e.result <- err
		} else if err != nil {
			c.counters.transitDrops.Add(1)
		}
	}
	// The queue may share their array.
	clear(trip)
}
