//go:build linux

package load

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

const (
	relayReceiveMaximum = 3
	messagesSent        = 40
)

// relay is a broker for one pair, with faults on demand.
type relay struct {
	// deliver picks what to send when the last of received has just come.
	deliver      func(received [][]byte) [][]byte
	withholdAcks bool

	subscriber chan net.Conn
}

func (r *relay) serve(connection net.Conn) {
	defer func() { _ = connection.Close() }()
	var received [][]byte
	subscriber := sync.OnceValue(func() net.Conn { return <-r.subscriber })
	for reader := bufio.NewReader(connection); ; {
		header, _ := reader.ReadByte()
		length, err := binary.ReadUvarint(reader)
		body := make([]byte, length)
		if _, bodyErr := io.ReadFull(reader, body); err != nil || bodyErr != nil {
			return
		}
		var answer []byte
		switch wire.Kind(header >> 4) {
		case wire.KindConnect:
			answer = []byte{0x20, 6, 0, 0, 3, 0x21, 0, relayReceiveMaximum}
		case wire.KindSubscribe:
			answer = []byte{0x90, 4, 0, 1, 0, body[len(body)-1]}
			r.subscriber <- connection
		case wire.KindPingreq:
			answer = wire.AppendEmpty(nil, wire.KindPingresp)
		case wire.KindPublish:
			var message wire.Publish
			if message.Parse(wire.V5, header, body) != nil {
				return
			}
			received = append(received, wire.AppendPublish(nil, wire.V5, message))
			_, _ = subscriber().Write(slices.Concat(r.deliver(received)...))
			if message.QoS > 0 && !r.withholdAcks {
				answer = wire.AppendPuback(nil, message.PacketID)
			}
		}
		_, _ = connection.Write(answer)
	}
}

// run sends messagesSent messages through the relay, and returns how many left.
func (r *relay) run(t *testing.T, pace Pace, expectSilence bool) (uint64, error) {
	t.Helper()
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r.subscriber = make(chan net.Conn, 1)
	var servers sync.WaitGroup
	defer servers.Wait()
	defer func() { _ = listener.Close() }()
	for range 2 {
		servers.Go(func() {
			if connection, err := listener.Accept(); err == nil {
				r.serve(connection)
			}
		})
	}
	loop, err := NewLoop(t.Context(), Options{
		Ports: []int{listener.Addr().(*net.TCPAddr).Port}, Version: wire.V5, PayloadBytes: 64, Patience: time.Minute,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer loop.Close()
	traffic, err := loop.NewTraffic(Shape{Groups: 1, Publishers: 1, Subscribers: 1, Pace: pace})
	if err != nil {
		t.Fatal(err)
	}
	if expectSilence {
		loop.options.Patience = 300 * time.Millisecond
	}
	if err = traffic.finish(messagesSent); err == nil {
		err = loop.Settle()
	}
	return traffic.publishers[0].sent, err
}

func deliverNewest(received [][]byte) [][]byte { return received[len(received)-1:] }

// instead delivers other messages, by their numbers, in place of some.
func instead(changes map[int][]int) func([][]byte) [][]byte {
	return func(received [][]byte) (packets [][]byte) {
		numbers, changed := changes[len(received)-1]
		if !changed {
			return deliverNewest(received)
		}
		for _, number := range numbers {
			packets = append(packets, received[number])
		}
		return packets
	}
}

func TestFaultsOfABrokerFailTheRun(t *testing.T) {
	const last = messagesSent - 1
	for name, test := range map[string]struct {
		changes map[int][]int
		want    error
	}{
		"none":          {nil, nil},
		"loss":          {map[int][]int{5: {}}, check.ErrGap},
		"last lost":     {map[int][]int{last: {}}, check.ErrLost},
		"reordering":    {map[int][]int{5: {}, 6: {6, 5}}, check.ErrGap},
		"repeat":        {map[int][]int{5: {5, 2}}, check.ErrRepeated},
		"last repeated": {map[int][]int{last: {last, last}}, check.ErrRepeated},
	} {
		t.Run(name, func(t *testing.T) {
			for qos := range byte(2) {
				broker := relay{deliver: instead(test.changes)}
				_, err := broker.run(t, Pace{QoS: qos, Batch: 4, Ahead: 16}, errors.Is(test.want, check.ErrLost))
				if !errors.Is(err, test.want) {
					t.Errorf("QoS %d: got %v, want %v", qos, err, test.want)
				}
			}
		})
	}
}

func TestPublisherStopsAtItsLead(t *testing.T) {
	for qos := range byte(2) {
		broker := relay{deliver: func([][]byte) [][]byte { return nil }}
		if sent, err := broker.run(t, Pace{QoS: qos, Batch: 4, Ahead: 8}, true); sent != 8 || !errors.Is(err, check.ErrLost) {
			t.Errorf("QoS %d: sent %d with none delivered, want 8; error %v", qos, sent, err)
		}
	}
}

func TestPublisherKeepsToReceiveMaximum(t *testing.T) {
	broker := relay{deliver: deliverNewest, withholdAcks: true}
	if sent, err := broker.run(t, Pace{QoS: 1, Batch: 16, Ahead: 64}, true); sent != relayReceiveMaximum || !errors.Is(err, ErrSilent) {
		t.Errorf("sent %d with none acknowledged, want %d; error %v", sent, relayReceiveMaximum, err)
	}
}
