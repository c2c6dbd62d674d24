package cluster

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// outOfUse stands in a Notice for a group's Redis that does not work for the node.
const outOfUse = "-"

func inUse(groupRedis string) bool { return groupRedis != "" && groupRedis != outOfUse }

// A site tells the other nodes, in the Notice, which Redis this one has for its
// group. Two nodes use it only while they name the same, and otherwise the
// cluster's. So its failure is not the node's, and has a health of its own.
type site struct {
	node    *Node
	redis   *backplane.Client
	health  *health
	janitor *janitor
	// identity is nil until that Redis has first answered.
	identity atomic.Pointer[string]
}

func newSite(n *Node) (*site, error) {
	redis, err := backplane.OpenGroup(n.options.GroupURL, n.options.Cluster, commandTimeout(n.options.Lease))
	if err != nil {
		return nil, err
	}
	s := &site{node: n, redis: redis, janitor: newJanitor(redis, n.options.Lease)}
	s.health = newHealth(n.ctx, n.log, s.announce)
	s.health.failed = "the group's Redis is not working, so this node's traffic goes through the cluster's"
	s.health.recovered = "the group's Redis is working again"
	return s, nil
}

// meet is the first use of the group's Redis. Its error is a refusal.
func (s *site) meet() error {
	err := s.identify()
	if errors.Is(err, backplane.ErrUnfit) {
		return refusal(err)
	}
	s.health.report(s, err)
	return nil
}

func (s *site) identify() error {
	identity, err := s.redis.Identify(s.node.ctx)
	if err != nil {
		return err
	}
	if old := s.identity.Swap(&identity); old == nil || *old != identity {
		s.announce()
	}
	return nil
}

// announce changes the node's own routes at once, and has the others change theirs.
func (s *site) announce() {
	s.node.Post(func(notice *Notice) {
		notice.GroupRedis = outOfUse
		if identity := s.identity.Load(); identity != nil && s.health.problem() == nil {
			notice.GroupRedis = *identity
		}
	})
	s.node.refresh()
}

// watch runs until the node stops. Only it takes a Redis that has failed back
// into use, so one that keeps failing changes the routes at its pace at most.
func (s *site) watch(self backplane.Run) {
	ctx, inbox := s.node.ctx, s.redis.Inbox(self)
	for ctx.Err() == nil {
		err := s.identify()
		if err == nil && s.health.problem() != nil {
			// It may answer, and yet refuse frames. This one means nothing.
			err = inbox.Append(ctx, frame{from: self}.header(), nil)
		}
		if err == nil {
			err = inbox.Keep(ctx)
		}
		s.health.report(s, err)
		_ = sleep(ctx, siteInterval(s.node.options.Lease))
	}
}

func siteInterval(lease time.Duration) time.Duration { return min(lease/4, time.Second) }
