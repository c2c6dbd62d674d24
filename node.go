package heirmq

import (
	"context"
	"log/slog"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/archive"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/connector/bridge"
	"github.com/heirmq/heirmq/internal/edge/websession"
	"github.com/heirmq/heirmq/internal/operate/operations"
	"github.com/heirmq/heirmq/internal/store"
)

// A node is a core and the parts that are built on it, all on one store.
type node struct {
	broker     *broker.Broker
	peering    *peering.Peering // nil without a cluster
	web        *websession.Sessions
	bridges    *bridge.Bridges
	operations *operations.Operations
	archiver   *archive.Archiver // nil without a cluster
}

type nodeOptions struct {
	settings rules.Settings
	cluster  *cluster.Options // nil to run alone
	store    *store.Store     // nil to keep all state in memory
	// losses, unless nil, are those of the node that hosts this one.
	losses *stats.Losses
	memory *memory.Budget
	// bridges is nil for a promoted replica, which has no settings of its own. Site is for a node that runs alone.
	bridges func() *bridge.Settings
	site    string
	// reload is nil for a promoted replica, which its host reloads.
	reload func(context.Context) error
	log    *slog.Logger
}

// startNode is the one place where the parts are put together.
func startNode(o nodeOptions) (*node, error) {
	var durable commit.Store
	var source replica.Source
	if o.store != nil {
		durable, source = o.store, o.store
	}
	n := &node{broker: broker.New(o.settings, durable, o.losses, o.log)}
	if o.bridges == nil {
		o.bridges = func() *bridge.Settings { return new(bridge.Settings) }
	}
	parts := broker.Parts{Memory: o.memory, Site: o.site, Renames: bridge.Renames(o.bridges().InFile)}
	if o.cluster != nil {
		n.peering = peering.New(n.broker, *o.cluster, source, o.log)
		parts.Cluster = n.peering
	}
	calls := rpc.New(n.broker, n.peering)
	n.archiver = archive.New(calls, o.store)
	n.web = websession.New(calls)
	n.bridges = bridge.New(calls, n.web.Sessions, o.bridges, o.log)
	n.operations = operations.New(calls, n.web)
	n.operations.ReloadWith(o.reload)
	n.operations.ListBridgesWith(n.bridges.Local)
	parts.Restorer, parts.Extension = n.peering.Restorer(), n.web
	if err := n.broker.Start(parts); err != nil {
		return nil, err
	}
	return n, nil
}
