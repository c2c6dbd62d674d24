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
	// Name starts the clients' ids and their topics' second level, to keep
	// several shapes apart on one broker.
	Name string
	// Filter, if set, is every subscriber's. Something other than topics must
	// then keep the groups apart.
	Filter string
	// Spread, if set, gives a group's topics, which its one publisher takes in
	// turn, and its subscribers' filters. Each topic matches exactly one of all the filters.
	Spread func(group int) (topics, filters []string)
}

// PublisherID returns the client id of one of a group's publishers.
func (s Shape) PublisherID(group, member int) string {
	return fmt.Sprintf("%spublisher-%d-%d", s.Name, group, member)
}

// SubscriberID returns the client id of one of a group's subscribers.
func (s Shape) SubscriberID(group, member int) string {
	return fmt.Sprintf("%ssubscriber-%d-%d", s.Name, group, member)
}

// routes returns the topics of each of a group's publishers, and its subscribers' filters.
func (s Shape) routes(group int) (topics [][]string, filters []string) {
	if s.Spread != nil {
		all, filters := s.Spread(group)
		return [][]string{all}, filters
	}
	prefix := fmt.Sprintf("bench/%s%d/", s.Name, group)
	for member := range s.Publishers {
		topics = append(topics, []string{fmt.Sprint(prefix, member)})
	}
	switch {
	case s.Filter != "":
		return topics, []string{s.Filter}
	case s.Publishers > 1:
		return topics, []string{prefix + "+"}
	}
	return topics, topics[0]
}

// Traffic is a Shape that is connected and subscribed.
type Traffic struct {
	loop       *Loop
	publishers []*Publisher
	clients    []*Client
}

// NewTraffic connects and subscribes a shape's clients. If the broker has
// several nodes, a group's publishers are on one and its subscribers on the next.
func (l *Loop) NewTraffic(shape Shape) (*Traffic, error) {
	traffic := &Traffic{loop: l}
	for group := range shape.Groups {
		topics, filters := shape.routes(group)
		first := len(traffic.publishers)
		for member := range shape.Publishers {
			client := l.ConnectTo(group, shape.PublisherID(group, member), shape.Session)
			traffic.clients = append(traffic.clients, client)
			traffic.publishers = append(traffic.publishers, client.NewRovingPublisher(first+member, topics[member], shape.Pace))
		}
		for member := range shape.Subscribers {
			client := l.ConnectTo(group+1, shape.SubscriberID(group, member), shape.Session)
			traffic.clients = append(traffic.clients, client)
			client.Follow(traffic.publishers[first:]...)
			client.Subscribe(shape.Pace.QoS, filters...)
			// A cluster that votes on each subscription may time out on a crowd of them.
			if len(l.options.Ports) > 1 {
				if err := l.Answered(); err != nil {
					return nil, err
				}
			}
		}
	}
	return traffic, l.Answered()
}

// Flow publishes for a time, then waits until nothing is left in the broker.
func (t *Traffic) Flow(duration time.Duration) error {
	return t.FlowDuring(func() error { return t.loop.Pause(duration) })
}

// FlowDuring is Flow for as long as serve, which must serve the loop, runs.
func (t *Traffic) FlowDuring(serve func() error) error {
	for _, publisher := range t.publishers {
		publisher.SendUpTo(math.MaxUint64)
	}
	if err := serve(); err != nil {
		return err
	}
	return t.finish(0)
}

// Leave disconnects all its clients, once it is sure that no repeat trails behind.
func (t *Traffic) Leave() error {
	if err := t.loop.Settle(); err != nil {
		return err
	}
	return t.loop.Leave(t.clients...)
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
	for _, client := range t.clients {
		if len(client.unreleased) > 0 {
			if err := t.loop.Until(func() bool { return len(client.unreleased) == 0 }); err != nil {
				return fmt.Errorf("client %s awaits PUBREL: %w", client.id, err)
			}
		}
	}
	return nil
}
