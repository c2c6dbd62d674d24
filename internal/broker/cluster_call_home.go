package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
)

// A session's home is the node that holds it. A request goes where the ghost
// points, and if the session has moved on, catches up and goes again.

// errMoving is the answer of a node that a session has left, or has not all reached.
var errMoving = errors.New("the session is moving between nodes; try again")

// movePause is how long a moving session is given before it is looked for again.
const movePause = 10 * time.Millisecond

// follow repeats a request for as long as it finds its session moving, within a limit.
func (b *Broker) follow(ctx context.Context, try func() error) error {
	for until := time.Now().Add(callPatience); ; {
		err := try()
		if !errors.Is(err, errMoving) || time.Now().After(until) {
			return err
		}
		select {
		case <-time.After(movePause):
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := b.CatchUp(ctx); err != nil {
			return err
		}
	}
}

// maxReads bounds how often a read is begun, for nodes that go down under it.
const maxReads = 3

// reread repeats a read that a node's end has cut short. By then the node's
// sessions are known to be stranded, or have another home.
func reread[Answer any](ctx context.Context, b *Broker, read func() (Answer, error)) (Answer, error) {
	for reads := 1; ; reads++ {
		answer, err := read()
		if !errors.Is(err, errDown) || reads == maxReads {
			return answer, err
		}
		if err := b.CatchUp(ctx); err != nil {
			return answer, err
		}
	}
}

// home returns the wire to a session's node; nil if that is this one.
func (b *Broker) home(c *client) (*peerConn, error) {
	switch {
	case c.ghost == nil:
		return nil, nil
	case c.stranded():
		return nil, b.outOfReach(c.ghost.link, fmt.Sprintf("the session of client %q", c.ClientID))
	}
	return c.ghost.link.wire, nil
}

// stranded reports whether a session is on a node that cannot be asked about it.
func (c *client) stranded() bool { return c.ghost != nil && !c.ghost.link.reachable() }

// absence says why a link is not reachable.
func (l *peerLink) absence() string {
	if l.member.Promoted() {
		return "being taken over"
	}
	if l.wire != nil {
		return "still joining"
	}
	return "down"
}

// outOfReach is the failure of a request for what lies on a link that is not
// reachable. It matches errMoving if that is about to change unaided.
func (b *Broker) outOfReach(l *peerLink, what string) error {
	cause := fmt.Sprintf("%s is on node %q, which is %s", what, l.member.Name, l.absence())
	if l.member.Live() || hasHeir(&b.cluster.view, l.member) {
		return &api.Error{Kind: errMoving, Cause: cause}
	}
	return errors.New(cause)
}

// hasHeir reports whether a shard is being taken over, or is down and can be.
func hasHeir(view *cluster.View, m cluster.Member) bool {
	if m.Live() {
		return m.Promoted()
	}
	return m.State == cluster.Down && slices.ContainsFunc(m.Backups, func(backup cluster.Backup) bool {
		_, held := view.Holder(backup)
		return held
	})
}

func noSession(id string) error { return notFound("client %q has no session", id) }

// callHome runs a procedure on the node that has a client's session.
func (p procedure[Request, Reply]) callHome(ctx context.Context, id string, request Request) (reply Reply, err error) {
	b := p.broker
	err = b.follow(ctx, func() (err error) {
		var x *peerConn
		b.sharing(func(*Worker) {
			if c, found := b.clients.Get(id); found {
				x, err = b.home(c)
			} else {
				err = noSession(id)
			}
		})
		if err == nil {
			reply, err = p.callAtHome(ctx, x, request)
		}
		return err
	})
	return reply, err
}

// callAtHome is call for a node that was last known to have a session. One that
// has retired before it answered had given that session away.
func (p procedure[Request, Reply]) callAtHome(ctx context.Context, x *peerConn, request Request) (Reply, error) {
	reply, err := p.call(ctx, x, request)
	if errors.Is(err, errDown) && p.broker.hasRetired(x.member.Shard) {
		err = errMoving
	}
	return reply, err
}

func (b *Broker) hasRetired(shard uint32) bool {
	view := b.cluster.node.View()
	m, _ := view.Member(shard)
	return m.Retired || m.Promoted() && m.State == cluster.Removed
}

// findHere returns a client's session, if it has settled on this node.
func (b *Broker) findHere(id string) (*client, error) {
	switch c, found := b.clients.Get(id); {
	case !found:
		return nil, noSession(id)
	case c.ghost != nil || c.arriving():
		return nil, errMoving
	default:
		return c, nil
	}
}

// arriving reports whether a session has come for a connection that has yet to get it.
func (c *client) arriving() bool { return c.resident != nil && c.resident.unsettled }

// checkWhole fails while a part of a session's queue is still on its old node.
func (b *Broker) checkWhole(c *client) error {
	if b.cluster == nil || !c.Queue.Gated() {
		return nil
	}
	if l := b.cluster.links[c.Move.From]; l != nil && !l.reachable() {
		return b.outOfReach(l, fmt.Sprintf("a part of the queue of client %q", c.ClientID))
	}
	return errMoving
}

// A selection is some of one client's sessions: its present one, and those that
// it has left to successors. They may be on different nodes.
type selection struct {
	ClientID string `json:"client"`
	// Live and Ended choose those that MQTT has not ended, and has.
	Live  bool `json:"live,omitempty"`
	Ended bool `json:"ended,omitempty"`
	// Whole waits for their queues to have arrived.
	Whole bool `json:"whole,omitempty"`
}

func (b *Broker) selected(s selection) []*client {
	return slices.DeleteFunc(slices.Collect(b.sessionsOf(s.ClientID)), func(c *client) bool {
		return c.Ended && !s.Ended || !c.Ended && !s.Live
	})
}

// A tally is the sessions that a change has been tried on, and the sum of what it counted.
type tally struct {
	Lineages []session.ID `json:"lineages"`
	Count    int          `json:"count"`
}

// changing makes the procedure that changes the selected sessions on one node.
func changing(b *Broker, do func(*Worker, *client) int) func(context.Context, selection) (tally, error) {
	return func(ctx context.Context, s selection) (done tally, err error) {
		err = b.changeHere(ctx, func(w *Worker) error {
			sessions := slices.DeleteFunc(b.selected(s), func(c *client) bool { return c.ghost != nil })
			if len(sessions) == 0 || slices.ContainsFunc(sessions, (*client).arriving) {
				return errMoving
			}
			for _, c := range sessions {
				if err := b.checkWhole(c); s.Whole && err != nil {
					return err
				}
			}
			for _, c := range sessions {
				done.Lineages, done.Count = append(done.Lineages, c.SessionID.Base()), done.Count+do(w, c)
			}
			return nil
		})
		return done, err
	}
}

// changeSessions changes the selected sessions, each at its home. It does not
// begin if one of those is down.
func (b *Broker) changeSessions(ctx context.Context, p procedure[selection, tally], s selection) (total tally, err error) {
	var wanted []session.ID
	b.sharing(func(*Worker) {
		for _, c := range b.selected(s) {
			wanted = append(wanted, c.SessionID.Base())
		}
	})
	err = b.follow(ctx, func() error {
		for {
			homes, err := b.homesOf(s, wanted)
			if err != nil || len(homes) == 0 {
				return err
			}
			done, err := p.callAtHome(ctx, homes[0], s)
			if err != nil {
				return err
			}
			total.Lineages, total.Count = append(total.Lineages, done.Lineages...), total.Count+done.Count
			before := len(wanted)
			if wanted = slices.DeleteFunc(wanted, func(l session.ID) bool { return slices.Contains(done.Lineages, l) }); len(wanted) == before {
				return errMoving
			}
		}
	})
	if err != nil || len(total.Lineages) == 0 {
		return total, err
	}
	return total, b.confirm(ctx)
}

// homesOf finds those of the selected sessions that are wanted.
func (b *Broker) homesOf(s selection, wanted []session.ID) (homes []*peerConn, err error) {
	b.sharing(func(*Worker) {
		for _, c := range b.selected(s) {
			if err == nil && slices.Contains(wanted, c.SessionID.Base()) {
				var x *peerConn
				x, err = b.home(c)
				homes = append(homes, x)
			}
		}
	})
	return homes, err
}
