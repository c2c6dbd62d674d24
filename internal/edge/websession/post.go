package websession

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/edge/inprocess"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A WebMessage is a message as it comes over HTTP. The broker keeps none of its memory.
type WebMessage struct {
	Topic   string
	Payload []byte
	QoS     byte
	Retain  bool
	// ExpirySeconds is 0 for a message that does not expire.
	ExpirySeconds uint32
	Properties    packet.Properties
}

// A posting is one request on its way through the broker. Its messages are
// published all or none.
type posting struct {
	caller    inprocess.Caller
	publisher string
	messages  []message.Message
	single    [1]message.Message // room for the usual case
	promises  bool               // some are at QoS 1 or 2

	// answered is closed when the ACL hook has answered the last question.
	answered <-chan struct{}
	// stored and crowded say what the answer must wait for.
	stored  <-chan struct{}
	crowded bool
}

// errAsking is a posting's failure while the ACL hook, or the other nodes, are being asked.
var errAsking = errors.New("waiting for an answer")

// Post publishes messages that are in no sequence. A nil error means what a PUBACK means.
func (s *Sessions) Post(ctx context.Context, caller inprocess.Caller, messages ...WebMessage) error {
	p := posting{caller: caller}
	err := s.submit(ctx, &p, messages, func(w *broker.Worker) error {
		if p.promises {
			if err := s.checkServing(w, &p); err != nil {
				return err
			}
		}
		if err := s.findRoom(w, &p); err != nil {
			return err
		}
		if stored := s.publishPosting(w, &p); stored && (p.promises || s.core.Commits().Congested()) {
			s.awaitCommit(w, &p)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.awaitPosting(ctx, &p)
}

// submit calls do, under the state lock, once the caller may publish the messages.
func (s *Sessions) submit(ctx context.Context, p *posting, messages []WebMessage, do func(*broker.Worker) error) (err error) {
	if err := p.encode(messages, s.core.Now()); err != nil {
		return err
	}
	for {
		s.core.View(func(w *broker.Worker) {
			s.tagPublisher(w, p)
			if err = s.judge(w, p); err == nil {
				err = do(w)
			}
		})
		if !errors.Is(err, errAsking) {
			return err
		}
		if err := s.core.Commits().Await(ctx, p.answered); err != nil {
			return err
		}
	}
}

func (p *posting) encode(messages []WebMessage, now message.Time) error {
	p.publisher, p.messages = p.caller.Publisher(), slices.Grow(p.single[:0], len(messages))[:len(messages)]
	for i := range messages {
		given := &messages[i]
		properties, err := given.Properties.Encode()
		switch {
		case err != nil:
			return err
		case given.QoS > 2:
			return packet.Errorf(packet.ProtocolError, "QoS %d is not 0, 1 or 2", given.QoS)
		case given.Properties.Text && !utf8.Valid(given.Payload):
			return packet.Errorf(packet.PayloadFormatInvalid, "the payload is said to be text, and is not UTF-8")
		}
		p.messages[i] = message.Message{
			Topic: given.Topic, Payload: given.Payload, Properties: properties, Publisher: p.publisher, QoS: given.QoS, Retain: given.Retain,
		}
		if given.ExpirySeconds > 0 {
			p.messages[i].Expires = now.AddSeconds(given.ExpirySeconds)
		}
		p.promises = p.promises || given.QoS > 0
	}
	return nil
}

// tagPublisher sets the tags that come from the caller's login. If they differ, it
// leaves the lock exclusive, so that the messages are judged by them.
func (s *Sessions) tagPublisher(w *broker.Worker, p *posting) {
	if len(w.Settings().TagsFrom) == 0 || len(p.caller.Identity.Attributes) == 0 || len(p.messages) == 0 {
		return
	}
	for exclusive := false; ; exclusive = true {
		before := s.core.Tags().Row(p.publisher).Set()
		set, faults := w.Settings().TagsAfterLogin(before, make(map[string][]string), p.caller.Identity)
		if !set.Equal(before) && s.CheckCaller(w, &p.caller, p.publisher) == nil {
			if !exclusive {
				w.Lock(broker.Exclusive)
				continue
			}
			faults = errors.Join(faults, w.EditTags(tagtable.EditOf(p.publisher, set)))
		}
		if faults != nil && s.tagsLogged.allows(w.Now()) {
			w.Log(slog.LevelWarn, "ignoring the client's tags", slog.String("client", p.publisher), slog.String("cause", faults.Error()))
		}
		return
	}
}

// judge makes the checks whose outcome does not depend on the traffic.
func (s *Sessions) judge(w *broker.Worker, p *posting) error {
	if err := s.CheckCaller(w, &p.caller, p.publisher); err != nil {
		return err
	}
	var rights *auth.Rights
	if !p.caller.Operator {
		rights = w.Settings().Policy.Rights(p.publisher, p.caller.Identity.User)
	}
	for i := range p.messages {
		m := &p.messages[i]
		switch why, answered, err := w.CheckPublish(m, rights); {
		case err != nil:
			return err
		case answered != nil:
			p.answered = answered
			return errAsking
		case why != refuse.None:
			return fmt.Errorf("topic %.200q: %w", m.Topic, s.refusePosting(w, p, m.Topic, why))
		}
	}
	return nil
}

// findRoom makes the checks whose outcome does, and charges the caller's rates.
func (s *Sessions) findRoom(w *broker.Worker, p *posting) error {
	for i := range p.messages {
		m := &p.messages[i]
		if why := w.CheckRoom(m); why != refuse.None {
			return s.refusePosting(w, p, m.Topic, why)
		}
	}
	if !w.Settings().Admission.LimitsPublishing() || p.caller.Operator || len(p.messages) == 0 {
		return nil
	}
	if !s.core.ChargePublishes(p.caller.Who(p.publisher), len(p.messages)) {
		return s.refusePosting(w, p, p.topic(), refuse.Rate)
	}
	return nil
}

// topic is that of the first message, for a refusal of them all.
func (p *posting) topic() string {
	if len(p.messages) == 0 {
		return ""
	}
	return p.messages[0].Topic
}

func (s *Sessions) refusePosting(w *broker.Worker, p *posting, name string, why refuse.Reason) error {
	fault := why.Fault()
	w.Refuse(p.publisher, name, why)
	if t := s.core.TraceOf(p.publisher); t != nil {
		t.Emit(trace.Event{Kind: "refused", Topic: strings.Clone(name), Detail: fault.Cause})
	}
	return fault
}

// publishPosting reports whether any message has gone where the store keeps it.
func (s *Sessions) publishPosting(w *broker.Worker, p *posting) (stored bool) {
	for i := range p.messages {
		kept, crowded := s.publishPosted(w, &p.messages[i])
		stored, p.crowded = stored || kept, p.crowded || crowded
	}
	return stored
}

// publishPosted routes a message that can no longer be refused.
func (s *Sessions) publishPosted(w *broker.Worker, m *message.Message) (stored, crowded bool) {
	if t := s.core.TraceOf(m.Publisher); t != nil {
		t.Emit(trace.Event{Kind: "received", Packet: "POST", Topic: strings.Clone(m.Topic), QoS: m.QoS, Size: rules.PacketSize(m)})
	}
	return w.Publish(m)
}

// awaitCommit makes the answer wait until all so far is stored.
func (s *Sessions) awaitCommit(w *broker.Worker, p *posting) {
	p.stored = w.NextCommit()
	s.core.Commits().AddWaiter()
}

// awaitPosting is the back pressure on a web publisher too: it has no answer until then.
func (s *Sessions) awaitPosting(ctx context.Context, p *posting) error {
	if p.crowded {
		if err := s.core.AwaitRelief(ctx); err != nil {
			return err
		}
	}
	return s.core.Commits().Await(ctx, p.stored)
}
