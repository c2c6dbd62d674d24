package peering

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// dismissInterval is how often a node that is short of copies closes the connections that wait for a commit.
const dismissInterval = time.Second

// While a shard has too few copies in sync, no commit is confirmed. Publishers wait for a
// lease, in which a new copy is usually made, and are then refused.

// followShortage begins and ends that.
func (w *worker) followShortage() {
	p := w.p
	short := p.view.Self.Short && p.stage == serving
	switch refusesFrom := p.refusesFrom.Load(); {
	case short && refusesFrom == 0:
		p.refusesFrom.Store(int64(w.Now().Add(p.lease)))
	case !short && refusesFrom != 0:
		if p.refusesFrom.Store(0); p.dismissedAt != 0 {
			w.Log(slog.LevelInfo, "this node has enough copies again, and accepts messages")
		}
		p.dismissedAt = 0
		p.resumeStalled()
	case p.StoreRefusal(w.Now()) != refuse.None && p.dismissedAt.Add(dismissInterval).Passed(w.Now()):
		if p.dismissedAt == 0 {
			w.Log(slog.LevelError, "refusing the messages that need storing", slog.String("cause", refuse.TooFewCopies.Error()))
		}
		p.dismissedAt = w.Now()
		w.DisconnectWaiting(refuse.TooFewCopies.Fault(), false)
		p.resumeStalled()
	}
}

// refuseStuck answers the clients that have waited a lease for something that may last:
// barriers do not pass the frames that wait for a commit, nor a failover that waits for a node.
func (w *worker) refuseStuck() {
	p := w.p
	shortage := w.lastingShortage()
	if r := &p.rounds; shortage != nil && r.holdsClients() && r.current.began.Add(p.lease).Passed(w.Now()) {
		w.DisconnectWaiting(packet.Errorf(packet.ServerUnavailable, "%v", shortage), true)
		r.current.began = w.Now()
	}
	var stuck []*claim
	for _, queue := range p.claims {
		if c := queue.claims[0]; c.waiting && c.began.Add(p.lease).Passed(w.Now()) {
			stuck = append(stuck, queue.claims...)
		}
	}
	if len(stuck) == 0 {
		return
	}
	cause := cmp.Or(shortage, p.blockedFailover(), p.listing.trouble())
	for _, c := range stuck {
		if cause != nil {
			c.conn.Disconnect(w.Worker, broker.ByBroker, packet.Errorf(packet.ServerUnavailable, "%v", cause))
		}
	}
}

// lastingShortage names a shard that is short of copies, once that has been so for a lease. The
// moment in which a lost backup is replaced is no reason to refuse anybody.
func (w *worker) lastingShortage() error {
	p := w.p
	members := append([]cluster.Member{p.view.Self}, p.view.Members...)
	at := slices.IndexFunc(members, func(m cluster.Member) bool { return m.Short && m.State == cluster.Up })
	if at < 0 {
		p.anyShortSince = 0
		return nil
	}
	if p.anyShortSince = cmp.Or(p.anyShortSince, w.Now()); !p.anyShortSince.Add(p.lease).Passed(w.Now()) {
		return nil
	}
	return fmt.Errorf("node %q has fewer copies in sync than min-copies", members[at].Name)
}

// StoreRefusal implements [broker.Cluster].
func (p *Peering) StoreRefusal(now message.Time) refuse.Reason {
	if from := p.refusesFrom.Load(); from != 0 && int64(now) >= from {
		return refuse.TooFewCopies
	}
	return refuse.None
}

// Answers implements [broker.Cluster].
func (p *Peering) Answers(now message.Time) bool {
	return p.serves(now) && int64(now) >= p.refusesFrom.Load() && p.knowsRoutes(now)
}

// Health implements [broker.Cluster].
func (p *Peering) Health(now message.Time) error {
	if p == nil {
		return nil
	}
	if p.options.Agent.Options().VoteOnly {
		if view := p.node.View(); view.Problem != nil || time.Now().After(view.LeaseEnds) {
			return cmp.Or(view.Problem, view.Waiting, errLeaseOver)
		}
		return nil
	}
	if err := p.InTouch(); err != nil {
		return err
	}
	if refusal := p.StoreRefusal(now); refusal != refuse.None {
		return refusal
	}
	return p.listing.trouble()
}
