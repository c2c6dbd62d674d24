package workload

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A subscriber takes every publisher's messages, alone or with its team.
type subscriber struct {
	client
	qos     byte
	filters []string
	// A mortal one stays dead for a while after each connection.
	mortal bool
	// absent stays away until the end.
	absent   bool
	last     []uint32        // by publisher
	received map[uint16]bool // QoS 2 packet ids that await PUBREL
	// covered is the client whose messages it inherits, if it gets none of its own.
	covered *client
}

func (s *subscriber) subscribe(ctx context.Context, address string) error {
	conn, err := s.connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.close()
	if s.covered != nil {
		dying, err := s.covered.connect(ctx, address)
		if err != nil {
			return err
		}
		defer dying.close()
		dying.subscribe(s.qos, "load/#", "$heir/successor/"+s.id)
		if _, err := dying.next(); err != nil {
			return err
		}
	}
	conn.subscribe(s.qos, s.filters...)
	if _, err := conn.next(); err != nil {
		return err
	}
	for index := range s.workload.sources(s.team) {
		conn.record(Subscribed, Message{Topic: topicOf(index)}, s.qos)
	}
	return nil
}

// complete is never true of a team's member, which stays until it is stopped.
func (s *subscriber) complete() bool {
	w := s.workload
	return s.team == (Team{}) &&
		!slices.ContainsFunc(w.publishers, func(p *publisher) bool { return s.last[p.index] < p.sent }) &&
		!slices.ContainsFunc(w.sequencers, func(p *sequencer) bool { return s.last[p.index] < p.sent.Load() })
}

func (s *subscriber) visit(ctx context.Context, address string, finishing bool) error {
	conn, err := s.connect(ctx, address)
	if err != nil {
		return err
	}
	if s.mortal && !finishing {
		defer func() { rest(ctx, s.random, deathPauses*s.workload.options.Pause) }()
	}
	defer conn.close()
	if s.clean { // A retained message would pass for a repeat.
		clear(s.received)
		conn.subscribeWith(packet.Options{QoS: s.qos, RetainHandling: packet.RetainNever}, s.filters...)
	}
	stay := s.random.IntN(500)
	if s.team != (Team{}) { // It gets only a part.
		stay /= 3
	}
	for ; finishing && !s.complete() || !finishing && stay > 0; stay-- {
		frame, err := conn.next()
		if errors.Is(err, os.ErrDeadlineExceeded) && s.team == (Team{}) { // A team's member may well have nothing to get.
			s.waste(conn.patience)
		}
		if err != nil {
			return err
		}
		s.handle(conn, frame)
		if err := s.workload.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (s *subscriber) handle(conn *connection, frame packet.Frame) {
	if frame.Type == packet.TypePublish {
		s.onPublish(conn, frame)
	} else if release, err := packet.DecodeAck(frame, s.version); err == nil && release.Type == packet.TypePubrel {
		delete(s.received, release.PacketID)
		conn.acknowledge(packet.TypePubcomp, release.PacketID)
	} else if frame.Type != packet.TypeSuback || !s.clean {
		s.workload.fail("%s did not expect %s", s.id, frame.Type)
	}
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
	event := Event{Kind: Delivered, Visit: conn.visit, Message: Message{topicOf(from), number}, QoS: p.QoS, Dup: p.Dup} // p.Topic lies in the read buffer.
	for property := range packet.UserProperties(p.Reserved) {
		if event.Marked = event.Marked || property.Name == "heir-redelivered"; property.Name == "heir-term" {
			event.Term = strings.Clone(property.Value)
		}
	}
	conn.recorder.record(event)
	s.last[from] = max(s.last[from], number)
}

// readRetained returns the number of each publisher's retained message.
func (w *Workload) readRetained(ctx context.Context, address string) (map[int]uint32, error) {
	conn, _, err := w.dial(ctx, address, packet.Connect{Version: packet.V311, ClientID: "auditor", CleanStart: true}, Team{}, 0)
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
