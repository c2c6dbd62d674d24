package broker

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A device is an MQTT 5 client with a persistent session, and its link in memory.
type device struct {
	rig  *rig
	conn *Conn
	// lastID is that of the last PUBLISH read.
	lastID uint16

	mu     sync.Mutex
	unread []byte
	ended  bool
}

func (d *device) Send(vector [][]byte) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	data := slices.Concat(vector...)
	d.unread = append(d.unread, data...)
	return len(data)
}

func (*device) Resume() {}

func (d *device) Close(rest [][]byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unread, d.ended = append(d.unread, slices.Concat(rest...)...), true
}

func (r *rig) dial(id string, will *packet.Will) *device {
	d := &device{rig: r}
	d.conn = r.worker.Accept(d, Peer{})
	d.write((&packet.Connect{Version: packet.V5, ClientID: id, SessionExpirySeconds: 3600, Will: will}).Append(nil))
	return d
}

// join connects and subscribes, and reads the answers.
func (r *rig) join(id string, filters ...string) *device {
	d := r.dial(id, nil)
	d.expect("new session")
	for _, filter := range filters {
		d.subscribe(filter)
		d.expect("granted")
	}
	return d
}

func (r *rig) totals() (totals stats.Totals) {
	r.worker.broker.Update(func(w *Worker) { totals = w.broker.Totals() })
	return totals
}

func (d *device) flush() {
	for d.rig.worker.Flush() {
		continue
	}
}

func (d *device) write(data []byte) {
	if used, _ := d.conn.Receive(d.rig.worker, data); used != len(data) {
		d.rig.tb.Fatalf("%d of %d bytes were used", used, len(data))
	}
	d.flush()
}

func (d *device) fail() {
	d.conn.Closed(d.rig.worker, io.EOF)
	d.flush()
}

func (d *device) subscribe(filter string) {
	request := packet.Subscribe{PacketID: 1, Requests: []packet.Request{{Filter: filter, Options: packet.Options{QoS: 1}}}}
	d.write(request.Append(nil, packet.V5))
}

func (d *device) publish(p *packet.Publish) {
	p.Topic, p.PacketID = "a", 1
	d.write(p.Append(nil, packet.V5))
}

func (d *device) acknowledge(kind packet.Type, id uint16) {
	d.write(packet.Ack{Type: kind, PacketID: id}.Append(nil, packet.V5))
}

// read describes the packets that have come since it was last called.
func (d *device) read() (got []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.unread) > 0 {
		frame, err := packet.Split(d.unread, packet.MaxSize)
		if err != nil || frame.Size() == 0 {
			d.rig.tb.Fatalf("% x is no packet: %v", d.unread, err)
		}
		d.unread = d.unread[frame.Size():]
		got = append(got, d.describe(frame))
	}
	if d.ended {
		got = append(got, "closed")
	}
	return got
}

func (d *device) describe(frame packet.Frame) string {
	switch body := frame.Body; {
	case frame.Type == packet.TypeConnack && body[1] == 0:
		return []string{"new session", "resumed"}[body[0]]
	case frame.Type == packet.TypeSuback && !packet.Reason(body[len(body)-1]).Failed():
		return "granted"
	case frame.Type == packet.TypeDisconnect && len(body) > 0:
		return fmt.Sprintf("DISCONNECT %#x", body[0])
	case frame.Type == packet.TypePuback && len(body) > 2 && packet.Reason(body[2]).Failed():
		return fmt.Sprintf("PUBACK %#x", body[2])
	case frame.Type != packet.TypePublish:
		return frame.Type.String()
	}
	var p packet.Publish
	if err := p.Decode(frame, packet.V5); err != nil {
		d.rig.tb.Fatal(err)
	}
	d.lastID = p.PacketID
	text := strings.TrimSpace(string(p.Payload))
	if p.Dup {
		text += " again"
	}
	if p.Retain {
		text += " retained"
	}
	return text
}

func (d *device) expect(want ...string) {
	d.rig.tb.Helper()
	if got := d.read(); !slices.Equal(got, want) {
		d.rig.tb.Errorf("got %q, want %q", got, want)
	}
}

func TestAResumedSessionGetsAnUnacknowledgedMessageAgain(t *testing.T) {
	r := newRig(t)
	first := r.join("c", "a")
	r.join("publisher").publish(&packet.Publish{QoS: 1, Payload: []byte("one")})
	first.expect("one")
	first.fail()
	second := r.dial("c", nil)
	if second.expect("resumed", "one again"); second.lastID != first.lastID {
		t.Errorf("packet id %d became %d", first.lastID, second.lastID)
	}
	second.acknowledge(packet.TypePuback, second.lastID)
	second.fail()
	r.dial("c", nil).expect("resumed")
}

func TestAQoS2RepeatIsRoutedOnce(t *testing.T) {
	r := newRig(t)
	subscriber, publisher := r.join("c", "a"), r.join("publisher")
	publisher.publish(&packet.Publish{QoS: 2, Payload: []byte("one")})
	publisher.publish(&packet.Publish{QoS: 2, Payload: []byte("one"), Dup: true})
	publisher.acknowledge(packet.TypePubrel, 1)
	publisher.publish(&packet.Publish{QoS: 2, Payload: []byte("two")})
	publisher.expect("PUBREC", "PUBREC", "PUBCOMP", "PUBREC")
	subscriber.expect("one", "two")
}

func TestAWillFollowsAFailureButNotAGoodbye(t *testing.T) {
	r := newRig(t)
	watcher := r.join("watcher", "a")
	r.dial("polite", &packet.Will{Topic: "a", Payload: []byte("left")}).write(packet.Disconnect{}.Append(nil, packet.V5))
	watcher.expect()
	r.dial("broken", &packet.Will{Topic: "a", Payload: []byte("failed")}).fail()
	watcher.expect("failed")
}

func TestTheLastRetainedMessageIsReplayedUntilItIsCleared(t *testing.T) {
	r := newRig(t)
	publisher, early, late := r.join("publisher"), r.join("early"), r.join("late")
	publisher.publish(&packet.Publish{Retain: true, Payload: []byte("one")})
	publisher.publish(&packet.Publish{Retain: true, Payload: []byte("two")})
	early.subscribe("#")
	early.expect("granted", "two retained")
	publisher.publish(&packet.Publish{Retain: true})
	late.subscribe("#")
	late.expect("granted")
}

func TestASecondConnectionTakesOverAClientID(t *testing.T) {
	r := newRig(t)
	first := r.join("c", "a")
	second := r.dial("c", nil)
	r.join("publisher").publish(&packet.Publish{Payload: []byte("one")})
	first.expect("DISCONNECT 0x8e", "closed")
	second.expect("resumed", "one")
}

func TestAFullQueueDropsItsOldestOrRefuses(t *testing.T) {
	const payloadBytes = 10_000
	for overflow, want := range map[limits.Overflow]struct {
		lastAnswer       string
		kept             []string
		dropped, refused uint64
	}{
		limits.OverflowDropOldest: {"PUBACK", []string{"resumed", "3", "4"}, 3, 0},
		limits.OverflowReject:     {"PUBACK 0x97", []string{"resumed", "0", "1"}, 0, 3},
	} {
		t.Run(string(overflow), func(t *testing.T) {
			r := newRig(t)
			r.worker.broker.Update(func(w *Worker) {
				w.broker.settings.Limits.MaxQueueSize, w.broker.settings.Limits.Overflow = payloadBytes*5/2, overflow
			})
			r.join("c", "a").fail()
			publisher := r.join("publisher")
			for i := range 5 {
				publisher.publish(&packet.Publish{QoS: 1, Payload: fmt.Appendf(nil, "%*d", payloadBytes, i)})
			}
			publisher.expect("PUBACK", "PUBACK", want.lastAnswer, want.lastAnswer, want.lastAnswer)
			r.dial("c", nil).expect(want.kept...)
			if got := r.totals(); got.Dropped["queue_full"] != want.dropped || got.Refused["queue_full"] != want.refused {
				t.Errorf("dropped %v, refused %v", got.Dropped, got.Refused)
			}
		})
	}
}

func TestASuccessorInheritsAnUnacknowledgedMessage(t *testing.T) {
	r := newRig(t)
	spare := r.join("spare", "a", "$heir/standby")
	worker, publisher := r.join("worker", "a", "$heir/successor/spare"), r.join("publisher")
	publisher.publish(&packet.Publish{QoS: 1, Payload: []byte("done")})
	worker.expect("done")
	worker.acknowledge(packet.TypePuback, worker.lastID)
	publisher.publish(&packet.Publish{QoS: 1, Payload: []byte("begun")})
	worker.expect("begun")
	spare.expect()
	worker.fail()
	spare.expect("begun")
	spare.acknowledge(packet.TypePuback, spare.lastID)
	r.dial("worker", nil).expect("resumed")
	if got := r.totals(); got.Inherited != 1 || got.HandOvers != 1 {
		t.Errorf("%d were inherited in %d hand-overs", got.Inherited, got.HandOvers)
	}
}
