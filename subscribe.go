package heirmq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Subscriber says what to subscribe to.
type Subscriber struct {
	// Filters are as in SUBSCRIBE, so they may be shared or $heir/ filters too.
	Filters []string
	// ClientID, if set, makes the session persistent: QoS 1 and 2 messages wait
	// for the next Subscribe with the same id, also across a restart. As for any
	// client, the session keeps every filter that has ever been accepted for it.
	ClientID string
	// Handle is called for one message at a time, in order, and owns it. A
	// message is acknowledged when Handle returns, so it comes at least once.
	Handle func(Message)
}

// A Subscription is a running [Subscriber].
type Subscription struct {
	conn     net.Conn
	accepted chan struct{}
	done     chan struct{}
	closing  atomic.Bool
	err      error // set before done is closed
}

// Subscribe returns once the filters are in force. Handle may be called before
// that, with messages that have waited in a persistent session. The context
// bounds only the wait, not the subscription.
func (b *Broker) Subscribe(ctx context.Context, subscriber Subscriber) (*Subscription, error) {
	hello, err := subscriber.hello()
	if err != nil {
		return nil, err
	}
	conn, err := b.Dial()
	if err != nil {
		return nil, err
	}
	s := &Subscription{conn: conn, accepted: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		if err := s.run(hello, &subscriber); !s.closing.Load() {
			s.err = err
		} else {
			_, _ = conn.Write(packet.Disconnect{}.Append(nil, packet.V5))
		}
		_ = conn.Close()
	}()
	select {
	case <-s.accepted:
		return s, nil
	case <-s.done:
		return nil, s.err
	case <-ctx.Done():
		_ = conn.Close()
		return nil, ctx.Err()
	}
}

// hello encodes the subscriber's CONNECT and SUBSCRIBE.
func (s *Subscriber) hello() ([]byte, error) {
	if s.Handle == nil || len(s.Filters) == 0 {
		return nil, errors.New("a Subscriber needs Filters and Handle")
	}
	connect := packet.Connect{Version: packet.V5, ClientID: s.ClientID, CleanStart: s.ClientID == ""}
	if s.ClientID != "" {
		connect.SessionExpirySeconds = session.NeverExpires
	}
	subscribe := packet.Subscribe{PacketID: 1}
	longest := len(s.ClientID)
	for _, filter := range s.Filters {
		subscribe.Requests = append(subscribe.Requests, packet.Request{Filter: filter, Options: packet.Options{QoS: 1}})
		longest = max(longest, len(filter))
	}
	if longest > math.MaxUint16 {
		return nil, fmt.Errorf("a client id or filter is over the limit of %d bytes", math.MaxUint16)
	}
	return subscribe.Append(connect.Append(nil), packet.V5), nil
}

func (s *Subscription) run(hello []byte, subscriber *Subscriber) error {
	if _, err := s.conn.Write(hello); err != nil {
		return ErrClosed
	}
	for frames := packet.NewScanner(s.conn); !s.closing.Load(); {
		frame, more := frames.Next()
		if !more {
			break
		}
		if err := s.handle(frame, subscriber); err != nil {
			return err
		}
	}
	return ErrClosed
}

func (s *Subscription) handle(frame packet.Frame, subscriber *Subscriber) error {
	switch frame.Type {
	case packet.TypeConnack:
		if reason := packet.Reason(frame.Body[1]); reason.Failed() {
			return fmt.Errorf("the broker refused the connection with reason code %s", reason)
		}
	case packet.TypeSuback:
		for i, reason := range frame.Body[len(frame.Body)-len(subscriber.Filters):] {
			if reason := packet.Reason(reason); reason.Failed() {
				return fmt.Errorf("the broker refused filter %q with reason code %s", subscriber.Filters[i], reason)
			}
		}
		close(s.accepted)
	case packet.TypePublish:
		return s.deliver(frame, subscriber.Handle)
	case packet.TypePubrel: // left by an earlier client of the session
		release, _ := packet.DecodeAck(frame, packet.V5)
		return s.acknowledge(packet.TypePubcomp, release.PacketID)
	case packet.TypeDisconnect:
		if goodbye, _ := packet.DecodeDisconnect(frame, packet.V5); goodbye.Reason != packet.ServerShuttingDown {
			return fmt.Errorf("the broker ended the subscription: %s", goodbye.ReasonString)
		}
	}
	return nil
}

func (s *Subscription) deliver(frame packet.Frame, handle func(Message)) error {
	var p packet.Publish
	if err := p.Decode(frame, packet.V5); err != nil {
		return err
	}
	handle(Message{Topic: strings.Clone(p.Topic), Payload: bytes.Clone(p.Payload), QoS: p.QoS, Retain: p.Retain})
	switch p.QoS {
	case 1:
		return s.acknowledge(packet.TypePuback, p.PacketID)
	case 2:
		return s.acknowledge(packet.TypePubrec, p.PacketID)
	}
	return nil
}

func (s *Subscription) acknowledge(kind packet.Type, packetID uint16) error {
	if _, err := s.conn.Write(packet.Ack{Type: kind, PacketID: packetID}.Append(nil, packet.V5)); err != nil {
		return ErrClosed
	}
	return nil
}

// Close ends the subscription with a clean DISCONNECT, once a running Handle
// has returned. Do not call it from Handle.
func (s *Subscription) Close() {
	s.closing.Store(true)
	_ = s.conn.SetReadDeadline(time.Now())
	<-s.done
}

// Done is closed when the subscription has ended.
func (s *Subscription) Done() <-chan struct{} { return s.done }

// Err waits for the subscription to end, and says why it did; nil after Close.
func (s *Subscription) Err() error {
	<-s.done
	return s.err
}
