package cluster

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// outOfUse is a Notice's GroupRedis while the node has a group Redis that does not work.
const outOfUse = "-"

func inUse(groupRedis string) bool { return groupRedis != "" && groupRedis != outOfUse }

// A groupMonitor watches the group's own Redis, and announces that server's identity in
// the node's Notice. Two nodes use it only while they announce the same identity, and
// otherwise fall back on the cluster's Redis. So its failure does not stop the node, and
// its health is tracked separately.
type groupMonitor struct {
	node    *Node
	redis   *backplane.Client
	health  *health
	cleaner *cleaner
	// identity is nil until that Redis has first answered.
	identity atomic.Pointer[string]
}

func newGroupMonitor(n *Node) (*groupMonitor, error) {
	redis, err := backplane.OpenGroup(n.agent.options.GroupURL, n.agent.options.Cluster, commandTimeout(n.lease))
	if err != nil {
		return nil, err
	}
	redis.LogTo(n.log)
	g := &groupMonitor{node: n, redis: redis, cleaner: newCleaner(redis, n.lease)}
	g.health = newHealth(n.ctx, n.log, g.announce)
	g.health.failed = "the group's Redis is not working, so this node's traffic goes through the cluster's"
	g.health.recovered = "the group's Redis is working again"
	return g, nil
}

// connect makes the first use of the group's Redis. It returns an error, a refusal, only
// if the server is misconfigured. One that is merely unreachable is retried later.
func (g *groupMonitor) connect() error {
	err := g.identify()
	if errors.Is(err, backplane.ErrUnfit) {
		return refusal(err)
	}
	g.health.report(g, err)
	return nil
}

func (g *groupMonitor) identify() error {
	identity, err := g.redis.Identify(g.node.ctx)
	if err != nil {
		return err
	}
	if old := g.identity.Swap(&identity); old == nil || *old != identity {
		g.announce()
	}
	return nil
}

// announced returns the identity, or outOfUse. It is empty for a nil monitor.
func (g *groupMonitor) announced() string {
	if g == nil {
		return ""
	}
	if identity := g.identity.Load(); identity != nil && g.health.problem() == nil {
		return *identity
	}
	return outOfUse
}

// announce changes this node's routes at once, and the other nodes' through the control log.
func (g *groupMonitor) announce() {
	if !g.node.options.Promoted() {
		g.node.agent.Update(func(r *metadata.Report) { r.Settings.GroupRedis = g.announced() })
	}
	g.node.refresh()
}

// watch checks the group's Redis at intervals until the node stops. Nothing else takes a
// failed Redis back into use, so one that keeps failing cannot make the routes flap faster
// than that.
func (g *groupMonitor) watch(self backplane.Run) {
	ctx, inbox := g.node.ctx, g.redis.Inbox(self)
	for ctx.Err() == nil {
		err := g.identify()
		if err == nil && g.health.problem() != nil {
			// A Redis that answers may still refuse writes, so test it with an empty frame.
			err = inbox.Append(ctx, frame{from: self}.header(), nil)
		}
		if err == nil {
			err = inbox.Keep(ctx)
		}
		g.health.report(g, err)
		_ = sleep(ctx, monitorInterval(g.node.lease))
	}
}

func monitorInterval(lease time.Duration) time.Duration { return min(lease/4, time.Second) }
