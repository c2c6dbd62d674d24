package e2e

import (
	"bufio"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A supervisor runs consumers side by side. Each crashes on the jobs that it is told to, and
// starts again at once on the next node.
type supervisor struct {
	t       *testing.T
	broker  *mqtttest.Endpoints
	running sync.WaitGroup
	ctx     context.Context

	mu sync.Mutex
	// crashes decides for each delivery.
	crashes func(job int) bool
	crashed int
	// done has the jobs in the order in which they were first done.
	done []int
	// aloneInACrash has those that a consumer had crashed on with nothing else in flight.
	aloneInACrash map[int]bool
}

// supervised is one of those consumers.
type supervised struct {
	id      string
	filters []string
	options []mqtttest.Option
}

func supervise(t *testing.T, broker *mqtttest.Endpoints, crashes func(job int) bool, consumers ...supervised) *supervisor {
	ctx, stop := context.WithCancel(context.Background())
	c := &supervisor{t: t, broker: broker, ctx: ctx, crashes: crashes, aloneInACrash: make(map[int]bool)}
	t.Cleanup(func() {
		stop()
		c.running.Wait()
	})
	for _, h := range consumers {
		subscribed := make(chan struct{})
		ready := sync.OnceFunc(func() { close(subscribed) })
		c.running.Go(func() {
			for ctx.Err() == nil {
				c.live(h, ready)
			}
		})
		mqtttest.Await(t, h.id+" to subscribe", subscribed)
	}
	return c
}

// live is one run of a consumer.
func (c *supervisor) live(h supervised, subscribed func()) {
	conn, err := net.Dial("tcp", c.broker.Address())
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(c.ctx, func() { _ = conn.Close() })()
	subscribe := &packets.Subscribe{PacketID: 1, Properties: new(packets.Properties)}
	for _, filter := range h.filters {
		subscribe.Subscriptions = append(subscribe.Subscriptions, packets.SubOptions{Topic: filter, QoS: 2})
	}
	send := func(p packets.Packet) { _, _ = conn.Write(v5.Encode(p)) } // The next read finds a failure.
	send(v5.Hello(h.id, h.options...))
	for input := bufio.NewReader(conn); ; {
		received, err := packets.ReadPacket(input)
		if err != nil {
			return
		}
		switch p := received.Content.(type) {
		case *packets.Connack:
			if !p.SessionPresent {
				send(subscribe)
			}
		case *packets.Suback:
			subscribed()
		case *packets.Pubrel:
			send(&packets.Pubcomp{PacketID: p.PacketID})
		case *packets.Publish:
			job, _ := strconv.Atoi(string(p.Payload))
			if !c.work(job) {
				c.crash(conn.(*net.TCPConn), input, job)
				return
			}
			if p.QoS == 1 {
				send(&packets.Puback{PacketID: p.PacketID})
			} else {
				send(&packets.Pubrec{PacketID: p.PacketID})
			}
		}
	}
}

func (c *supervisor) work(job int) (survived bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.crashes(job) {
		c.crashed++
		return false
	}
	if !slices.Contains(c.done, job) {
		c.done = append(c.done, job)
	}
	return true
}

// crash goes on reading, to learn whether anything else had been sent.
func (c *supervisor) crash(conn *net.TCPConn, input *bufio.Reader, job int) {
	_ = conn.CloseWrite()
	for {
		received, err := packets.ReadPacket(input)
		if err != nil {
			break
		}
		if received.Type == packets.PUBLISH {
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.aloneInACrash[job] = true
}

// finish waits until each of so many jobs is done or parked, and returns the parked ones.
func (c *supervisor) finish(jobs int) (parked []api.DeadLetter) {
	c.t.Helper()
	u := newAPIUser(c.t, c.broker)
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.t.Failed() {
			c.t.Logf("done: %v\nalone in a crash: %v\nparked: %+v\nclients: %s", c.done, c.aloneInACrash, parked, u.expect(200, "GET clients", ""))
		}
	}()
	mqtttest.Eventually(c.t, "every job to be done or parked, and nothing to wait", func() bool {
		time.Sleep(5 * time.Millisecond) // The API's reads would otherwise crowd out the work.
		waiting := readAPI[api.Status](u, "GET status", "").Queued
		parked = readAPI[api.Page[api.DeadLetter]](u, "GET dead-letters?limit=1000", "").Items
		c.mu.Lock()
		defer c.mu.Unlock()
		settled := slices.Clone(c.done)
		for _, letter := range parked {
			job, _ := strconv.Atoi(string(letter.Payload))
			if settled = append(settled, job); !c.aloneInACrash[job] {
				return false
			}
		}
		slices.Sort(settled)
		return waiting == 0 && len(slices.Compact(settled)) == jobs
	})
	return parked
}

// publishJobs sends the jobs from 1 on without waiting, and then waits for them all.
func publishJobs(broker *mqtttest.Endpoints, jobs int, qos byte) {
	publisher := broker.Connect(v5, "publisher")
	var all []packets.Packet
	for job := 1; job <= jobs; job++ {
		all = append(all, &packets.Publish{Topic: jobTopic, Payload: []byte(strconv.Itoa(job)), QoS: qos, PacketID: uint16(job), Properties: new(packets.Properties)})
	}
	publisher.Send(all...)
	for range jobs {
		if qos == 1 {
			mqtttest.Expect[*packets.Puback](publisher)
		} else {
			mqtttest.Expect[*packets.Pubrec](publisher)
		}
	}
}

func withSpare(options ...mqtttest.Option) []supervised {
	return []supervised{
		{"spare", []string{"$heir/standby", "jobs/#"}, options},
		{"worker", []string{"$heir/successor/spare", "jobs/#"}, options},
	}
}

func inAGroup(members int, options ...mqtttest.Option) (consumers []supervised) {
	for i := range members {
		consumers = append(consumers, supervised{"member-" + strconv.Itoa(i), []string{"$share/builders/jobs/#"}, append(options, mqtttest.Persistent)})
	}
	return consumers
}

// randomConsumers draws consumers for which the promise holds.
func randomConsumers(random *rand.Rand) []supervised {
	options := []mqtttest.Option{mqtttest.ReceiveMaximum([]uint16{1, 3, 10, 1000}[random.IntN(4)])}
	if random.IntN(2) == 0 {
		options = append(options, mqtttest.Persistent)
	}
	switch random.IntN(3) {
	case 0:
		return inAGroup(1+random.IntN(3), options[0])
	case 1:
		return []supervised{
			{"left", []string{"$heir/offer", "$heir/successor/right", "$share/builders/jobs/#"}, options},
			{"right", []string{"$heir/offer", "$heir/successor/left", "$share/builders/jobs/#"}, options},
		}
	}
	return withSpare(options...)
}
