package broker

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// maxPortWindow leaves packet ids free, which a window needs.
const maxPortWindow = 65_000

// An Attachment is what a web subscriber asks for.
type Attachment struct {
	// ClientID begins with StreamPrefix.
	ClientID   string
	Persistent bool
	// Window is the most deliveries that are not acknowledged.
	Window int
	// Filters, unless nil, replace the session's. Only new ones get retained messages.
	Filters []string
	// Endpoint, unless nil, replaces the session's, and makes it persistent. The
	// old Source stays if the Kind and the URL do.
	Endpoint *Endpoint
}

// Attach takes a session over, as a CONNECT and a SUBSCRIBE would, but a refusal
// of any part changes nothing. It returns once the change is stored, and known to
// every node.
func (b *Broker) Attach(ctx context.Context, caller Caller, a Attachment) (*Port, error) {
	if err := a.check(&caller); err != nil {
		return nil, err
	}
	p, request := b.newPort(), a.request()
	var known <-chan struct{}
	from := Peer{Address: caller.Address, Embedded: caller.Operator}
	if proof := caller.Identity.Proof; proof != nil {
		from.Channel = proof.Channel
	}
	var lasting *auth.Proof
	if a.Endpoint != nil {
		lasting = caller.lastingProof()
	}
	err := p.arrival(ctx, from, a.ClientID, func(w *Worker, login *login) error {
		if err := w.admitAttachment(p.conn, &caller, &a, request, login); err != nil {
			return err
		}
		if err := w.fetchSession(p.conn, request, login); err != nil {
			return err
		}
		c := w.connectPort(p, request, login, a.Window)
		if a.Endpoint != nil {
			w.defineEndpoint(c, *a.Endpoint, lasting)
		}
		if a.Filters != nil {
			w.setFilters(c, a.Filters)
		}
		if w.endClaim(login); caller.policy != nil {
			w.recheckLogin(c) // the policy may have changed since the caller's login
		}
		known = w.everywhere()
		return nil
	})
	if err != nil {
		if _, refused := errors.AsType[*packet.Error](err); refused {
			b.stats.refusedConnects.Add(1)
		}
		return nil, err
	}
	if err := b.journal.await(ctx, known); err != nil {
		p.Close(true)
		return nil, err
	}
	return p, nil
}

func (a *Attachment) check(caller *Caller) error {
	id := a.ClientID
	if !strings.HasPrefix(id, StreamPrefix) || !validName(id, math.MaxUint16) ||
		strings.HasPrefix(id, sequencePrefix) || strings.HasPrefix(id, publisherPrefix) || strings.HasPrefix(id, HookPrefix) && !caller.Operator {
		return packet.Errorf(packet.ClientIDNotValid, "%.80q cannot be the id of a web subscriber", id)
	}
	if e := a.Endpoint; e != nil && !validName(e.Kind+e.URL+e.Secret+e.Terms, maxEndpointBytes) {
		return packet.Errorf(packet.ProtocolError, "an endpoint's address and terms are up to %d bytes of UTF-8, without U+0000", maxEndpointBytes)
	}
	return nil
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
	return request
}

// admitAttachment returns nil once the caller holds the client id, and may have all that it asks for.
func (w *Worker) admitAttachment(c *Conn, caller *Caller, a *Attachment, request *packet.Connect, login *login) error {
	b := w.broker
	login.identity = caller.Identity
	if err := w.checkCaller(caller, a.ClientID); err != nil {
		return err
	}
	if refusal := b.settings.checkName("the client id", a.ClientID, packet.ClientIDNotValid); refusal != nil {
		return refusal
	}
	if err := w.checkFilters(caller, a); err != nil {
		return err
	}
	if err := w.awaitTurn(c, login); err != nil || login.admitted {
		return err
	}
	if old, _ := b.clients.Get(a.ClientID); a.Endpoint != nil && (old == nil || old.Ended) {
		switch limit := b.settings.Limits.MaxEndpoints; {
		case len(b.endpoints.here) >= limit:
			return packet.Errorf(packet.QuotaExceeded, "the limit of %d webhooks and SOAP subscriptions is reached", limit)
		case b.diskFull():
			return &refusals[refusedDiskFull].Error
		}
	}
	if refusal := w.admit(c, request, login); refusal != nil {
		return refusal
	}
	login.admitted = true
	return nil
}

// checkFilters tries the filters on a stand-in, so that a refusal changes no session.
func (w *Worker) checkFilters(caller *Caller, a *Attachment) error {
	var standIn client
	if !caller.Operator {
		standIn.rights = w.broker.settings.Policy.Rights(a.ClientID, caller.Identity.User)
	}
	for _, filter := range a.Filters {
		if !validName(filter, math.MaxUint16) {
			return packet.Errorf(packet.TopicFilterInvalid, "filter %.200q: a filter is up to %d bytes of UTF-8, without U+0000", filter, math.MaxUint16)
		}
		s, _, refusal := w.admitSubscription(&standIn, session.Subscription{Filter: filter})
		if refusal != nil {
			return packet.Errorf(refusal.Reason, "filter %.200q: %s", filter, refusal.Cause)
		}
		if standIn.subscription(filter) == nil {
			standIn.subscriptions.add(s)
		}
	}
	return nil
}

// connectPort gives a port its session.
func (w *Worker) connectPort(p *Port, request *packet.Connect, login *login, window int) *client {
	conn := p.conn
	old, _ := w.broker.clients.Get(login.clientID)
	p.wasResumed = old != nil && w.resumes(old, request)
	conn.version, conn.maxPacketSize, conn.login = packet.V5, packet.MaxSize-positionBytes, nil
	w.connect(conn, request, login)
	conn.keepAlive, conn.maxInFlight = 0, uint16(min(max(window, 1), maxPortWindow))
	conn.watch(w)

	c := conn.client
	if c.Endpoint != nil {
		c.ExpirySeconds, p.endpoint = session.NeverExpires, *c.Endpoint
	}
	if !p.wasResumed && !request.CleanStart {
		// So a position that a client has kept from an earlier session is below all of this one's.
		c.Window.StartAt(uint64(w.now) / uint64(time.Microsecond))
	}
	// A restart may leave of an inherited message a packet id that waits for a PUBCOMP.
	for i := c.Window.Len() - 1; i >= 0; i-- {
		if c.Window.Flights()[i].Released() {
			c.Window.Remove(i)
			w.touch(c)
		}
	}
	return c
}

// setFilters gives a connected session exactly the filters that checkFilters has passed.
func (w *Worker) setFilters(c *client, filters []string) {
	filters = slices.Compact(slices.Sorted(slices.Values(filters)))
	changed, termsChanged := false, false
	for _, s := range c.subscriptions.sorted() {
		if _, wanted := slices.BinarySearch(filters, s.Filter); !wanted {
			w.unsubscribe(s, true)
			changed, termsChanged = true, termsChanged || s.request != nil
		}
	}
	var requests []*subscription
	for _, heirPass := range []bool{true, false} { // as in a SUBSCRIBE
		st := w.broker.stanceOf(c)
		for _, filter := range filters {
			if strings.HasPrefix(filter, succession.Prefix) != heirPass || c.subscription(filter) != nil {
				continue
			}
			changed = true
			if s, refusal := w.subscribe(c, session.Subscription{Filter: filter, Options: packet.Options{QoS: 1}}, st); refusal == nil && heirPass {
				requests = append(requests, s)
			}
		}
	}
	if changed {
		answer := packet.FilterAck{Type: packet.TypeSuback, PacketID: 1, Reasons: []packet.Reason{1}}
		w.confirm(c.conn, answer, termsChanged || len(requests) > 0, requests)
	}
}

// AttachEndpoint opens a port for whoever calls an endpoint that lives on this
// node. The session keeps its user, and that user's rights.
func (b *Broker) AttachEndpoint(ctx context.Context, id string, window int) (*Port, error) {
	p, request := b.newPort(), (&Attachment{ClientID: id, Persistent: true}).request()
	request.ClientID = id
	operators := strings.HasPrefix(id, HookPrefix)
	err := p.arrival(ctx, Peer{Embedded: operators}, id, func(w *Worker, login *login) error {
		c, _ := b.clients.Get(id)
		if c == nil || c.Endpoint == nil || b.cluster.executes() || b.endpoints.suspended(c) {
			return ErrNoEndpoint
		}
		login.identity = auth.Identity{User: c.User}
		if err := w.checkCaller(&Caller{Identity: login.identity, Operator: operators}, id); err != nil {
			return err
		}
		if err := w.awaitTurn(p.conn, login); err != nil {
			return err
		}
		w.connectPort(p, request, login, window)
		w.endClaim(login)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}
