// Package rebalance evens out the nodes' connections. A [Plan], on the node that the operator
// has asked, decides how many each node closes. A [Node] chooses which, and closes them.
//
// A load balancer decides where a client goes next, so the nodes that have their share turn a
// moved client away a few times. They turn no other client away: one that has never been
// connected may not try again.
package rebalance

import (
	"math"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

// Tick is the time between two steps.
const Tick = 250 * time.Millisecond

// A Plan follows one rebalance. It does no I/O, and has the time passed in.
type Plan struct {
	request api.RebalanceRequest
	// before counts the connections at the start.
	before int
	// credit is how many may be closed now.
	credit float64
	// leastLack is the least that the nodes have been short of their shares, as of progressed.
	leastLack           float64
	stepped, progressed time.Time
}

// A Step says what each node does now, in the order in which the nodes were given.
type Step struct {
	// State is api.RebalanceRunning until the end.
	State string
	Close []int
	// Steer is set for the nodes that turn away the clients which this step moves.
	Steer []bool
}

// NewPlan starts from the nodes as they are. Its other methods take the same nodes.
func NewPlan(request api.RebalanceRequest, nodes []api.RebalanceNode, now time.Time) *Plan {
	p := &Plan{request: request, leastLack: math.Inf(1), stepped: now, progressed: now}
	p.before, _ = totals(nodes)
	return p
}

func totals(nodes []api.RebalanceNode) (connections, closed int) {
	for _, node := range nodes {
		connections, closed = connections+node.Connections, closed+node.Closed
	}
	return connections, closed
}

// share counts the clients that have yet to come back. Otherwise each that is
// closed would lower the share, and so have another closed.
func (p *Plan) share(nodes []api.RebalanceNode) (share float64, away int) {
	connections, closed := totals(nodes)
	away = min(max(p.before-connections, 0), closed)
	return float64(connections+away) / float64(len(nodes)), away
}

func (p *Plan) balanced(nodes []api.RebalanceNode, share float64) bool {
	for _, node := range nodes {
		if off := math.Abs(float64(node.Connections) - share); off >= 1 && off > share*float64(p.request.Tolerance)/100 {
			return false
		}
	}
	return true
}

// Report describes the nodes to the operator.
func (p *Plan) Report(state string, nodes []api.RebalanceNode) api.Rebalance {
	share, _ := p.share(nodes)
	report := api.Rebalance{State: state, Share: int(math.Round(share)), Nodes: nodes}
	_, report.Closed = totals(nodes)
	if !p.balanced(nodes, share) {
		for _, node := range nodes {
			report.Remaining += min(max(node.Connections-report.Share, 0), node.Movable)
		}
	}
	return report
}

// Next decides a step from what the nodes say now.
func (p *Plan) Next(nodes []api.RebalanceNode, now time.Time) Step {
	share, away := p.share(nodes)
	if p.balanced(nodes, share) {
		return Step{State: api.RebalanceBalanced}
	}
	lack := 0.0
	for _, node := range nodes {
		lack += max(share-float64(node.Connections), 0)
	}
	if lack < p.leastLack {
		p.leastLack, p.progressed = lack, now
	}
	// A late step does not make up for all of its delay at once.
	rate := float64(p.request.Rate)
	p.credit, p.stepped = min(p.credit+rate*now.Sub(p.stepped).Seconds(), rate*Tick.Seconds()+1), now

	waited, patience := now.Sub(p.progressed), time.Duration(p.request.Patience)
	if _, some := apportion(nodes, share, away, 1); some == 0 && away == 0 {
		return Step{State: api.RebalanceExhausted}
	}
	if waited >= patience {
		// Those who are still away are not coming back.
		if connections, _ := totals(nodes); p.balanced(nodes, float64(connections)/float64(len(nodes))) {
			return Step{State: api.RebalanceBalanced}
		}
		return Step{State: api.RebalanceStalled}
	}
	if waited > patience/3 { // Closing more is of no use, unless those that are closed turn out to be only slow.
		p.credit = 0
	}
	closes, count := apportion(nodes, share, away, int(p.credit))
	p.credit -= float64(count)
	return Step{State: api.RebalanceRunning, Close: closes, Steer: steerers(nodes, share, closes)}
}

// apportion takes up to limit connections, each from the fullest node that can give one.
func apportion(nodes []api.RebalanceNode, share float64, away, limit int) (closes []int, count int) {
	wanted := -away
	for _, node := range nodes {
		wanted += max(int(share)-node.Connections, 0)
	}
	closes = make([]int, len(nodes))
	for ; count < limit; count++ {
		fullest, most := -1, int(share)
		for i, node := range nodes {
			if left := node.Connections - closes[i]; left > most && closes[i] < node.Movable {
				fullest, most = i, left
			}
		}
		// A node that is over by a fraction gives only what another lacks in whole connections.
		if fullest < 0 || float64(most) < share+1 && count >= wanted {
			break
		}
		closes[fullest]++
	}
	return closes, count
}

// steerers leaves the emptiest nodes open, even if they have their share.
func steerers(nodes []api.RebalanceNode, share float64, closes []int) []bool {
	fewest := math.MaxInt
	for _, node := range nodes {
		fewest = min(fewest, node.Connections)
	}
	steer := make([]bool, len(nodes))
	for i, node := range nodes {
		steer[i] = closes[i] > 0 || node.Connections >= int(share) && node.Connections > fewest
	}
	return steer
}
