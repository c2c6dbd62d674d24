package admin

import (
	"context"

	"github.com/heirmq/heirmq/internal/api"
)

type nodes interface {
	Cluster(context.Context) api.Cluster
}

func getCluster(c *call) (api.Cluster, error) { return c.broker.Cluster(c.Context()), nil }
