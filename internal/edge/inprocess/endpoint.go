package inprocess

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// maxEndpointBytes bounds a definition, which is stored again with each batch of acknowledgements.
const maxEndpointBytes = 128 << 10

// An Endpoint is the definition of a connector.
type Endpoint = session.Endpoint

// ErrNoEndpoint is the failure for an id that has no endpoint, or none of the caller's.
var ErrNoEndpoint error = &api.Error{Kind: api.ErrNotFound, Cause: "there is no such webhook or subscription"}

// EndpointInfo describes a session with an endpoint. Its JSON form goes between nodes.
type EndpointInfo struct {
	ID       string   `json:"id"`
	User     string   `json:"user,omitempty"`
	Node     string   `json:"node"`
	Filters  []string `json:"filters"`
	Endpoint Endpoint `json:"endpoint"`
	// Online is set while it has a port, and Failed while it has none because the last failed.
	Online bool `json:"online,omitempty"`
	Failed bool `json:"failed,omitempty"`
	Queued int  `json:"queued,omitempty"`
	// Unsettled is set while the target may hold a packet id of the session's, or the session one of its.
	Unsettled bool `json:"unsettled,omitempty"`
	// Revision grows with each definition. It is 0 for an endpoint on another node.
	Revision uint64 `json:"-"`

	Trouble    Trouble    `json:"trouble,omitzero"`
	Connection Connection `json:"connection,omitzero"`
	Sent       uint64     `json:"sent,omitempty"`
	Received   uint64     `json:"received,omitempty"`
}

// endpoints lists those on this node. It changes only under the exclusive state lock.
type endpoints struct {
	here     map[*broker.Session]*endpointState
	changed  chan struct{}
	revision uint64
}

// An endpointState is what is known of an endpoint besides its stored definition.
type endpointState struct {
	revision   uint64
	trouble    Trouble
	connection Connection
	traffic    *Traffic
	// proof is that of its maker's login; nil for the operators' own.
	proof *auth.Proof
	// suspension is why that login does not hold, or nil.
	suspension *packet.Error
}

func (e *endpoints) init() {
	e.here, e.changed = make(map[*broker.Session]*endpointState), make(chan struct{})
}

// runs reports whether a definition is the session's present one, and is not suspended.
func (e *endpoints) runs(c *broker.Session, revision uint64) bool {
	state := e.here[c]
	return state != nil && state.revision == revision && state.suspension == nil
}

func (e *endpoints) notify() {
	close(e.changed)
	e.changed = make(chan struct{})
}

func (e *endpoints) add(c *broker.Session, state *endpointState) {
	e.revision++
	if state.revision, state.traffic = e.revision, new(Traffic); e.here[c] != nil {
		state.traffic = e.here[c].traffic
	}
	e.here[c] = state
	e.notify()
}

// restoreEndpoint lists an endpoint that comes from the store, or from another node.
func (s *Sessions) restoreEndpoint(w *broker.Worker, c *broker.Session) {
	state := new(endpointState)
	if policy := w.Settings().Policy; !OperatorsOwn(c.ClientID) {
		state.proof = policy.Restore(c.User, c.Endpoint.Login)
		state.suspension = policy.CheckRestored(state.proof)
	}
	s.endpoints.add(c, state)
	// An older version has stored no login.
	if noteSuspension(w, c, state); state.proof != nil && state.suspension == nil && c.Endpoint.Login == "" {
		c.Endpoint.Login = state.proof.Encode(false)
		c.StoredQueue.TouchRecord(w)
	}
}

func (e *endpoints) remove(c *broker.Session) {
	delete(e.here, c)
	e.notify()
}

func (s *Sessions) defineEndpoint(w *broker.Worker, c *broker.Session, e Endpoint, proof *auth.Proof) {
	if proof != nil {
		e.Login = proof.Encode(false)
	}
	if e.Source = (sequence.SourceState{}); c.Endpoint != nil && c.Endpoint.Kind == e.Kind && c.Endpoint.URL == e.URL {
		e.Source, e.SentUntil, e.CatchUps = c.Endpoint.Source, c.Endpoint.SentUntil, c.Endpoint.CatchUps
	}
	c.Endpoint, c.ExpirySeconds = &e, session.NeverExpires
	s.endpoints.add(c, &endpointState{proof: proof})
	c.TouchRecord(w)
	c.Schedule(w)
}

// endEndpoint ends a session that is no longer wanted, so no successor inherits it.
func endEndpoint(w *broker.Worker, c *broker.Session) {
	c.Discard(w, broker.ByGoodbye, errEndpointEnded)
}

var errEndpointEnded = packet.Errorf(packet.AdministrativeAction, "the subscription has ended")

// LocalEndpoints lists the endpoints that this node is to run, and those that are stopped. The channel is
// closed when one comes, goes or is defined anew.
func (s *Sessions) LocalEndpoints() (local []EndpointInfo, changed <-chan struct{}) {
	s.core.View(func(w *broker.Worker) {
		changed = s.endpoints.changed
		if !w.Opened() || s.peering.Promoted() || s.peering.Draining() {
			return
		}
		for c, state := range s.endpoints.here {
			if !c.Arriving() && state.suspension == nil {
				local = append(local, s.endpointOf(w, c))
			}
		}
	})
	slices.SortFunc(local, func(a, b EndpointInfo) int { return strings.Compare(a.ID, b.ID) })
	return local, changed
}

// CheckServing says why this node may not run or define endpoints now, if it may not.
func (s *Sessions) CheckServing() (err error) {
	s.core.View(func(w *broker.Worker) {
		switch refusal := s.core.CheckServing(w.Now()); {
		case w.Closed():
			err = broker.ErrClosed
		case refusal != nil:
			err = refusal
		case !w.Opened():
			err = errors.New("the node has not heard from the others yet")
		}
	})
	return err
}

// endpointOf leaves the ID empty for a session that has no endpoint.
func (s *Sessions) endpointOf(w *broker.Worker, c *broker.Session) EndpointInfo {
	if c.Endpoint == nil {
		return EndpointInfo{}
	}
	defer c.Guard().Unlock()
	info := EndpointInfo{
		ID: c.ClientID, User: c.User, Node: s.hostName(w), Filters: c.Filters(), Endpoint: *c.Endpoint,
		Online: c.Conn() != nil, Failed: hasFailed(c), Queued: c.Owed(), Unsettled: c.Window.Len()+c.ReceivedCount() > 0,
	}
	if state := s.endpoints.here[c]; state != nil {
		info.Revision, info.Trouble, info.Sent, info.Received = state.revision, state.trouble, state.traffic.Sent.Load(), state.traffic.Received.Load()
		if info.Online {
			info.Connection = state.connection
		}
	}
	return info
}

// hostName is the name of the node on which this broker runs.
func (s *Sessions) hostName(w *broker.Worker) string {
	if s.peering != nil && s.peering.View().Self.Promoted() {
		return s.peering.View().Self.Host.Name
	}
	return w.Settings().Node
}

// describeEndpoint leaves to a poll what only another node knows. Of a session
// on a node that is down it tells what its remote session does.
func (s *Sessions) describeEndpoint(w *broker.Worker, c *broker.Subscriber, remote *rpc.Poll[EndpointInfo]) *EndpointInfo {
	switch {
	case c.Local() != nil:
		return new(s.endpointOf(w, c.Local()))
	case c.Ended:
		return new(EndpointInfo)
	case peering.Unreachable(c):
		member := peering.PeerOf(c).Member()
		info := &EndpointInfo{ID: c.ClientID, User: c.User, Node: member.Name, Filters: c.Filters()}
		if member.Promoted() && member.Live() {
			info.Node = member.Host.Name
		}
		return info
	}
	info := new(EndpointInfo)
	remote.Add(c, func(told EndpointInfo) { *info = told })
	return info
}

// Endpoints lists, by id, the cluster's endpoints whose ids have a prefix. One
// on a node that is down has a zero Endpoint.
func (s *Sessions) Endpoints(ctx context.Context, prefix string, paging api.Paging) (api.Page[*EndpointInfo], error) {
	return rpc.Reread(ctx, s.calls, func() (api.Page[*EndpointInfo], error) {
		var remote rpc.Poll[EndpointInfo]
		page, last := api.Page[*EndpointInfo]{Items: []*EndpointInfo{}}, ""
		walk.Table(s.core, s.core.Clients(), max(paging.After, prefix), func(w *broker.Worker, id string, c *broker.Subscriber) bool {
			switch {
			case !strings.HasPrefix(id, prefix):
				return false
			case len(page.Items) >= max(paging.Limit, 1):
				page.Next = last
				return false
			}
			page.Items, last = append(page.Items, s.describeEndpoint(w, c, &remote)), id
			return true
		})
		err := rpc.Conduct(ctx, s.describeCall, struct{}{}, remote)
		page.Items = slices.DeleteFunc(page.Items, func(info *EndpointInfo) bool { return info.ID == "" })
		return page, err
	})
}

// Endpoint describes one, wherever it lives.
func (s *Sessions) Endpoint(ctx context.Context, id string) (EndpointInfo, error) {
	return rpc.Reread(ctx, s.calls, func() (EndpointInfo, error) {
		var remote rpc.Poll[EndpointInfo]
		info := new(EndpointInfo)
		s.core.View(func(w *broker.Worker) {
			if c := s.core.Find(id); c != nil {
				info = s.describeEndpoint(w, c, &remote)
			}
		})
		err := rpc.Conduct(ctx, s.describeCall, struct{}{}, remote)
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
func (s *Sessions) RenewEndpoint(ctx context.Context, caller Caller, id string, expires message.Time) error {
	change := endpointChange{ID: id, Expires: expires, proof: caller.lastingProof()}
	if change.proof != nil {
		change.Login = change.proof.Encode(false)
	}
	return s.changeEndpoint(ctx, &caller, change)
}

// EndEndpoint discards an endpoint's session.
func (s *Sessions) EndEndpoint(ctx context.Context, caller Caller, id string) error {
	return s.changeEndpoint(ctx, &caller, endpointChange{ID: id, End: true})
}

func (s *Sessions) changeEndpoint(ctx context.Context, caller *Caller, change endpointChange) (err error) {
	change.User, change.Operator = caller.Identity.User, caller.Operator
	if s.core.View(func(w *broker.Worker) { err = s.CheckCaller(w, caller, change.ID) }); err != nil {
		return err
	}
	if _, err = s.changeCall.CallHome(ctx, change.ID, change); errors.Is(err, api.ErrNotFound) {
		return ErrNoEndpoint
	}
	if err != nil || !change.End {
		return err
	}
	return s.peering.Confirm(ctx)
}

func (s *Sessions) changeEndpointHere(ctx context.Context, change endpointChange) (struct{}, error) {
	return struct{}{}, s.calls.ChangeHere(ctx, func(w *broker.Worker) error {
		c, err := s.calls.FindHere(change.ID)
		switch {
		case err != nil:
			return err
		case c.Endpoint == nil || !change.Operator && (c.User != change.User || OperatorsOwn(c.ClientID)):
			return ErrNoEndpoint
		case change.End:
			endEndpoint(w, c)
		default:
			c.Endpoint.Expires = change.Expires
			if state := s.endpoints.here[c]; change.Login != "" && state != nil {
				c.Endpoint.Login, state.proof = change.Login, cmp.Or(change.proof, w.Settings().Policy.Restore(c.User, change.Login))
				s.recheckEndpoint(w, c, state)
			}
			c.TouchRecord(w)
			c.Schedule(w)
		}
		return nil
	})
}
