package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	// maxCalls bounds the calls that a node has made, and apart from those the
	// ones that it is answering.
	maxCalls = 256
	// maxCallBytes bounds a request, and a reply.
	maxCallBytes = 32 << 20
	// callPatience is how long another node has to answer. It outlasts the default
	// lease, so a node that has died is known to be down by then.
	callPatience = 6 * time.Second
	// glancePatience is for reports that would rather leave a node out than wait.
	glancePatience = time.Second
)

// errDown is matched by the failure of a call whose node went down, and may have acted on it.
var errDown = errors.New("the node is down")

// calls carries operators' requests between nodes. A call and its reply go behind
// all that is queued for the other node, and are lost with the wire. Each is
// answered on a goroutine of its own, and no procedure makes a call itself, so a
// silent node is always the one to blame.
type calls struct {
	procedures
	handlers map[string]handler
	// asking and answering hold a token for each call under way.
	asking, answering chan struct{}

	// mu is a leaf.
	mu      sync.Mutex
	last    uint64
	replies map[uint64]chan wire.Call
}

type handler func(context.Context, json.RawMessage) (json.RawMessage, error)

func (c *calls) init(b *Broker) {
	c.handlers, c.replies = make(map[string]handler), make(map[uint64]chan wire.Call)
	c.asking, c.answering = make(chan struct{}, maxCalls), make(chan struct{}, maxCalls)
	c.procedures = b.defineProcedures()
}

// A procedure is something that any node can be asked to do.
type procedure[Request, Reply any] struct {
	broker *Broker
	name   string
	do     func(context.Context, Request) (Reply, error)
}

func define[Request, Reply any](b *Broker, name string, do func(context.Context, Request) (Reply, error)) procedure[Request, Reply] {
	b.calls.handlers[name] = func(ctx context.Context, body json.RawMessage) (json.RawMessage, error) {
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
	return procedure[Request, Reply]{broker: b, name: name, do: do}
}

// call runs the procedure at the other end of a wire, or with none on this node.
func (p procedure[Request, Reply]) call(ctx context.Context, x *peerConn, request Request) (reply Reply, err error) {
	if x == nil {
		return p.do(ctx, request)
	}
	body, err := p.broker.exchange(ctx, x, wire.Call{Method: p.name, Body: mustJSON(request)})
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("cannot read the answer of node %q: %w", x.member.Name, err)
	}
	return reply, nil
}

// An outcome is what came of a call to one of several nodes.
type outcome[Reply any] struct {
	wire  *peerConn
	reply Reply
	err   error
}

// callEach calls several nodes at once.
func (p procedure[Request, Reply]) callEach(ctx context.Context, wires []*peerConn, request Request) []outcome[Reply] {
	outcomes := make([]outcome[Reply], len(wires))
	var calling sync.WaitGroup
	for i, x := range wires {
		calling.Go(func() {
			reply, err := p.call(ctx, x, request)
			outcomes[i] = outcome[Reply]{wire: x, reply: reply, err: err}
		})
	}
	calling.Wait()
	return outcomes
}

// callAll calls every live node, this one first in the replies. It fails if any
// does, but for one that has gone down meanwhile.
func (p procedure[Request, Reply]) callAll(ctx context.Context, request Request) (replies []Reply, err error) {
	for _, o := range p.callEach(ctx, p.broker.liveNodes(), request) {
		if o.err == nil {
			replies = append(replies, o.reply)
		} else if !errors.Is(o.err, errDown) {
			return nil, o.err
		}
	}
	return replies, nil
}

// glance returns the replies of the other shards that answer soon.
func (p procedure[Request, Reply]) glance(ctx context.Context, request Request) map[uint32]Reply {
	ctx, cancel := context.WithTimeout(ctx, glancePatience)
	defer cancel()
	replies := make(map[uint32]Reply)
	for _, o := range p.callEach(ctx, p.broker.liveShards()[1:], request) {
		if o.err == nil {
			replies[o.wire.member.Shard] = o.reply
		}
	}
	return replies
}

// liveNodes is liveShards without the executors, which have no connections.
func (b *Broker) liveNodes() []*peerConn {
	return slices.DeleteFunc(b.liveShards(), func(x *peerConn) bool { return x != nil && x.member.Promoted() })
}

// liveShards lists nil, for this node, and then the wires to the others that can be called.
func (b *Broker) liveShards() []*peerConn {
	wires := []*peerConn{nil}
	if b.cluster != nil {
		b.sharing(func(*Worker) {
			for x := range b.cluster.wires() {
				if x.link.reachable() {
					wires = append(wires, x)
				}
			}
		})
	}
	return wires
}

// reachable reports whether the link's node is live, and has caught up with this one.
func (l *peerLink) reachable() bool { return l.wire != nil && l.wire.counted }

func (b *Broker) exchange(ctx context.Context, x *peerConn, request wire.Call) (json.RawMessage, error) {
	c, node := &b.calls, x.member.Name
	if len(request.Body) > maxCallBytes {
		return nil, invalid("the request is over the %d bytes that can go to node %q", maxCallBytes, node)
	}
	select {
	case c.asking <- struct{}{}:
		defer func() { <-c.asking }()
	default:
		return nil, fmt.Errorf("cannot ask node %q: %d requests to other nodes are under way already", node, maxCalls)
	}
	replied := make(chan wire.Call, 1)
	c.mu.Lock()
	c.last++
	request.Number, c.replies[c.last] = c.last, replied
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.replies, request.Number)
	}()

	b.sendCall(x, wire.KindCall, request)
	select {
	case reply := <-replied:
		if reply.Fault == wire.FaultUnavailable && x.member.Promoted() { // it has yet to serve, or has just retired
			return nil, &api.Error{Kind: errMoving, Cause: fmt.Sprintf("node %q is being taken over: %s", node, reply.Cause)}
		}
		return reply.Body, errorOf(node, reply)
	case <-x.ctx.Done():
		if cause := context.Cause(b.cluster.ctx); cause != nil {
			return nil, cause
		}
		return nil, &api.Error{Kind: errDown, Cause: fmt.Sprintf("node %q went down before it answered", node)}
	case <-time.After(callPatience):
		return nil, fmt.Errorf("node %q has not answered within %s", node, callPatience)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *Broker) sendCall(x *peerConn, kind wire.Kind, call wire.Call) {
	m := &message.Message{Payload: mustJSON(call)}
	b.sharing(func(w *Worker) { w.postOn(x, []byte{byte(kind)}, m) })
}

// onCall takes a call or a reply from a wire's reader, which holds no lock.
func (b *Broker) onCall(x *peerConn, kind wire.Kind, payload []byte) error {
	c := &b.calls
	var call wire.Call
	if err := json.Unmarshal(payload, &call); err != nil {
		return err
	}
	if kind == wire.KindReply {
		c.mu.Lock()
		defer c.mu.Unlock()
		if replied := c.replies[call.Number]; replied != nil { // or else its caller has given up
			delete(c.replies, call.Number)
			replied <- call
		}
		return nil
	}
	select {
	case c.answering <- struct{}{}:
		b.running.Go(func() {
			defer func() { <-c.answering }()
			body, err := c.answer(x.ctx, call)
			b.sendCall(x, wire.KindReply, replyTo(call, body, err))
		})
	default:
		b.sendCall(x, wire.KindReply, replyTo(call, nil, fmt.Errorf("it is answering %d requests already", maxCalls)))
	}
	return nil
}

func (c *calls) answer(ctx context.Context, call wire.Call) (json.RawMessage, error) {
	handle := c.handlers[call.Method]
	if handle == nil {
		return nil, fmt.Errorf("its version does not know the request %q", call.Method)
	}
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	body, err := handle(ctx, call.Body)
	if len(body) > maxCallBytes {
		return nil, fmt.Errorf("its answer is over %d bytes; ask for less", maxCallBytes)
	}
	return body, err
}

// faults are the kinds of failure that keep their meaning from node to node.
var faults = map[wire.Fault]error{
	wire.FaultNotFound: api.ErrNotFound, wire.FaultInvalid: api.ErrInvalid,
	wire.FaultConflict: api.ErrConflict, wire.FaultMoving: errMoving,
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
