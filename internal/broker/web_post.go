package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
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
	caller    Caller
	publisher string
	messages  []message.Message
	single    [1]message.Message // room for the usual case
	promises  bool               // some are at QoS 1 or 2

	// answered is closed when the ACL hook has answered the last question.
	answered chan struct{}
	// stored and crowded say what the answer must wait for.
	stored  <-chan struct{}
	crowded bool
}

// errAsking is a posting's failure while the ACL hook is being asked.
var errAsking = errors.New("asking the ACL hook")

// Post publishes messages that are in no sequence. A nil error means what a PUBACK means.
func (b *Broker) Post(ctx context.Context, caller Caller, messages ...WebMessage) error {
	p := posting{caller: caller}
	err := b.submit(ctx, &p, messages, func(w *Worker) error {
		if p.promises {
			if err := w.checkServing(); err != nil {
				return err
			}
		}
		if err := w.findRoom(&p); err != nil {
			return err
		}
		if stored := w.publishPosting(&p); stored && (p.promises || b.journal.congested()) {
			p.awaitCommit(w)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return b.awaitPosting(ctx, &p)
}

// submit calls do, under the state lock, once the caller may publish the messages.
func (b *Broker) submit(ctx context.Context, p *posting, messages []WebMessage, do func(*Worker) error) (err error) {
	if err := p.encode(messages, b.now()); err != nil {
		return err
	}
	for {
		b.sharing(func(w *Worker) {
			w.tagPublisher(p)
			if err = w.judge(p); err == nil {
				err = do(w)
			}
		})
		if !errors.Is(err, errAsking) {
			return err
		}
		if err := b.journal.await(ctx, p.answered); err != nil {
			return err
		}
	}
}

func (p *posting) encode(messages []WebMessage, now message.Time) error {
	p.publisher, p.messages = p.caller.publisher(), slices.Grow(p.single[:0], len(messages))[:len(messages)]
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
func (w *Worker) tagPublisher(p *posting) {
	b := w.broker
	if len(b.settings.TagsFrom) == 0 || len(p.caller.Identity.Attributes) == 0 || len(p.messages) == 0 {
		return
	}
	for {
		before := b.tags.row(p.publisher).set()
		set, faults := b.settings.tagsAfterLogin(before, make(map[string][]string), p.caller.Identity)
		if !set.Equal(before) && w.checkCaller(&p.caller, p.publisher) == nil {
			if w.lock != exclusive {
				w.acquire(exclusive)
				continue
			}
			faults = errors.Join(faults, w.editTags(editOf(p.publisher, set)))
		}
		if faults != nil && b.stats.webTagsLogged.allows(w.now) {
			w.note(slog.LevelWarn, "ignoring the client's tags", slog.String("client", p.publisher), slog.String("cause", faults.Error()))
		}
		return
	}
}

// judge makes the checks whose outcome does not depend on the traffic.
func (w *Worker) judge(p *posting) error {
	if err := w.checkCaller(&p.caller, p.publisher); err != nil {
		return err
	}
	settings := &w.broker.settings
	var rights *auth.Rights
	if !p.caller.Operator {
		rights = settings.Policy.Rights(p.publisher, p.caller.Identity.User)
	}
	for i := range p.messages {
		m := &p.messages[i]
		if err := topic.CheckName(m.Topic, settings.Limits.MaxTopicLevels); err != nil {
			return packet.Errorf(packet.TopicNameInvalid, "%v", err)
		}
		if err := w.broker.checkSize(m); err != nil {
			return err
		}
		if settings.refusesTopic(m.Topic, m.Properties) {
			return fmt.Errorf("topic %.200q: %w", m.Topic, w.refusePosting(p, m.Topic, refusedControl))
		}
		switch verdict := mayPublish(rights, m.Topic); verdict {
		case auth.Allow:
			w.hintAtTopic(p.publisher, m.Topic)
		case auth.Pending:
			answered := make(chan struct{})
			rights.Await(auth.Write, m.Topic, func() { close(answered) })
			p.answered = answered
			return errAsking
		default:
			return fmt.Errorf("topic %.200q: %w", m.Topic, w.refusePosting(p, m.Topic, refusalFor(verdict)))
		}
	}
	return nil
}

// sizeOf is that of the PUBLISH in which a client would have sent the message.
func sizeOf(m *message.Message) int {
	p := packet.Publish{Topic: m.Topic, Payload: m.Payload, Properties: m.Properties, QoS: m.QoS, HasExpiry: m.Expires != 0}
	return p.Size(packet.V5)
}

// findRoom makes the checks whose outcome does, and charges the caller's rates.
func (w *Worker) findRoom(p *posting) error {
	b := w.broker
	w.route.forget()
	for i := range p.messages {
		m := &p.messages[i]
		w.routeTo(m)
		if why := w.checkRoom(m); why != accepted {
			return w.refusePosting(p, m.Topic, why)
		}
	}
	if !b.settings.Admission.LimitsPublishing() || p.caller.Operator || len(p.messages) == 0 {
		return nil
	}
	b.admitting.Lock()
	wait := b.admission.Publish(p.caller.who(p.publisher), len(p.messages), time.Now())
	b.admitting.Unlock()
	if wait > 0 {
		return w.refusePosting(p, p.topic(), refusedRate)
	}
	return nil
}

// routeTo makes w.route that of a message, if it is not already.
func (w *Worker) routeTo(m *message.Message) {
	if w.route.topic != m.Topic || w.route.publisher != m.Publisher {
		w.lookUp(m.Publisher, m.Topic)
	}
}

// topic is that of the first message, for a refusal of them all.
func (p *posting) topic() string {
	if len(p.messages) == 0 {
		return ""
	}
	return p.messages[0].Topic
}

func (w *Worker) refusePosting(p *posting, name string, why Refusal) error {
	fault := &refusals[why].Error
	w.refuse(p.publisher, name, why)
	if t := w.broker.traceOf(p.publisher); t != nil {
		t.emit(api.TraceEvent{Kind: "refused", Topic: strings.Clone(name), Detail: fault.Cause})
	}
	return fault
}

// publishPosting reports whether any message has gone where the store keeps it.
func (w *Worker) publishPosting(p *posting) (stored bool) {
	for i := range p.messages {
		w.publishPosted(&p.messages[i])
		stored, p.crowded = stored || w.outgoing.stored, p.crowded || w.outgoing.crowded
	}
	return stored
}

// publishPosted routes a message that can no longer be refused.
func (w *Worker) publishPosted(m *message.Message) {
	if t := w.broker.traceOf(m.Publisher); t != nil {
		t.emit(api.TraceEvent{Kind: "received", Packet: "POST", Topic: strings.Clone(m.Topic), QoS: m.QoS, Size: sizeOf(m)})
	}
	w.counts.received++
	w.routeTo(m)
	w.announceRouted(m, fromClient)
}

// awaitCommit makes the answer wait until all so far is stored.
func (p *posting) awaitCommit(w *Worker) {
	p.stored = w.nextCommit()
	w.broker.journal.requests.Add(1)
}

// awaitPosting is the back pressure on a web publisher too: it has no answer until then.
func (b *Broker) awaitPosting(ctx context.Context, p *posting) error {
	if p.crowded {
		if err := b.awaitRelief(ctx); err != nil {
			return err
		}
	}
	return b.journal.await(ctx, p.stored)
}
