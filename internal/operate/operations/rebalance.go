package operations

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/operate/rebalance"
)

const (
	maxRebalanceRate = 10_000
	// orderPatience is well within the nodes' lease, which a slow one must not cost the others.
	orderPatience  = rebalance.Lease / 2
	reportInterval = time.Second
)

// Rebalance moves connections from the nodes that have more than their share. It reports its plan,
// its progress and its end, and stops when ctx does. After the plan, a failure is one more report.
func (o *Operations) Rebalance(ctx context.Context, request api.RebalanceRequest, report func(api.Rebalance) error) error {
	switch patience := time.Duration(request.Patience); {
	case request.Rate < 1 || request.Rate > maxRebalanceRate:
		return invalid("the rate must be from 1 to %d connections a second", maxRebalanceRate)
	case request.Tolerance < 0 || request.Tolerance > 100:
		return invalid("the tolerance must be from 0 to 100 percent")
	case patience < 3*time.Second || patience > time.Hour:
		return invalid("the patience must be from 3s to 1h")
	}
	conns, err := o.nodesToRebalance(request.Group)
	if err != nil {
		return err
	}
	r := &rebalancing{operations: o, token: rand.Text(), conns: conns, nodes: make([]api.RebalanceNode, len(conns))}
	if !request.DryRun {
		defer r.end(context.WithoutCancel(ctx))
	}
	if _, err := r.order(ctx, func(int) *rebalance.Order { return &rebalance.Order{Begin: &request} }); err != nil {
		return err
	}
	plan := rebalance.NewPlan(request, r.nodes, time.Now())
	if err := report(plan.Report(api.RebalancePlanned, r.nodes)); err != nil || request.DryRun {
		return err
	}
	return r.follow(ctx, plan, report)
}

// nodesToRebalance lists those that take MQTT clients, by name. This node's connection is nil.
func (o *Operations) nodesToRebalance(group string) ([]*peering.Conn, error) {
	if o.peering == nil {
		return nil, conflict("this broker runs alone, so no node can take its connections")
	}
	if err := o.peering.InTouch(); err != nil {
		return nil, err
	}
	view, _ := o.view()
	names := make(map[*peering.Conn]string)
	var conns []*peering.Conn
	for _, x := range o.peering.LiveNodes() {
		shard := o.broker.Shard()
		if x != nil {
			shard = x.Member().Shard
		}
		if m, found := view.Member(shard); found && stateOf(m) == api.NodeUp && m.Address != "" && (group == "" || m.Group == group) {
			conns, names[x] = append(conns, x), m.Name
		}
	}
	if len(conns) < 2 && group != "" {
		return nil, conflict("a rebalance needs two nodes that are up and take clients, and group %.80q has %d", group, len(conns))
	} else if len(conns) < 2 {
		return nil, conflict("a rebalance needs two nodes that are up and take clients, and the cluster has %d", len(conns))
	}
	slices.SortFunc(conns, func(a, b *peering.Conn) int { return cmp.Compare(names[a], names[b]) })
	return conns, nil
}

func (o *Operations) rebalanceHere(_ context.Context, order rebalance.Order) (rebalance.Reply, error) {
	return o.rebalance.Obey(order)
}

// A rebalancing is the asking node's side of one rebalance.
type rebalancing struct {
	operations *Operations
	token      string
	conns      []*peering.Conn
	// nodes has what each has last said.
	nodes []api.RebalanceNode
}

func (r *rebalancing) follow(ctx context.Context, plan *rebalance.Plan, report func(api.Rebalance) error) error {
	ticker := time.NewTicker(rebalance.Tick)
	defer ticker.Stop()
	for reported := time.Now(); ; {
		state, err := r.step(ctx, plan)
		if err != nil {
			failure := plan.Report(api.RebalanceFailed, r.nodes)
			failure.Problem = err.Error()
			return report(failure)
		}
		if ended := state != api.RebalanceRunning; ended || time.Since(reported) >= reportInterval {
			if err := report(plan.Report(state, r.nodes)); err != nil || ended {
				return err
			}
			reported = time.Now()
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// step closes a connection only once every node knows to send its client on, since that may be back at once.
func (r *rebalancing) step(ctx context.Context, plan *rebalance.Plan) (state string, err error) {
	if _, err := r.order(ctx, func(int) *rebalance.Order { return &rebalance.Order{} }); err != nil {
		return "", err
	}
	step := plan.Next(r.nodes, time.Now())
	if step.State != api.RebalanceRunning {
		return step.State, nil
	}
	orderIf := func(due bool, order rebalance.Order) *rebalance.Order {
		if !due {
			return nil
		}
		return &order
	}
	picked, err := r.order(ctx, func(i int) *rebalance.Order { return orderIf(step.Close[i] > 0, rebalance.Order{Pick: step.Close[i]}) })
	if err != nil || len(picked) == 0 {
		return step.State, err
	}
	if _, err := r.order(ctx, func(i int) *rebalance.Order { return orderIf(step.Steer[i], rebalance.Order{Steer: picked}) }); err != nil {
		return "", err
	}
	_, err = r.order(ctx, func(i int) *rebalance.Order { return orderIf(step.Close[i] > 0, rebalance.Order{Close: true}) })
	return step.State, err
}

// order gives each node its order, if it has one, and returns the clients that they have picked.
// It fails if a node is not ready, since moving clients would add to the cluster's trouble.
func (r *rebalancing) order(ctx context.Context, orderFor func(node int) *rebalance.Order) (picked []admission.ClientKey, err error) {
	ctx, cancel := context.WithTimeout(ctx, orderPatience)
	defer cancel()
	replies, failures := make([]rebalance.Reply, len(r.conns)), make([]error, len(r.conns))
	var calling sync.WaitGroup
	for i, x := range r.conns {
		if order := orderFor(i); order != nil {
			order.Token = r.token
			calling.Go(func() { replies[i], failures[i] = r.operations.calls.rebalance.Call(ctx, x, *order) })
		}
	}
	calling.Wait()
	for i, reply := range replies {
		switch {
		case errors.Is(failures[i], context.DeadlineExceeded):
			failures[i] = fmt.Errorf("node %q has not answered within %s", r.conns[i].Member().Name, orderPatience)
		case reply.Problem != "":
			failures[i] = conflict("node %q is not ready: %s", reply.Node.Name, reply.Problem)
		}
		if reply.Node.Name != "" {
			r.nodes[i], picked = reply.Node, append(picked, reply.Picked...)
		}
	}
	return picked, cmp.Or(failures...)
}

// end leaves a node that it cannot reach to its lease.
func (r *rebalancing) end(ctx context.Context) {
	_, _ = r.order(ctx, func(int) *rebalance.Order { return &rebalance.Order{End: true} })
}
