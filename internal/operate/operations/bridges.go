package operations

import "github.com/heirmq/heirmq/internal/api"

// ListBridgesWith gives the way to list this node's bridges. It comes before the broker starts.
func (o *Operations) ListBridgesWith(local func() []api.Bridge) { o.bridges = local }

// withBridges adds this node's bridges to its status.
func (o *Operations) withBridges(status api.Status) api.Status {
	for _, b := range o.bridges() {
		if status.Bridges++; b.State != api.BridgeConnected {
			status.FailingBridges = append(status.FailingBridges, api.FailingBridge{ID: b.ID, State: b.State, Queued: b.Queued, LastFailure: b.LastFailure})
		}
	}
	return status
}
