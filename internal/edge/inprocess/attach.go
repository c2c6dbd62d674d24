package inprocess

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// An Attachment is what a subscriber in this process asks for.
type Attachment struct {
	// ClientID has one of the prefixes that are reserved.
	ClientID   string
	Persistent bool
	// Window is the most deliveries that are not acknowledged.
	Window int
	// Filters, unless nil, replace the session's. Only new ones get retained messages.
	Filters []string
	// Options are those of the filters that are not plain ones of QoS 1.
	Options map[string]packet.Options
	// Endpoint, unless nil, replaces the session's, and makes it persistent. The
	// old Source stays if the Kind and the URL do.
	Endpoint *Endpoint
	// Replay are filters of an endpoint's that get their retained messages even if they are not new.
	Replay []string
	// Closed has the port closed before it is given anything. That is for whoever only defines an endpoint.
	Closed bool
}

// Attach takes a session over, as a CONNECT and a SUBSCRIBE would, but a refusal
// of any part changes nothing. It returns once the change is stored, and known to
// every node.
func (s *Sessions) Attach(ctx context.Context, caller Caller, a Attachment) (*Port, error) {
	if err := a.check(&caller); err != nil {
		return nil, err
	}
	p, request := s.newPort(), a.request()
	var known <-chan struct{}
	from := broker.Peer{Address: caller.Address, Embedded: caller.Operator}
	if proof := caller.Identity.Proof; proof != nil {
		from.Channel = proof.Channel
	}
	var lasting *auth.Proof
	if a.Endpoint != nil {
		lasting = caller.lastingProof()
	}
	admitted := false
	err := p.arrive(ctx, from, a.ClientID, caller.Identity, func(w *broker.Worker) error {
		if err := s.checkAttachment(w, &caller, &a); err != nil {
			return err
		}
		if err := p.conn.Claim(w); err != nil {
			return err
		}
		if !admitted {
			if err := s.admit(w, p.conn, &a, request); err != nil {
				return err
			}
			admitted = true
		}
		if err := p.conn.Fetch(w, request.CleanStart); err != nil {
			return err
		}
		c := p.connect(w, request, a.Window)
		if a.Endpoint != nil {
			s.defineEndpoint(w, c, *a.Endpoint, lasting)
		}
		if a.Filters != nil {
			p.conn.SetFilters(w, a.subscriptions())
		}
		if a.Replay != nil {
			p.conn.ReplayRetained(w, a.Replay, false)
		}
		if p.conn.EndClaim(w); caller.Policy != nil {
			c.RecheckLogin(w) // the policy may have changed since the caller's login
		}
		if a.Closed {
			p.conn.Disconnect(w, broker.ByGoodbye, nil)
		}
		known = w.Everywhere()
		return nil
	})
	if err != nil {
		if _, refused := errors.AsType[*packet.Error](err); refused {
			s.core.CountRefusedLogin()
		}
		return nil, err
	}
	if err := s.core.Commits().Await(ctx, known); err != nil {
		p.Close(true)
		return nil, err
	}
	return p, nil
}

func (a *Attachment) check(caller *Caller) error {
	id := a.ClientID
	if !strings.HasPrefix(id, StreamPrefix) && !isBridge(id) || !ValidName(id, math.MaxUint16) ||
		strings.HasPrefix(id, SequencePrefix) || strings.HasPrefix(id, PublisherPrefix) || OperatorsOwn(id) && !caller.Operator {
		return packet.Errorf(packet.ClientIDNotValid, "%.80q cannot be the id of a web subscriber", id)
	}
	if e := a.Endpoint; e != nil && !ValidName(e.Kind+e.URL+e.Secret+e.Terms, maxEndpointBytes) {
		return packet.Errorf(packet.ProtocolError, "an endpoint's address and terms are up to %d bytes of UTF-8, without U+0000", maxEndpointBytes)
	}
	return nil
}

func (a *Attachment) subscriptions() map[string]packet.Options {
	all := make(map[string]packet.Options, len(a.Filters))
	for _, filter := range a.Filters {
		all[filter] = packet.Options{QoS: 1}
	}
	for filter, options := range a.Options {
		if _, listed := all[filter]; listed {
			all[filter] = options
		}
	}
	return all
}

// Check makes the checks of Attach that do not depend on any session.
func (s *Sessions) Check(caller Caller, a Attachment) (err error) {
	if err = a.check(&caller); err == nil {
		s.core.View(func(w *broker.Worker) { err = checkFilters(w, nil, a.Filters) })
	}
	return err
}

// request is the CONNECT that it stands for.
func (a *Attachment) request() *packet.Connect {
	request := &packet.Connect{Version: packet.V5, CleanStart: true}
	if a.Persistent || a.Endpoint != nil {
		request.CleanStart, request.SessionExpirySeconds = false, session.NeverExpires
	}
	// A request with no id has tags that end with its session, as suits a random one.
	if !request.CleanStart && !strings.HasPrefix(a.ClientID, SOAPPrefix) {
		request.ClientID = a.ClientID
	}
	if request.Bridge = isBridge(a.ClientID); request.Bridge {
		request.UserProperties = []packet.UserProperty{{Name: packet.BridgeProperty}}
	}
	return request
}

// checkAttachment returns nil if the caller may have all that it asks for. It changes no session.
func (s *Sessions) checkAttachment(w *broker.Worker, caller *Caller, a *Attachment) error {
	if err := s.CheckCaller(w, caller, a.ClientID); err != nil {
		return err
	}
	if refusal := w.Settings().CheckName("the client id", a.ClientID, packet.ClientIDNotValid); refusal != nil {
		return refusal
	}
	var rights *auth.Rights
	if !caller.Operator {
		rights = w.Settings().Policy.Rights(a.ClientID, caller.Identity.User)
	}
	return checkFilters(w, rights, a.Filters)
}

func checkFilters(w *broker.Worker, rights *auth.Rights, filters []string) error {
	// The core takes filters as a packet's decoder leaves them. The first fault is the one told.
	invalid := slices.IndexFunc(filters, func(filter string) bool { return !ValidName(filter, math.MaxUint16) })
	valid := filters
	if invalid >= 0 {
		valid = valid[:invalid]
	}
	if refusal := w.CheckFilters(rights, valid); refusal != nil {
		return refusal
	}
	if invalid >= 0 {
		return packet.Errorf(packet.TopicFilterInvalid, "filter %.200q: a filter is up to %d bytes of UTF-8, without U+0000", filters[invalid], math.MaxUint16)
	}
	return nil
}

// admit applies the limits to a connection that holds its client id.
func (s *Sessions) admit(w *broker.Worker, conn *broker.Conn, a *Attachment, request *packet.Connect) error {
	if old := s.core.Find(a.ClientID); a.Endpoint != nil && (old == nil || old.Ended) {
		switch limit := w.Settings().Limits.MaxEndpoints; {
		case len(s.endpoints.here) >= limit:
			return packet.Errorf(packet.QuotaExceeded, "the limit of %d webhooks, SOAP subscriptions and bridges is reached", limit)
		case s.core.StoreRefusal(w.Now()) != refuse.None:
			return s.core.StoreRefusal(w.Now()).Fault()
		}
	}
	return conn.Admit(w, request)
}

// AttachEndpoint opens a port for whoever runs an endpoint that lives on this node, unless that
// has been defined anew since a revision. The session keeps its user, and that user's rights.
func (s *Sessions) AttachEndpoint(ctx context.Context, id string, revision uint64, window int) (*Port, error) {
	p, request := s.newPort(), (&Attachment{ClientID: id, Persistent: true}).request()
	request.ClientID = id
	operators := OperatorsOwn(id)
	var identity auth.Identity
	s.core.View(func(*broker.Worker) {
		if c := s.core.Find(id); c != nil {
			identity.User = c.User
		}
	})
	err := p.arrive(ctx, broker.Peer{Embedded: operators}, id, identity, func(w *broker.Worker) error {
		c := s.core.Find(id)
		if c == nil || c.Endpoint == nil || c.User != identity.User || s.peering.Promoted() || !s.endpoints.runs(c.Local(), revision) {
			return ErrNoEndpoint
		}
		if err := s.CheckCaller(w, &Caller{Identity: identity, Operator: operators}, id); err != nil {
			return err
		}
		if err := p.conn.Claim(w); err != nil {
			return err
		}
		p.connect(w, request, window)
		p.conn.EndClaim(w)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// FailEndpoint makes a failed client of one that cannot connect, so that its successors stand in.
func (s *Sessions) FailEndpoint(ctx context.Context, id string, revision uint64) error {
	p, err := s.AttachEndpoint(ctx, id, revision, 1)
	if err == nil {
		p.Close(true)
	}
	return err
}

// Visit takes the steps of a CONNECT for a request that needs a client id, but no messages.
// See arrive for how step is called.
func (s *Sessions) Visit(ctx context.Context, from broker.Peer, id string, step func(*broker.Worker, *broker.Conn) error) error {
	p := s.newPort()
	return p.arrive(ctx, from, id, auth.Identity{}, func(w *broker.Worker) error { return step(w, p.conn) })
}

// arrive is the way of a port to its session, as a CONNECT's is. It calls
// step under the exclusive state lock, again after each pause, until the port's
// connection is accepted or closed.
func (p *Port) arrive(ctx context.Context, from broker.Peer, id string, identity auth.Identity, step func(*broker.Worker) error) (err error) {
	for {
		p.sessions.core.Update(func(w *broker.Worker) {
			if p.conn == nil {
				p.id, p.conn = id, w.AcceptInProcess(portLink{p}, from, id, identity)
			}
			switch {
			case w.Closed():
				err = broker.ErrClosed
			case p.sessions.peering.Draining():
				err = packet.Errorf(packet.UseAnotherServer, "%v", broker.ErrDraining)
			case !p.conn.Arriving():
				err = packet.Errorf(packet.ServerBusy, "the other nodes have not answered within %s", w.Settings().Limits.ConnectTimeout)
			case ctx.Err() != nil:
				err = ctx.Err()
			default:
				err = step(w)
			}
			if p.conn.Arriving() && !errors.Is(err, broker.ErrPaused) {
				p.conn.Disconnect(w, broker.ByGoodbye, nil)
			}
		})
		if !errors.Is(err, broker.ErrPaused) {
			return err
		}
		select {
		case <-p.resumed:
		case <-p.done:
		case <-ctx.Done():
		}
	}
}

// connect gives the port its session.
func (p *Port) connect(w *broker.Worker, request *packet.Connect, window int) (c *broker.Session) {
	if c, p.wasResumed = p.conn.Attach(w, request, window); c.Endpoint != nil {
		c.ExpirySeconds, p.endpoint = session.NeverExpires, *c.Endpoint
	}
	if state := p.sessions.endpoints.here[c]; state != nil {
		p.traffic, state.connection = state.traffic, Connection{}
	}
	return c
}
