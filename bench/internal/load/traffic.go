//go:build linux

package load

import (
	"fmt"
	"math"
	"time"
)

// Shape describes steady traffic: separate groups, in each of which every
// subscriber gets every publisher's messages. Each publisher has its own topic,
// so a group with several of them subscribes with a wildcard.
type Shape struct {
	Groups                  int
	Publishers, Subscribers int // in each group
	Session                 Session
	Pace                    Pace
}

// Traffic is a Shape that is connected and subscribed.
type Traffic struct {
	loop       *Loop
	publishers []*Publisher
}

// NewTraffic connects and subscribes a shape's clients.
func (l *Loop) NewTraffic(shape Shape) (*Traffic, error) {
	traffic := &Traffic{loop: l}
	for group := range shape.Groups {
		var filter string
		first := len(traffic.publishers)
		for member := range shape.Publishers {
			filter = fmt.Sprintf("bench/%d/%d", group, member)
			client := l.Connect(fmt.Sprintf("publisher-%d-%d", group, member), shape.Session)
			traffic.publishers = append(traffic.publishers, client.NewPublisher(first+member, filter, shape.Pace))
		}
		if shape.Publishers > 1 {
			filter = fmt.Sprintf("bench/%d/+", group)
		}
		for member := range shape.Subscribers {
			client := l.Connect(fmt.Sprintf("subscriber-%d-%d", group, member), shape.Session)
			client.Follow(traffic.publishers[first:]...)
			client.Subscribe(shape.Pace.QoS, filter)
		}
	}
	return traffic, l.Answered()
}

// Flow publishes for a time, then waits until nothing is left in the broker.
func (t *Traffic) Flow(duration time.Duration) error {
	for _, publisher := range t.publishers {
		publisher.SendUpTo(math.MaxUint64)
	}
	if err := t.loop.Pause(duration); err != nil {
		return err
	}
	return t.finish(0)
}

// Step has each publisher send one message, and waits for its deliveries.
func (t *Traffic) Step() error { return t.finish(1) }

func (t *Traffic) finish(more uint64) error {
	for _, publisher := range t.publishers {
		publisher.SendUpTo(publisher.sent + more)
	}
	for _, publisher := range t.publishers {
		if err := publisher.Wait(); err != nil {
			return err
		}
	}
	return nil
}
