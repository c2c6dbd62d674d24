package broker

import (
	"fmt"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// The broker's behaviour is tested through sockets, in package e2e. Here its hot
// path runs without them, to show its own cost.

// A sink is a link that takes everything.
type sink struct{ bytes int }

func (s *sink) Send(vector [][]byte) (sent int) {
	for _, data := range vector {
		sent += len(data)
	}
	s.bytes += sent
	return sent
}

func (*sink) Resume()        {}
func (*sink) Close([][]byte) {}

// alone stands for the parts that a broker with no store and no web sessions never calls.
type alone struct {
	Restorer
	Extension
}

func (alone) Finish(*Worker) error { return nil }
func (alone) Reserves(string) bool { return false }
func (alone) Trusts(string) bool   { return false }
func (alone) Available(*Worker)    {}

type rig struct {
	tb     testing.TB
	worker *Worker
}

func newRig(tb testing.TB) *rig {
	log := slog.New(slog.DiscardHandler)
	policy, err := auth.Load(auth.Settings{AllowAnonymous: true}, log)
	if err != nil {
		tb.Fatal(err)
	}
	b := New(rules.Settings{Limits: config.Default().Limits, Policy: policy}, nil, nil, log)
	if err := b.Start(Parts{Restorer: alone{}, Extension: alone{}}); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := b.Close(); err != nil {
			tb.Error(err)
		}
		policy.Close()
	})
	return &rig{tb: tb, worker: b.NewWorker()}
}

func (r *rig) feed(c *Conn, data []byte) {
	if used, _ := c.Receive(r.worker, data); used != len(data) || c.phase != online {
		r.tb.Fatalf("%d of %d bytes were used", used, len(data))
	}
	for r.worker.Flush() {
		continue
	}
}

func (r *rig) connect(id string, qos byte, filters ...string) (*Conn, *sink) {
	link := new(sink)
	c := r.worker.Accept(link, Peer{})
	r.feed(c, (&packet.Connect{Version: packet.V311, ClientID: id, CleanStart: true}).Append(nil))
	for _, filter := range filters {
		request := packet.Subscribe{PacketID: 1, Requests: []packet.Request{{Filter: filter, Options: packet.Options{QoS: qos}}}}
		r.feed(c, request.Append(nil, packet.V311))
	}
	link.bytes = 0
	return c, link
}

// burst encodes count messages, spread over so many topics.
func burst(count, topics int, qos byte) (data []byte) {
	for i := range count {
		p := packet.Publish{Topic: fmt.Sprint("site/sensor/", i%topics), Payload: make([]byte, 64), QoS: qos, PacketID: uint16(i + 1)}
		data = p.Append(data, packet.V311)
	}
	return data
}

func TestQoS0DeliveryAllocatesNothing(t *testing.T) {
	r := newRig(t)
	publisher, _ := r.connect("publisher", 0)
	_, exact := r.connect("exact", 0, "site/sensor/1")
	_, wide := r.connect("wide", 0, "site/#", "+/sensor/+")
	data := burst(400, 10, 0)
	// The race detector makes a sync.Pool lose buffers, of which a burst needs a few.
	const runs, buffers = 20, 8
	if allocations := testing.AllocsPerRun(runs, func() { r.feed(publisher, data) }); allocations > buffers {
		t.Errorf("440 deliveries took %v allocations", allocations)
	}
	if sent := (runs + 1) * len(data); wide.bytes != sent || exact.bytes != sent/10 {
		t.Errorf("%d and %d of %d bytes were delivered", wide.bytes, exact.bytes, sent)
	}
}

func BenchmarkDeliverQoS0(b *testing.B) {
	for _, shape := range []struct{ messages, topics, subscribers int }{{400, 1, 1}, {400, 400, 1}, {50, 1, 500}} {
		b.Run(fmt.Sprintf("%d-topics/%d-subscribers", shape.topics, shape.subscribers), func(b *testing.B) {
			r := newRig(b)
			publisher, _ := r.connect("publisher", 0)
			for i := range shape.subscribers {
				r.connect(fmt.Sprint(i), 0, "site/sensor/+")
			}
			data := burst(shape.messages, shape.topics, 0)
			for b.Loop() {
				r.feed(publisher, data)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*shape.messages*shape.subscribers), "ns/delivery")
		})
	}
}

func BenchmarkDeliverQoS1(b *testing.B) {
	const messages = 16
	r := newRig(b)
	publisher, _ := r.connect("publisher", 0)
	subscriber, _ := r.connect("subscriber", 1, "site/sensor/+")
	data, acks := burst(messages, 1, 1), []byte(nil)
	for b.Loop() {
		r.feed(publisher, data)
		acks = acks[:0]
		for _, flight := range subscriber.client.Window.Flights() {
			acks = packet.Ack{Type: packet.TypePuback, PacketID: flight.PacketID()}.Append(acks, packet.V311)
		}
		r.feed(subscriber, acks)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*messages), "ns/delivery")
}

// BenchmarkDeliverBesideOthers shows what plain traffic pays for other clients'
// successors and tags. Two brokers take turns, and the result is a ratio.
func BenchmarkDeliverBesideOthers(b *testing.B) {
	const workers, tagged = 5000, 100_000
	// Both have the same sessions and filters, so only the features differ.
	populate := func(r *rig, features bool) (*Conn, []byte) {
		r.connect("spare", 1, "jobs/#", map[bool]string{true: "$heir/standby", false: "other"}[features])
		for i := range workers {
			filters := []string{fmt.Sprint("jobs/", i), "other", "fleet/#"}
			if features {
				filters[1], filters[2] = "$heir/successor/spare", "$tag/region/fleet/#"
			}
			if worker, _ := r.connect(fmt.Sprint("worker-", i), 1, filters...); features && i%2 == 0 {
				worker.Closed(r.worker, io.EOF)
			}
		}
		if features {
			north, _ := tag.NewSet(map[string][]string{"region": {"north"}})
			rows := []tagtable.Edit{tagtable.EditOf("publisher", north)}
			for i := range tagged {
				rows = append(rows, tagtable.EditOf(fmt.Sprint("worker-", i), north))
			}
			r.worker.broker.Update(func(w *Worker) {
				if err := w.EditTags(rows...); err != nil {
					b.Error(err)
				}
			})
		}
		publisher, _ := r.connect("publisher", 0)
		r.connect("subscriber", 0, "site/sensor/+")
		return publisher, burst(400, 400, 0)
	}
	var spent [2]time.Duration
	var turns [2]func()
	for i := range turns {
		r := newRig(b)
		publisher, data := populate(r, i == 1)
		turns[i] = func() { r.feed(publisher, data) }
	}
	for b.Loop() {
		for i, turn := range turns {
			start := time.Now()
			turn()
			spent[i] += time.Since(start)
		}
	}
	b.ReportMetric(float64(spent[1])/float64(spent[0]), "with/without")
}
