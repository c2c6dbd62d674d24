// Package rpc carries requests between the nodes of a cluster: to one node, to all, to a
// session's home or to the coordinator. With no cluster, each is a plain call.
//
// A call and its reply go behind all that is queued for the other node, and are lost with
// the connection. Each is answered on a goroutine of its own, and no procedure makes a
// call itself, so a silent node is always the one to blame.
package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

const (
	// maxCalls bounds the calls that a node has made, and apart from those the
	// ones that it is answering.
	maxCalls = 256
	// MaxCallBytes bounds a request, and a reply.
	MaxCallBytes = 32 << 20
	// glancePatience is for reports that would rather leave a node out than wait.
	glancePatience = time.Second
)

// ErrDown is matched by the failure of a call whose node went down, and may have acted on it.
var ErrDown = errors.New("the node is down")

// A Service makes one broker's calls, and answers those of the other nodes.
type Service struct {
	Broker *broker.Broker
	// Peering is nil for a broker that runs alone.
	Peering *peering.Peering

	handlers map[string]handler
	locate   Procedure[string, session.ID]
	// asking and answering hold a token for each call under way.
	asking, answering chan struct{}

	// mu is a leaf.
	mu      sync.Mutex
	last    uint64
	replies map[uint64]chan wire.Call
}

type handler func(context.Context, json.RawMessage) (json.RawMessage, error)

// New returns a service with no procedures. They are all defined before the broker starts.
func New(b *broker.Broker, p *peering.Peering) *Service {
	s := &Service{
		Broker: b, Peering: p, handlers: make(map[string]handler), replies: make(map[uint64]chan wire.Call),
		asking: make(chan struct{}, maxCalls), answering: make(chan struct{}, maxCalls),
	}
	if s.locate = Define(s, "locate", s.locateHere); p != nil {
		p.HandleCalls(s.onCall)
	}
	return s
}

// A Procedure is something that any node can be asked to do.
type Procedure[Request, Reply any] struct {
	service *Service
	name    string
	do      func(context.Context, Request) (Reply, error)
}

// Define makes a procedure, which every node must know by the same name.
func Define[Request, Reply any](b *Service, name string, do func(context.Context, Request) (Reply, error)) Procedure[Request, Reply] {
	b.handlers[name] = func(ctx context.Context, body json.RawMessage) (json.RawMessage, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, fmt.Errorf("cannot read the request %q: %w", name, err)
		}
		reply, err := do(ctx, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	}
	return Procedure[Request, Reply]{service: b, name: name, do: do}
}

// Call runs the procedure at the other end of a connection, or with none on this node.
func (p Procedure[Request, Reply]) Call(ctx context.Context, x *peering.Conn, request Request) (reply Reply, err error) {
	if x == nil {
		return p.do(ctx, request)
	}
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	body, err = p.service.exchange(ctx, x, wire.Call{Method: p.name, Body: body})
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("cannot read the answer of node %q: %w", x.Member().Name, err)
	}
	return reply, nil
}

// An Outcome is what came of a call to one of several nodes.
type Outcome[Reply any] struct {
	Conn  *peering.Conn
	Reply Reply
	Err   error
}

// CallEach calls several nodes at once.
func (p Procedure[Request, Reply]) CallEach(ctx context.Context, conns []*peering.Conn, request Request) []Outcome[Reply] {
	outcomes := make([]Outcome[Reply], len(conns))
	var calling sync.WaitGroup
	for i, x := range conns {
		calling.Go(func() {
			reply, err := p.Call(ctx, x, request)
			outcomes[i] = Outcome[Reply]{Conn: x, Reply: reply, Err: err}
		})
	}
	calling.Wait()
	return outcomes
}

// CallAll calls every live node, this one first in the replies. It fails if any
// does, but for one that has gone down meanwhile.
func (p Procedure[Request, Reply]) CallAll(ctx context.Context, request Request) (replies []Reply, err error) {
	for _, o := range p.CallEach(ctx, p.service.Peering.LiveNodes(), request) {
		if o.Err == nil {
			replies = append(replies, o.Reply)
		} else if !errors.Is(o.Err, ErrDown) {
			return nil, o.Err
		}
	}
	return replies, nil
}

// CallOthers calls every other live shard, promoted replicas too. It waits for a takeover that is
// about to bring one, and fails with ErrDown, for [Reread], if one goes down meanwhile.
func (p Procedure[Request, Reply]) CallOthers(ctx context.Context, request Request) (outcomes []Outcome[Reply], err error) {
	b := p.service
	err = b.Follow(ctx, func() error {
		if err := b.Peering.CheckReach("some sessions"); errors.Is(err, peering.ErrMoving) {
			return err
		}
		outcomes = p.CallEach(ctx, b.Peering.LiveShards()[1:], request)
		for _, o := range outcomes {
			if errors.Is(o.Err, ErrDown) && b.HasRetired(o.Conn.Member().Shard) {
				return peering.ErrMoving
			} else if o.Err != nil {
				return o.Err
			}
		}
		return nil
	})
	return outcomes, err
}

// Glance returns the replies of the other shards that answer soon.
func (p Procedure[Request, Reply]) Glance(ctx context.Context, request Request) map[uint32]Reply {
	ctx, cancel := context.WithTimeout(ctx, glancePatience)
	defer cancel()
	replies := make(map[uint32]Reply)
	for _, o := range p.CallEach(ctx, p.service.Peering.LiveShards()[1:], request) {
		if o.Err == nil {
			replies[o.Conn.Member().Shard] = o.Reply
		}
	}
	return replies
}

func (b *Service) exchange(ctx context.Context, x *peering.Conn, request wire.Call) (json.RawMessage, error) {
	node := x.Member().Name
	if len(request.Body) > MaxCallBytes {
		return nil, &api.Error{Kind: api.ErrInvalid, Cause: fmt.Sprintf("the request is over the %d bytes that can go to node %q", MaxCallBytes, node)}
	}
	select {
	case b.asking <- struct{}{}:
		defer func() { <-b.asking }()
	default:
		return nil, fmt.Errorf("cannot ask node %q: %d requests to other nodes are under way already", node, maxCalls)
	}
	replied := make(chan wire.Call, 1)
	b.mu.Lock()
	b.last++
	request.Number, b.replies[b.last] = b.last, replied
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.replies, request.Number)
	}()

	x.SendCall(wire.KindCall, request)
	select {
	case reply := <-replied:
		if reply.Fault == wire.FaultUnavailable && x.Member().Promoted() { // it has yet to serve, or has just retired
			return nil, &api.Error{Kind: peering.ErrMoving, Cause: fmt.Sprintf("node %q is being taken over: %s", node, reply.Cause)}
		}
		return reply.Body, errorOf(node, reply)
	case <-x.Context().Done():
		if cause := b.Peering.Cause(); cause != nil {
			return nil, cause
		}
		return nil, &api.Error{Kind: ErrDown, Cause: fmt.Sprintf("node %q went down before it answered", node)}
	case <-time.After(peering.CallPatience):
		return nil, fmt.Errorf("node %q has not answered within %s", node, peering.CallPatience)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// onCall takes a call or a reply from a connection's reader, which holds no lock.
func (b *Service) onCall(x *peering.Conn, kind wire.Kind, payload []byte) error {
	var call wire.Call
	if err := json.Unmarshal(payload, &call); err != nil {
		return err
	}
	if kind == wire.KindReply {
		b.mu.Lock()
		defer b.mu.Unlock()
		if replied := b.replies[call.Number]; replied != nil { // or else its caller has given up
			delete(b.replies, call.Number)
			replied <- call
		}
		return nil
	}
	select {
	case b.answering <- struct{}{}:
		b.Broker.Go(func() {
			defer func() { <-b.answering }()
			body, err := b.answer(x.Context(), call)
			x.SendCall(wire.KindReply, replyTo(call, body, err))
		})
	default:
		x.SendCall(wire.KindReply, replyTo(call, nil, fmt.Errorf("it is answering %d requests already", maxCalls)))
	}
	return nil
}

func (b *Service) answer(ctx context.Context, call wire.Call) (json.RawMessage, error) {
	handle := b.handlers[call.Method]
	if handle == nil {
		return nil, fmt.Errorf("its version does not know the request %q", call.Method)
	}
	ctx, cancel := context.WithTimeout(ctx, peering.CallPatience)
	defer cancel()
	body, err := handle(ctx, call.Body)
	if len(body) > MaxCallBytes {
		return nil, fmt.Errorf("its answer is over %d bytes; ask for less", MaxCallBytes)
	}
	return body, err
}

// faults are the kinds of failure that keep their meaning from node to node.
var faults = map[wire.Fault]error{
	wire.FaultNotFound: api.ErrNotFound, wire.FaultInvalid: api.ErrInvalid,
	wire.FaultConflict: api.ErrConflict, wire.FaultMoving: peering.ErrMoving,
}

func replyTo(call wire.Call, body json.RawMessage, err error) wire.Call {
	if err == nil {
		return wire.Call{Number: call.Number, Body: body}
	}
	reply := wire.Call{Number: call.Number, Fault: wire.FaultUnavailable, Cause: err.Error()}
	for fault, kind := range faults {
		if errors.Is(err, kind) {
			reply.Fault = fault
		}
	}
	return reply
}

func errorOf(node string, reply wire.Call) error {
	if reply.Fault == "" {
		return nil
	}
	if kind := faults[reply.Fault]; kind != nil {
		return &api.Error{Kind: kind, Cause: reply.Cause}
	}
	return fmt.Errorf("node %q: %s", node, reply.Cause)
}
