package workload

import (
	"bytes"
	"context"
	"slices"

	"github.com/heirmq/heirmq/internal/packet"
)

// A subscriber takes every publisher's messages.
type subscriber struct {
	client
	qos byte
	// absent stays away until the end.
	absent   bool
	last     []uint32        // by publisher
	received map[uint16]bool // QoS 2 packet ids that await PUBREL
	// ward is the client whose messages it inherits, if it gets none of its own.
	ward *client
}

func (s *subscriber) subscribe(ctx context.Context, address string) error {
	conn, err := s.connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.close()
	filters := []string{"load/#"}
	if s.ward != nil {
		dying, err := s.ward.connect(ctx, address)
		if err != nil {
			return err
		}
		defer dying.close()
		dying.subscribe(s.qos, "load/#", "$heir/successor/"+s.id)
		if _, err := dying.next(); err != nil {
			return err
		}
		filters = append(filters, "$heir/standby")
	}
	conn.subscribe(s.qos, filters...)
	if _, err := conn.next(); err != nil {
		return err
	}
	for _, p := range s.workload.publishers {
		conn.record(Subscribed, Message{Topic: topicOf(p.index)}, s.qos)
	}
	return nil
}

func (s *subscriber) complete() bool {
	return !slices.ContainsFunc(s.workload.publishers, func(p *publisher) bool { return s.last[p.index] < p.sent })
}

func (s *subscriber) visit(ctx context.Context, address string, finishing bool) error {
	conn, err := s.connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.close()
	for stay := s.random.IntN(500); finishing && !s.complete() || !finishing && stay > 0; stay-- {
		frame, err := conn.next()
		if err != nil {
			return err
		}
		if frame.Type == packet.TypePublish {
			s.onPublish(conn, frame)
		} else if release, err := packet.DecodeAck(frame, s.version); err == nil && release.Type == packet.TypePubrel {
			delete(s.received, release.PacketID)
			conn.acknowledge(packet.TypePubcomp, release.PacketID)
		} else {
			s.workload.fail("%s did not expect %s", s.id, frame.Type)
		}
		if err := s.workload.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (s *subscriber) onPublish(conn *connection, frame packet.Frame) {
	var p packet.Publish
	if err := p.Decode(frame, s.version); err != nil {
		s.workload.fail("%s: %w", s.id, err)
		return
	}
	if p.QoS == 1 {
		conn.acknowledge(packet.TypePuback, p.PacketID)
	} else {
		conn.acknowledge(packet.TypePubrec, p.PacketID)
		if s.received[p.PacketID] {
			return
		}
		s.received[p.PacketID] = true
	}

	from, number := identify(p.Payload)
	if from >= len(s.last) || p.Topic != topicOf(from) || !bytes.Equal(p.Payload, payloadOf(from, number)) {
		s.workload.fail("%s got a damaged message on %s", s.id, p.Topic)
		return
	}
	conn.record(Delivered, Message{topicOf(from), number}, p.QoS) // p.Topic lies in the read buffer.
	s.last[from] = max(s.last[from], number)
}

// readRetained returns the number of each publisher's retained message.
func (w *Workload) readRetained(ctx context.Context, address string) (map[int]uint32, error) {
	conn, _, err := w.dial(ctx, address, packet.Connect{Version: packet.V311, ClientID: "auditor", CleanStart: true}, 0)
	if err != nil {
		return nil, err
	}
	defer conn.close()
	conn.subscribe(0, "load/#")
	conn.subscribe(0, "end")
	conn.send((&packet.Publish{Topic: "end"}).Append(nil, packet.V311)) // it waits behind the retained messages

	retained := make(map[int]uint32)
	for {
		frame, err := conn.next()
		if err != nil {
			return nil, err
		}
		var p packet.Publish
		if frame.Type != packet.TypePublish || p.Decode(frame, packet.V311) != nil {
			continue
		}
		if p.Topic == "end" {
			return retained, nil
		}
		from, number := identify(p.Payload)
		retained[from] = number
	}
}
