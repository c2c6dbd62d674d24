package admin

import (
	"context"
	"encoding/json"

	"github.com/heirmq/heirmq/internal/api"
)

type nodes interface {
	Cluster(context.Context) api.Cluster
	DrainNode(ctx context.Context, name string) error
	RemoveNode(ctx context.Context, name string) error
	RecoverCluster(context.Context, api.RecoveryRequest) (api.Recovery, error)
	Rebalance(context.Context, api.RebalanceRequest, func(api.Rebalance) error) error
	Reload(context.Context) api.Reload
	Status(context.Context) api.Status
	VoteOnlyNodes() []string
	// CatchUp waits for all that any node has acknowledged.
	CatchUp(context.Context) error
}

func getCluster(c *call) (api.Cluster, error) { return c.broker().Cluster(c.Context()), nil }

func reloadNodes(c *call) (api.Reload, error) {
	reload := c.broker().Reload(c.Context())
	results := make(map[string]api.ReloadResult)
	for _, node := range reload.Nodes {
		results[node.Node] = node.Result
	}
	note(c, "nodes", results)
	return reload, nil
}

func drainNode(c *call) error { return c.broker().DrainNode(c.Context(), c.id) }

func removeNode(c *call) error { return c.broker().RemoveNode(c.Context(), c.id) }

// recoverCluster takes no body for a request without Yes.
func recoverCluster(c *call) (_ api.Recovery, err error) {
	var request api.RecoveryRequest
	if c.ContentLength != 0 {
		if request, err = readBody[api.RecoveryRequest](c); err != nil {
			return api.Recovery{}, err
		}
	}
	note(c, "yes", request.Yes)
	recovery, err := c.broker().RecoverCluster(c.Context(), request)
	if err == nil {
		note(c, "recovery", recovery)
	}
	return recovery, err
}

// rebalance takes no body for a request with the defaults.
func rebalance(c *call) error {
	request := api.DefaultRebalance()
	if c.ContentLength != 0 {
		if err := c.decode(maxBodyBytes, func(decoder *json.Decoder) error { return decoder.Decode(&request) }); err != nil {
			return err
		}
	}
	note(c, "request", request)
	return c.broker().Rebalance(c.Context(), request, sendLines[api.Rebalance](c))
}

// current makes a handler see all that any node has acknowledged before the request.
func current(handle handler) handler {
	return func(c *call) error {
		if err := c.catchUp(c.Context()); err != nil {
			return err
		}
		return handle(c)
	}
}
