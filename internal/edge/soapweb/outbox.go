package soapweb

import (
	"context"
	"sync"

	"github.com/heirmq/heirmq/internal/edge/soap"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// The most calls under way to the addresses in ReplyTo, FaultTo and AcksTo.
const (
	maxCalls        = 512
	maxCallsPerUser = 64
)

// An outbox sends what does not go back in an HTTP response. It tries each
// message once: a sender that hears nothing repeats its request.
type outbox struct {
	options Options
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	calls  int
	byUser map[string]int
	// latest has a key for each sequence whose AcksTo is being called. Its value, if
	// not nil, is to be sent next, so a busy sequence takes up one call.
	latest map[sequenceKey]*soap.Envelope
}

type sequenceKey struct{ user, id string }

// A slot is room for one call. It is either sent on or released.
type slot struct {
	outbox *outbox
	user   string
}

func newOutbox(options Options) *outbox {
	ctx, stop := context.WithCancel(context.Background())
	return &outbox{options: options, ctx: ctx, stop: stop, byUser: map[string]int{}, latest: map[sequenceKey]*soap.Envelope{}}
}

func (o *outbox) close() {
	o.stop()
	o.running.Wait()
}

func (o *outbox) reserve(user string) (*slot, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.reserveLocked(user)
}

func (o *outbox) reserveLocked(user string) (*slot, error) {
	if o.calls == maxCalls || o.byUser[user] == maxCallsPerUser {
		return nil, packet.Errorf(packet.ServerBusy, "the addressed replies under way are at their limit of %d a user or %d in all", maxCallsPerUser, maxCalls)
	}
	o.calls++
	o.byUser[user]++
	return &slot{o, user}, nil
}

func (s *slot) release() {
	o := s.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	o.calls--
	if o.byUser[s.user]--; o.byUser[s.user] == 0 {
		delete(o.byUser, s.user)
	}
}

func (s *slot) send(e *soap.Envelope) {
	s.outbox.running.Go(func() {
		defer s.release()
		s.outbox.call(s.user, e)
	})
}

// acknowledge sends an envelope that holds one acknowledgement.
func (o *outbox) acknowledge(user string, e *soap.Envelope) error {
	key := sequenceKey{user, e.Acknowledgements[0].ID}
	o.mu.Lock()
	defer o.mu.Unlock()
	if next, busy := o.latest[key]; busy {
		if next == nil || covered(e) >= covered(next) { // requests overtake each other
			o.latest[key] = e
		}
		return nil
	}
	s, err := o.reserveLocked(user)
	if err != nil {
		return err
	}
	o.latest[key] = nil
	o.running.Go(func() {
		defer s.release()
		for ; e != nil; e = o.takeNext(key) {
			o.call(user, e)
		}
	})
	return nil
}

func covered(e *soap.Envelope) (count uint64) {
	for _, r := range e.Acknowledgements[0].Ranges {
		count += r.Upper - r.Lower + 1
	}
	return count
}

func (o *outbox) takeNext(key sequenceKey) *soap.Envelope {
	o.mu.Lock()
	defer o.mu.Unlock()
	next := o.latest[key]
	if o.latest[key] = nil; next == nil {
		delete(o.latest, key)
	}
	return next
}

func (o *outbox) call(user string, e *soap.Envelope) {
	reply, err := post(o.ctx, o.options.Settings().Client, e)
	if err == nil {
		err = reply.Refusal()
	}
	if err != nil && o.ctx.Err() == nil {
		o.options.Log.Debug("cannot send a SOAP reply to its address", "user", user, "action", e.Action(), "cause", err)
	}
}
