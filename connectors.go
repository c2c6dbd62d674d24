package heirmq

import (
	"context"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/connector/bridge"
	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/connector/webhook"
	"github.com/heirmq/heirmq/internal/edge/soapweb"
)

// startConnectors runs on every node, since an endpoint's session may move to any. The
// result is called after the node's broker has closed.
func (b *Broker) startConnectors(n *node) (stop func()) {
	dispatcher := connector.Start(connector.Options{
		Sessions: n.web.Sessions, Log: b.log,
		FailAfter: func() time.Duration { return b.loaded.Load().config.Web.FailAfter },
		Kinds: map[string]connector.Kind{
			webhook.Kind: httpcall.Kind(b.callSettings, webhook.Send),
			soapweb.Kind: httpcall.Kind(b.callSettings, b.soap.Send),
			bridge.Kind:  n.bridges.Target,
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var following sync.WaitGroup
	// A broker that runs alone has its bridges' subscriptions before it takes a message.
	b.applyBridges(n)
	following.Go(func() { n.bridges.FollowFile(ctx) })
	return func() {
		cancel()
		following.Wait()
		dispatcher.Close()
	}
}

func (b *Broker) applyBridges(n *node) {
	if !b.loaded.Load().config.VoteOnly() {
		n.bridges.ApplyFile(context.Background())
	}
}

func (b *Broker) callSettings() *httpcall.Settings { return &b.loaded.Load().calls }
