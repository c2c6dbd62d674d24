package operations

import (
	"context"
	"errors"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/peering"
)

// RecoverCluster makes the running nodes the cluster, after a majority is gone for good. Unless
// the request confirms it, it only says what would come of that.
func (o *Operations) RecoverCluster(ctx context.Context, request api.RecoveryRequest) (api.Recovery, error) {
	if o.peering == nil {
		return api.Recovery{}, conflict("this broker runs alone, and has no cluster to recover")
	}
	if err := o.peering.InTouch(); errors.Is(err, peering.ErrDrained) {
		return api.Recovery{}, err
	}
	plan, err := o.peering.Node().Agent().Recover(ctx, request.Yes)
	if errors.Is(err, control.ErrHasMajority) {
		err = conflict("%v", err)
	}
	list := func(names []string) []string { return append([]string{}, names...) }
	return api.Recovery{
		Done: request.Yes, Survivors: list(plan.Survivors), GivenUp: list(plan.GivenUp), Behind: list(plan.Behind), Lost: list(plan.Lost),
	}, err
}
