package cluster

import (
	"errors"
	"time"

	"github.com/heirmq/heirmq/internal/backplane"
)

// A site tells the other nodes, in the Notice, which Redis this one has for its
// group. Two nodes use it only while they name the same, and otherwise the
// cluster's. It names none while that Redis fails, so the other groups neither
// wait for this one nor take it for dead.
type site struct {
	node  *Node
	redis *backplane.Client
	// strangers has the nodes of the group that name another Redis, and since when.
	// The time is zero once the log has it.
	strangers map[backplane.Run]time.Time
}

// meet is the first use of the group's Redis. Its error is a refusal.
func (s *site) meet() error {
	n := s.node
	identity, err := s.redis.Identify(n.ctx)
	if errors.Is(err, backplane.ErrUnfit) {
		return refusal(err)
	}
	n.health.report(s, err)
	s.name(identity)
	return nil
}

func (s *site) name(identity string) {
	s.node.Post(func(notice *Notice) { notice.GroupRedis = identity })
}

// watch runs until the node stops.
func (s *site) watch(self backplane.Run) {
	n, inbox := s.node, s.redis.Inbox(self)
	interval := min(n.options.Lease/4, time.Second)
	for n.ctx.Err() == nil {
		if n.health.suffers(backplane.ErrGroup) {
			s.name("")
		}
		identity, err := s.redis.Identify(n.ctx)
		if err == nil {
			err = inbox.Keep(n.ctx)
		}
		if n.health.report(s, err); n.health.suffers(backplane.ErrGroup) {
			s.name("")
			s.strangers = nil
			_ = sleep(n.ctx, maxPause)
			continue
		}
		s.name(identity)
		s.warn(identity, 2*interval)
		select {
		case <-n.ctx.Done():
		case <-n.health.turned:
		case <-time.After(interval):
		}
	}
}

// warn has patience, because the nodes find a Redis's new identity one by one.
func (s *site) warn(identity string, patience time.Duration) {
	view, strangers := s.node.View(), map[backplane.Run]time.Time{}
	for _, m := range view.Members {
		if !m.Live() || m.Site() != view.Self.Site() || m.Notice.GroupRedis == identity {
			continue
		}
		since, known := s.strangers[m.run()]
		if !known {
			since = time.Now()
		} else if !since.IsZero() && time.Since(since) >= patience {
			since = time.Time{}
			s.node.log.Warn("a node of this group does not use the same Redis for it, so their traffic goes through the cluster's; "+
				"give both the same --group-redis", "node", m.Name, "group", m.Site())
		}
		strangers[m.run()] = since
	}
	s.strangers = strangers
}
