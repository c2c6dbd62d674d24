package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Stream is a persistent publisher and a persistent subscriber, which may be on two brokers.
// Each stays connected for as long as its broker lets it, and then resumes.
type Stream struct {
	QoS     byte
	Version packet.Version
	// From and To return the addresses of the publisher's and the subscriber's nodes that are
	// running, to any goroutine.
	From, To func() []string
	// Retain has some of the messages retained.
	Retain bool
	// Lead is how many messages the publisher may be ahead of the subscriber.
	Lead uint32
}

// Streams is a workload of streams. The topic of the first is load/0, of the second load/1, and so on.
type Streams struct {
	// Revoked, if it is set before Judge, excuses the repeats that another broker has caused.
	Revoked *Revocations

	workload *Workload
	streams  []*stream
	// allowed is the number up to which each publisher may go.
	allowed atomic.Uint32
	stop    func()
}

type stream struct {
	Stream
	publisher  *publisher
	subscriber *subscriber
	// furthest is the highest number that has arrived.
	furthest atomic.Uint32
}

// StartStreams subscribes, on brokers that stay up meanwhile. Nothing is published before Allow.
// The clients run until ctx ends, or Stop is called.
func StartStreams(ctx context.Context, seed uint64, all ...Stream) *Streams {
	w, random := &Workload{seed: seed}, rand.New(rand.NewPCG(seed, 0))
	ctx, cancel := context.WithCancel(ctx)
	var clients sync.WaitGroup
	s := &Streams{workload: w, stop: func() { cancel(); clients.Wait() }}
	for i, given := range all {
		one := &stream{
			Stream:    given,
			publisher: &publisher{client: w.newClient(fmt.Sprint("publisher-", i), random), index: i, qos: given.QoS, retainsNone: !given.Retain},
			subscriber: &subscriber{
				client: w.newClient(fmt.Sprint("subscriber-", i), random), qos: given.QoS,
				last: make([]uint32, len(all)), received: make(map[uint16]bool),
			},
		}
		one.publisher.version, one.subscriber.version, one.subscriber.patient = given.Version, given.Version, true
		if err := one.subscribe(ctx); err != nil {
			w.fail("%s cannot subscribe: %w", one.subscriber.id, err)
		}
		s.streams = append(s.streams, one)
		clients.Go(func() {
			one.publisher.stay(ctx, one.From, func(conn *connection) { one.publish(ctx, conn, &s.allowed) })
		})
		clients.Go(func() { one.subscriber.stay(ctx, one.To, one.receive) })
	}
	return s
}

// Allow lets each publisher go on until it has sent so many messages in all.
func (s *Streams) Allow(count int) { s.allowed.Store(uint32(count)) }

// Arrived is the highest number that has reached the subscriber in each stream.
func (s *Streams) Arrived() (numbers []int) {
	for _, one := range s.streams {
		numbers = append(numbers, int(one.furthest.Load()))
	}
	return numbers
}

// Err lists what the clients have found wrong, and after Judge what their history shows.
func (s *Streams) Err() error { return s.workload.Err() }

// Stop ends the clients, and waits for them.
func (s *Streams) Stop() { s.stop() }

// Judge stops the clients and checks their history, in which all that has been acknowledged must
// have arrived. It returns how many deliveries were repeats, which QoS 1 allows.
func (s *Streams) Judge() (repeats int) {
	s.stop()
	arrivals := make(map[Message]int)
	history := slices.DeleteFunc(slices.Clone(s.workload.History()), func(event Event) bool {
		if event.Kind != Delivered {
			return false
		}
		earlier := arrivals[event.Message]
		arrivals[event.Message]++
		repeats += min(earlier, 1)
		return earlier > 0 && earlier <= s.Revoked.count(event.Message)
	})
	s.workload.failFor(history.Check())
	return repeats
}

// stay uses one connection after another.
func (c *client) stay(ctx context.Context, nodes func() []string, use func(*connection)) {
	for ; ctx.Err() == nil && c.workload.Err() == nil; time.Sleep(retryWait) {
		if addresses := nodes(); len(addresses) > 0 {
			if conn, err := c.connect(ctx, c.choose(addresses)); err == nil {
				use(conn)
				conn.close()
			}
		}
	}
}

func (s *stream) subscribe(ctx context.Context) error {
	conn, err := s.subscriber.connect(ctx, s.subscriber.choose(s.To()))
	if err != nil {
		return err
	}
	defer conn.close()
	topic := topicOf(s.publisher.index)
	conn.subscribe(s.QoS, topic)
	if _, err := conn.next(); err != nil {
		return err
	}
	conn.record(Subscribed, Message{Topic: topic}, s.QoS)
	return nil
}

func (s *stream) publish(ctx context.Context, conn *connection, allowed *atomic.Uint32) {
	p := s.publisher
	for _, f := range p.flights {
		p.transmit(conn, f, true)
	}
	for ctx.Err() == nil {
		for p.sent < min(allowed.Load(), s.furthest.Load()+s.Lead) && p.hasRoom() {
			p.sendNext(conn)
		}
		if len(p.flights) == 0 {
			time.Sleep(time.Millisecond)
			continue
		}
		frame, err := conn.next()
		if err != nil {
			return
		}
		p.onAck(conn, frame)
	}
}

func (s *stream) receive(conn *connection) {
	for frame, err := conn.next(); err == nil; frame, err = conn.next() {
		s.subscriber.handle(conn, frame)
		s.furthest.Store(s.subscriber.last[s.publisher.index])
	}
}
