package operations

import (
	"cmp"
	"context"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster"
)

// ReloadWith gives the way to reload this node. It comes before the broker starts.
func (o *Operations) ReloadWith(reload func(context.Context) error) { o.reload = reload }

// Reload has every node read its settings and its files again. A node that is out of
// touch with the others still reloads itself.
func (o *Operations) Reload(ctx context.Context) api.Reload {
	view, _ := o.view()
	nodes, outOfTouch := o.peering.LiveNodes(), o.peering.InTouch()
	if outOfTouch != nil {
		nodes = nodes[:1]
	}
	results := make(map[string]api.NodeReload)
	for _, outcome := range o.calls.reload.CallEach(ctx, nodes, struct{}{}) {
		result := outcome.Reply
		if result.Node = view.Self.Name; outcome.Conn != nil {
			result.Node = outcome.Conn.Member().Name
		}
		if outcome.Err != nil {
			result.Result, result.Cause = api.ReloadSilent, outcome.Err.Error()
		}
		results[result.Node] = result
	}

	view, _ = o.view() // One that was silent may be known to be down by now.
	for _, m := range topologyOf(view).nodes() {
		result, asked := results[m.Name]
		if m.Name != view.Self.Name && (!asked || result.Result == api.ReloadSilent && !runsItself(m)) {
			results[m.Name] = unasked(m, outOfTouch)
		}
	}
	var all api.Reload
	for _, result := range results {
		all.Nodes = append(all.Nodes, result)
	}
	slices.SortFunc(all.Nodes, func(a, b api.NodeReload) int { return cmp.Compare(a.Node, b.Node) })
	return all
}

// unasked is the result of a node to which there is no connection.
func unasked(m cluster.Member, outOfTouch error) api.NodeReload {
	result := api.NodeReload{Node: m.Name, Result: api.ReloadSilent}
	switch {
	case m.Shard == 0:
		result.Result, result.Cause = api.ReloadSkipped, "it only votes, and can be reloaded only through its own address"
	case outOfTouch != nil && !m.Retired:
		result.Cause = "the node that was asked cannot reach it: " + outOfTouch.Error()
	case runsItself(m):
		result.Cause = "it is joining, and cannot be asked yet"
	default:
		result.Result, result.Cause = api.ReloadDown, "it reads its settings before it serves again"
	}
	return result
}

// reloadHere fails only if the result is unknown.
func (o *Operations) reloadHere(ctx context.Context, _ struct{}) (api.NodeReload, error) {
	switch err := o.reload(ctx); {
	case err == nil:
		return api.NodeReload{Result: api.Reloaded}, nil
	case ctx.Err() != nil:
		return api.NodeReload{}, err
	default:
		return api.NodeReload{Result: api.ReloadFailed, Cause: err.Error()}, nil
	}
}
