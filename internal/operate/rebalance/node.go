package rebalance

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Lease is how long a node keeps its part in a rebalance without an order. It closes
// nothing unasked, so this only frees the node for the next one.
const Lease = 10 * time.Second

var errMoved = packet.Errorf(packet.UseAnotherServer, "the node has more than its share of the connections; use another")

// An Order is one step for one node. With only its token, it asks how the node stands.
type Order struct {
	// Token names the rebalance.
	Token string                `json:"token"`
	Begin *api.RebalanceRequest `json:"begin,omitempty"`
	// Pick chooses so many clients, which Close then closes. In between, the nodes learn to Steer them away.
	Pick  int                   `json:"pick,omitempty"`
	Steer []admission.ClientKey `json:"steer,omitempty"`
	Close bool                  `json:"close,omitempty"`
	End   bool                  `json:"end,omitempty"`
}

// A Reply says how a node stands after an order.
type Reply struct {
	Node   api.RebalanceNode     `json:"node"`
	Picked []admission.ClientKey `json:"picked,omitempty"`
	// Problem says why the node is not ready.
	Problem string `json:"problem,omitempty"`
}

// A Node is one broker's part in a rebalance, of which it allows one at a time.
type Node struct {
	broker *broker.Broker

	// mu comes before the broker's state lock.
	mu   sync.Mutex
	part *part
}

// A part knows only the clients that were connected at its start. So none is moved twice, wherever it lands.
type part struct {
	token           string
	request         api.RebalanceRequest
	waiting, picked []string
	counts          api.RebalanceNode
	expiry          *time.Timer
}

// NewNode returns one that takes part in none.
func NewNode(b *broker.Broker) *Node { return &Node{broker: b} }

// Obey carries out an order.
func (n *Node) Obey(order Order) (reply Reply, err error) {
	if order.Begin != nil && order.Begin.DryRun {
		return n.describe(n.survey(*order.Begin)), nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if order.Begin != nil && n.part == nil {
		n.begin(order.Token, *order.Begin)
	}
	p := n.part
	switch {
	case p == nil:
		return reply, &api.Error{Kind: api.ErrConflict, Cause: "a node has given the rebalance up, since it had heard nothing of it"}
	case p.token != order.Token:
		return reply, &api.Error{Kind: api.ErrConflict, Cause: "another rebalance is under way, or its node was lost less than " + Lease.String() + " ago"}
	case order.End:
		n.end()
		return reply, nil
	}
	p.expiry.Reset(Lease)
	if len(order.Steer) > 0 {
		n.broker.Update(func(*broker.Worker) { n.broker.Admission().Steer(order.Steer, time.Now()) })
	}
	if order.Close {
		n.closePicked(p)
	}
	picked := n.pick(p, order.Pick)
	reply = n.describe(p)
	reply.Picked = picked
	return reply, nil
}

func (n *Node) begin(token string, request api.RebalanceRequest) {
	p := n.survey(request)
	p.token, n.part = token, p
	p.expiry = time.AfterFunc(Lease, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.part == p {
			n.end()
		}
	})
}

func (n *Node) end() {
	p := n.part
	n.part = nil
	p.expiry.Stop()
	n.broker.Update(func(w *broker.Worker) {
		if n.broker.Admission().EndSteering(); p.counts.Closed > 0 && !w.Closed() {
			w.Log(slog.LevelInfo, "a rebalance has ended", slog.Int("closed", p.counts.Closed))
		}
	})
}

// survey lists the harmless first. It shuffles, since clients with like ids often do the same work.
func (n *Node) survey(request api.RebalanceRequest) *part {
	p := &part{request: request}
	var harmless, harmful []string
	walk.Table(n.broker, n.broker.Clients(), "", func(_ *broker.Worker, id string, s *broker.Subscriber) bool {
		switch h, movable := judge(s); {
		case !movable:
		case h == harm{}:
			harmless = append(harmless, id)
		case h.allowedBy(request):
			harmful = append(harmful, id)
		default:
			if h.will && !request.Wills {
				p.counts.Wills++
			}
			if h.lossy && !request.Lossy {
				p.counts.Lossy++
			}
		}
		return true
	})
	for _, ids := range [][]string{harmless, harmful} {
		rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
		p.waiting = append(p.waiting, ids...)
	}
	return p
}

// mayClose judges a client again, since it may have changed or gone. It needs the state lock.
func (n *Node) mayClose(p *part, id string) bool {
	h, movable := judge(n.broker.Find(id))
	return movable && h.allowedBy(p.request)
}

func (n *Node) pick(p *part, count int) (keys []admission.ClientKey) {
	for len(keys) < count && len(p.waiting) > 0 {
		some := p.waiting[:min(count-len(keys), len(p.waiting), walk.AtOnce)]
		p.waiting = p.waiting[len(some):]
		n.broker.View(func(*broker.Worker) {
			for _, id := range some {
				if n.mayClose(p, id) {
					p.picked, keys = append(p.picked, id), append(keys, admission.KeyOf(id))
				}
			}
		})
	}
	return keys
}

// closePicked is the broker's doing and not a client's failure, so successors wait as in a drain.
func (n *Node) closePicked(p *part) {
	for len(p.picked) > 0 {
		some := p.picked[:min(len(p.picked), walk.AtOnce)]
		p.picked = p.picked[len(some):]
		n.broker.Update(func(w *broker.Worker) {
			for _, id := range some {
				if n.mayClose(p, id) {
					n.broker.Find(id).Local().Conn().Disconnect(w, broker.ByBroker, errMoved)
					p.counts.Closed++
				}
			}
		})
	}
}

func (n *Node) describe(p *part) Reply {
	reply := Reply{Node: p.counts}
	n.broker.View(func(w *broker.Worker) {
		reply.Node.Name, reply.Node.Connections = w.Settings().Node, n.broker.Totals().Online
	})
	reply.Node.Movable = min(len(p.waiting), reply.Node.Connections)
	if err := n.broker.Ready(); err != nil {
		reply.Problem = err.Error()
	}
	return reply
}
