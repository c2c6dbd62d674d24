//go:build linux

package load

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

// maxAheadBytes shrinks a Pace for large payloads, because brokers limit a
// subscriber's unsent output in bytes. It never shrinks below minAhead messages.
const (
	maxAheadBytes = 512 << 10
	minAhead      = 2
)

// Pace says how fast a Publisher may go.
type Pace struct {
	QoS    byte
	Retain bool
	// Batch is, at QoS 0, the messages in each write. Otherwise it is the messages
	// in flight, and each write replaces those just acknowledged.
	Batch uint64
	// Ahead is the most messages that the slowest follower may still be owed.
	// It is at least Batch.
	Ahead uint64
}

// Publisher sends numbered messages to one topic, or to many in turn. It encodes
// a batch once, and then changes only the numbers and topics in it.
type Publisher struct {
	client *Client
	index  int
	pace   Pace

	topics     []byte // end to end
	topicBytes int
	topicCount uint64

	batch                                      []byte
	packetBytes                                int
	topicOffset, packetIDOffset, payloadOffset int

	sent, limit uint64
	followers   []*check.Ledger
}

// NewPublisher makes c a publisher, which sends nothing until SendUpTo.
func (c *Client) NewPublisher(index int, topic string, pace Pace) *Publisher {
	return c.NewRovingPublisher(index, []string{topic}, pace)
}

// NewRovingPublisher is NewPublisher for topics, all of one length, that it takes in turn.
func (c *Client) NewRovingPublisher(index int, topics []string, pace Pace) *Publisher {
	topic := topics[0]
	version, payloadBytes := c.loop.options.Version, c.loop.options.PayloadBytes
	packet := wire.AppendPublish(nil, version, wire.Publish{
		Topic: []byte(topic), Payload: check.NewPayload(index, payloadBytes), QoS: pace.QoS, Retain: pace.Retain,
	})
	if fits := uint64(max(minAhead, maxAheadBytes/len(packet))); pace.Ahead > fits {
		pace.Batch, pace.Ahead = max(1, pace.Batch*fits/pace.Ahead), fits
	}
	body, _, _ := wire.Split(packet) // It starts with the topic's length, in two bytes.
	c.publisher = &Publisher{
		client:         c,
		index:          index,
		topics:         []byte(strings.Join(topics, "")),
		topicBytes:     len(topic),
		topicCount:     uint64(len(topics)),
		topicOffset:    len(packet) - len(body) + 2,
		pace:           pace,
		batch:          bytes.Repeat(packet, int(pace.Batch)),
		packetBytes:    len(packet),
		packetIDOffset: wire.PacketIDOffset(version, len(packet), payloadBytes),
		payloadOffset:  len(packet) - payloadBytes,
	}
	return c.publisher
}

// Topic returns the topic of the message with a sequence number.
func (p *Publisher) Topic(sequence uint64) []byte {
	if p.topicCount == 1 {
		return p.topics
	}
	return p.topics[int(sequence%p.topicCount)*p.topicBytes:][:p.topicBytes]
}

// SendUpTo lets p go on until it has sent total messages since its start.
func (p *Publisher) SendUpTo(total uint64) {
	p.limit = total
	p.client.wake()
}

// Done reports whether all that SendUpTo allowed is sent, acknowledged, and
// received by every follower.
func (p *Publisher) Done() bool {
	return p.sent == p.limit && p.client.Acknowledged() && p.slowest() == p.sent
}

// Wait serves the clients until Done. If the broker falls silent first, the
// error says what was lost.
func (p *Publisher) Wait() error {
	err := p.client.loop.Until(p.Done)
	if !errors.Is(err, ErrSilent) {
		return err
	}
	for _, ledger := range p.followers {
		if lost := ledger.Complete(p.index, p.sent); lost != nil {
			return fmt.Errorf("%w, then %w", lost, err)
		}
	}
	return fmt.Errorf("publisher %d has %d messages unacknowledged: %w", p.index, p.client.sent-p.client.acked, err)
}

func (p *Publisher) slowest() uint64 {
	slowest := p.sent
	for _, ledger := range p.followers {
		slowest = min(slowest, ledger.Received(p.index))
	}
	return slowest
}

// nextBatch numbers and returns the packets that the pace allows now.
func (p *Publisher) nextBatch() []byte {
	count := min(p.pace.Batch, p.limit-p.sent)
	lead := p.pace.Ahead - (p.sent - p.slowest())
	if p.pace.QoS > 0 {
		count = min(count, lead, p.client.room(p.pace.Batch))
	} else if count > lead {
		return nil
	}
	batch := p.batch[:int(count)*p.packetBytes]
	for packet := batch; len(packet) > 0; packet = packet[p.packetBytes:] {
		check.SetSequence(packet[p.payloadOffset:], p.sent)
		if p.topicCount > 1 {
			copy(packet[p.topicOffset:], p.Topic(p.sent))
		}
		p.sent++
		if p.pace.QoS > 0 {
			binary.BigEndian.PutUint16(packet[p.packetIDOffset:], packetID(p.client.sent))
			p.client.sent++
		}
	}
	return batch
}

// Follow makes c expect every message of the publishers, from their first. They then send
// no further ahead of c than their Pace allows. Their indexes must be consecutive.
func (c *Client) Follow(publishers ...*Publisher) {
	first := publishers[0].index
	ledger := check.NewLedger(first, len(publishers), c.loop.options.PayloadBytes)
	for _, publisher := range publishers {
		publisher.followers = append(publisher.followers, ledger)
	}
	c.Receive = func(message *wire.Publish) error {
		index, err := ledger.Record(message.Payload)
		if err != nil {
			return err
		}
		publisher := publishers[index-first]
		topic := publisher.Topic(ledger.Received(index) - 1)
		if message.QoS != publisher.pace.QoS || !bytes.Equal(message.Topic, topic) {
			return fmt.Errorf("%w: sent to %q at QoS %d, came on %q at QoS %d",
				check.ErrDamaged, topic, publisher.pace.QoS, message.Topic, message.QoS)
		}
		publisher.client.wake()
		return nil
	}
}
