package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// maxEndpointBytes bounds a definition, which is stored again with each batch of acknowledgements.
const maxEndpointBytes = 128 << 10

// An Endpoint is the definition of a webhook or a SOAP subscription.
type Endpoint = session.Endpoint

// ErrNoEndpoint is the failure for an id that has no endpoint, or none of the caller's.
var ErrNoEndpoint = notFound("there is no such webhook or subscription")

// EndpointInfo describes a session with an endpoint. Its JSON form goes between nodes.
type EndpointInfo struct {
	ID       string   `json:"id"`
	User     string   `json:"user,omitempty"`
	Node     string   `json:"node"`
	Filters  []string `json:"filters"`
	Endpoint Endpoint `json:"endpoint"`
	// Online is set while it has a port, and Failed while it has none because the last failed.
	Online  bool    `json:"online,omitempty"`
	Failed  bool    `json:"failed,omitempty"`
	Queued  int     `json:"queued,omitempty"`
	Trouble Trouble `json:"trouble,omitzero"`
}

// Trouble is the last failure of a call to an endpoint. It is kept in memory, on the node that called.
type Trouble struct {
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
	// Ongoing is set until a call succeeds.
	Ongoing bool `json:"ongoing,omitempty"`
	// RetryAt is the end of the pause that the endpoint has asked for, if any.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// endpoints lists those on this node. It changes only under the exclusive state lock.
type endpoints struct {
	here    map[*client]*endpointState
	changed chan struct{}
}

// An endpointState is what is known of an endpoint besides its stored definition.
type endpointState struct {
	trouble Trouble
	// proof is that of its maker's login; nil for an operator's webhook.
	proof *auth.Proof
	// suspension is why that login does not hold, or nil.
	suspension *packet.Error
}

func (e *endpoints) init() {
	e.here, e.changed = make(map[*client]*endpointState), make(chan struct{})
}

func (e *endpoints) suspended(c *client) bool { return e.here[c] != nil && e.here[c].suspension != nil }

func (e *endpoints) notify() {
	close(e.changed)
	e.changed = make(chan struct{})
}

func (e *endpoints) add(c *client, state *endpointState) {
	e.here[c] = state
	e.notify()
}

// restoreEndpoint lists an endpoint that comes from the store, or from another node.
func (b *Broker) restoreEndpoint(c *client) {
	state := new(endpointState)
	if policy := b.settings.Policy; !strings.HasPrefix(c.ClientID, HookPrefix) {
		state.proof = policy.Restore(c.User, c.Endpoint.Login)
		state.suspension = policy.CheckRestored(state.proof)
	}
	b.endpoints.add(c, state)
}

func (e *endpoints) remove(c *client) {
	delete(e.here, c)
	e.notify()
}

func (w *Worker) defineEndpoint(c *client, e Endpoint, proof *auth.Proof) {
	if proof != nil {
		e.Login = proof.Encode(false)
	}
	if e.Source = (sequence.SourceState{}); c.Endpoint != nil && c.Endpoint.Kind == e.Kind && c.Endpoint.URL == e.URL {
		e.Source = c.Endpoint.Source
	}
	c.Endpoint, c.ExpirySeconds = &e, session.NeverExpires
	w.broker.endpoints.add(c, &endpointState{proof: proof})
	w.touchRecord(c)
	w.schedule(c)
}

// endEndpoint ends a session that is no longer wanted, so no successor inherits it.
func (w *Worker) endEndpoint(c *client) {
	if w.leaveRegistry(c); c.conn != nil {
		w.disconnect(c.conn, byGoodbye, errEndpointEnded)
	}
	w.discardSession(c)
}

var errEndpointEnded = packet.Errorf(packet.AdministrativeAction, "the subscription has ended")

// LocalEndpoints lists the endpoints that this node is to call. The channel is
// closed when one comes, goes or is defined anew.
func (b *Broker) LocalEndpoints() (local []EndpointInfo, changed <-chan struct{}) {
	b.sharing(func(*Worker) {
		changed = b.endpoints.changed
		if p := b.cluster; p != nil && (p.stage != serving || p.evacuates()) {
			return
		}
		for c, state := range b.endpoints.here {
			if !c.arriving() && state.suspension == nil {
				local = append(local, endpointOf(b, c))
			}
		}
	})
	slices.SortFunc(local, func(a, b EndpointInfo) int { return strings.Compare(a.ID, b.ID) })
	return local, changed
}

// ReportEndpoint notes the trouble of an endpoint on this node, until it is defined anew.
func (b *Broker) ReportEndpoint(id string, trouble Trouble) {
	b.exclusively(func(*Worker) {
		if c, found := b.clients.Get(id); found && b.endpoints.here[c] != nil {
			b.endpoints.here[c].trouble = trouble
		}
	})
}

// endpointOf leaves the ID empty for a session that has no endpoint.
func endpointOf(b *Broker, c *client) EndpointInfo {
	if c.Endpoint == nil {
		return EndpointInfo{}
	}
	defer c.guard().Unlock()
	info := EndpointInfo{
		ID: c.ClientID, User: c.User, Node: b.hostName(), Filters: c.filters(), Endpoint: *c.Endpoint,
		Online: c.conn != nil, Failed: c.Lost && c.conn == nil, Queued: c.owed(),
	}
	if state := b.endpoints.here[c]; state != nil {
		info.Trouble = state.trouble
	}
	return info
}

// describeEndpoint leaves to a poll what only another node knows. Of a session
// on a node that is down it tells what its ghost does.
func (b *Broker) describeEndpoint(c *client, abroad *poll[EndpointInfo]) *EndpointInfo {
	if c.ghost == nil || c.Ended {
		return new(endpointOf(b, c))
	}
	if c.stranded() {
		return &EndpointInfo{ID: c.ClientID, User: c.User, Node: b.nodeOf(c), Filters: c.filters()}
	}
	info := new(EndpointInfo)
	abroad.add(c, func(told EndpointInfo) { *info = told })
	return info
}

// Endpoints lists, by id, the cluster's endpoints whose ids have a prefix. One
// on a node that is down has a zero Endpoint.
func (b *Broker) Endpoints(ctx context.Context, prefix string, paging api.Paging) (api.Page[*EndpointInfo], error) {
	return reread(ctx, b, func() (api.Page[*EndpointInfo], error) {
		var abroad poll[EndpointInfo]
		page, last := api.Page[*EndpointInfo]{Items: []*EndpointInfo{}}, ""
		walk(b, &b.clients, max(paging.After, prefix), func(_ *Worker, id string, c *client) bool {
			switch {
			case !strings.HasPrefix(id, prefix):
				return false
			case len(page.Items) >= max(paging.Limit, 1):
				page.Next = last
				return false
			}
			page.Items, last = append(page.Items, b.describeEndpoint(c, &abroad)), id
			return true
		})
		err := conduct(ctx, b.calls.endpoints, struct{}{}, abroad)
		page.Items = slices.DeleteFunc(page.Items, func(info *EndpointInfo) bool { return info.ID == "" })
		return page, err
	})
}

// Endpoint describes one, wherever it lives.
func (b *Broker) Endpoint(ctx context.Context, id string) (EndpointInfo, error) {
	return reread(ctx, b, func() (EndpointInfo, error) {
		var abroad poll[EndpointInfo]
		info := new(EndpointInfo)
		b.sharing(func(*Worker) {
			if c, found := b.clients.Get(id); found {
				info = b.describeEndpoint(c, &abroad)
			}
		})
		err := conduct(ctx, b.calls.endpoints, struct{}{}, abroad)
		if err == nil && info.ID == "" {
			err = ErrNoEndpoint
		}
		return *info, err
	})
}

// An endpointChange renews or ends an endpoint, at its home.
type endpointChange struct {
	ID       string       `json:"id"`
	User     string       `json:"user,omitempty"`
	Operator bool         `json:"operator,omitempty"`
	End      bool         `json:"end,omitempty"`
	Expires  message.Time `json:"expires,omitempty"`
	// Login is that of a renewal, which replaces the maker's. The proof has its
	// password too, and stays on the caller's node.
	Login string `json:"login,omitempty"`
	proof *auth.Proof
}

// RenewEndpoint sets when an endpoint ends, and leaves its port open.
func (b *Broker) RenewEndpoint(ctx context.Context, caller Caller, id string, expires message.Time) error {
	change := endpointChange{ID: id, Expires: expires, proof: caller.lastingProof()}
	if change.proof != nil {
		change.Login = change.proof.Encode(false)
	}
	return b.changeEndpoint(ctx, &caller, change)
}

// EndEndpoint discards an endpoint's session.
func (b *Broker) EndEndpoint(ctx context.Context, caller Caller, id string) error {
	return b.changeEndpoint(ctx, &caller, endpointChange{ID: id, End: true})
}

func (b *Broker) changeEndpoint(ctx context.Context, caller *Caller, change endpointChange) (err error) {
	change.User, change.Operator = caller.Identity.User, caller.Operator
	if b.sharing(func(w *Worker) { err = w.checkCaller(caller, change.ID) }); err != nil {
		return err
	}
	if _, err = b.calls.changeEndpoint.callHome(ctx, change.ID, change); errors.Is(err, api.ErrNotFound) {
		return ErrNoEndpoint
	}
	if err != nil || !change.End {
		return err
	}
	return b.confirm(ctx)
}

func (b *Broker) changeEndpointHere(ctx context.Context, change endpointChange) (struct{}, error) {
	return struct{}{}, b.changeHere(ctx, func(w *Worker) error {
		c, err := b.findHere(change.ID)
		switch {
		case err != nil:
			return err
		case c.Endpoint == nil || !change.Operator && (c.User != change.User || strings.HasPrefix(c.ClientID, HookPrefix)):
			return ErrNoEndpoint
		case change.End:
			w.endEndpoint(c)
		default:
			c.Endpoint.Expires = change.Expires
			if state := b.endpoints.here[c]; change.Login != "" && state != nil {
				c.Endpoint.Login, state.proof = change.Login, cmp.Or(change.proof, b.settings.Policy.Restore(c.User, change.Login))
				w.recheckEndpoint(c, state)
			}
			w.touchRecord(c)
			w.schedule(c)
		}
		return nil
	})
}
