package workload

import (
	"io"
	"sync"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Revocations are the times that a broker has gone back on a PUBREL, by sending the message's PUBLISH
// again. MQTT forbids that [MQTT-4.3.3-6], and its receiver must take it for a new message.
type Revocations struct {
	version packet.Version

	mu sync.Mutex
	// flights has the last message of each packet id, and released those of them that have had a PUBREL.
	flights  map[uint16]Message
	released map[uint16]bool
	counts   map[Message]int
}

// NewRevocations is for the connections of one session.
func NewRevocations(version packet.Version) *Revocations {
	return &Revocations{version: version, flights: map[uint16]Message{}, released: map[uint16]bool{}, counts: map[Message]int{}}
}

// Read takes all that the broker sends on one connection.
func (r *Revocations) Read(fromBroker io.Reader) {
	frames := packet.NewScanner(fromBroker)
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		r.note(frame)
	}
	_, _ = io.Copy(io.Discard, fromBroker)
}

func (r *Revocations) note(frame packet.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var p packet.Publish
	if frame.Type == packet.TypePubrel {
		release, _ := packet.DecodeAck(frame, r.version)
		r.released[release.PacketID] = true
	} else if frame.Type == packet.TypePublish && p.Decode(frame, r.version) == nil {
		from, number := identify(p.Payload)
		message := Message{topicOf(from), number}
		if r.released[p.PacketID] && r.flights[p.PacketID] == message {
			r.counts[message]++
		}
		r.flights[p.PacketID], r.released[p.PacketID] = message, false
	}
}

// Total counts them.
func (r *Revocations) Total() (total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, count := range r.counts {
		total += count
	}
	return total
}

func (r *Revocations) count(message Message) int {
	if r == nil {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[message]
}
