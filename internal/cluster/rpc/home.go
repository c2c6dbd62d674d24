package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/peering"
)

// A session's home is the node that holds it. A request goes where the remote session
// points, or for a plain session to the node that says it has it, and if the session has moved on, catches up and goes again.

// movePause is how long a moving session is given before it is looked for again.
const movePause = 10 * time.Millisecond

// Follow repeats a request for as long as it finds its session moving, within a limit.
func (b *Service) Follow(ctx context.Context, try func() error) error {
	for until := time.Now().Add(peering.CallPatience); ; {
		err := try()
		if !errors.Is(err, peering.ErrMoving) || time.Now().After(until) {
			return err
		}
		select {
		case <-time.After(movePause):
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := b.Peering.CatchUp(ctx); err != nil {
			return err
		}
	}
}

// maxReads bounds how often a read is begun, for nodes that go down under it.
const maxReads = 3

// Reread repeats a read that a node's end has cut short. By then the node's
// sessions are known to be unreachable, or have another home.
func Reread[Answer any](ctx context.Context, b *Service, read func() (Answer, error)) (Answer, error) {
	for reads := 1; ; reads++ {
		answer, err := read()
		if !errors.Is(err, ErrDown) || reads == maxReads {
			return answer, err
		}
		if err := b.Peering.CatchUp(ctx); err != nil {
			return answer, err
		}
	}
}

// NoSession is the failure of a request about a client that has none.
func NoSession(id string) error {
	return &api.Error{Kind: api.ErrNotFound, Cause: fmt.Sprintf("client %q has no session", id)}
}

// A Home is a session, by its first id, and the connection to its node; nil if that is this one.
type Home struct {
	Session session.ID
	Conn    *peering.Conn
}

// HomeOf finds a client's newest session.
func (b *Service) HomeOf(ctx context.Context, id string) (Home, error) {
	if home, known, err := b.knownHome(id); known {
		return home, err
	}
	answers, err := Reread(ctx, b, func() ([]Outcome[session.ID], error) { return b.locate.CallOthers(ctx, id) })
	if err != nil {
		return Home{}, err
	}
	if home, known, err := b.knownHome(id); known { // It has been named meanwhile, and may have moved.
		return home, err
	}
	for _, o := range answers {
		if o.Reply != (session.ID{}) {
			return Home{Session: o.Reply, Conn: o.Conn}, nil
		}
	}
	return Home{}, cmp.Or(b.Peering.CheckReach(fmt.Sprintf("the session of client %q", id)), NoSession(id))
}

func (b *Service) knownHome(id string) (home Home, known bool, err error) {
	b.Broker.View(func(*broker.Worker) {
		if c := b.Broker.Find(id); c != nil {
			home.Session, known = c.SessionID.Base(), true
			home.Conn, err = b.Peering.HomeOf(c)
		}
	})
	return home, known, err
}

// locateHere returns the zero id unless the client's session is on this node.
func (b *Service) locateHere(_ context.Context, id string) (found session.ID, _ error) {
	b.Broker.View(func(*broker.Worker) {
		if c := b.Broker.Find(id); c != nil && c.Local() != nil {
			found = c.SessionID.Base()
		}
	})
	return found, nil
}

// CallHome runs a procedure on the node that has a client's session.
func (p Procedure[Request, Reply]) CallHome(ctx context.Context, id string, request Request) (reply Reply, err error) {
	b := p.service
	err = b.Follow(ctx, func() error {
		home, err := b.HomeOf(ctx, id)
		if err == nil {
			reply, err = p.CallAtHome(ctx, home.Conn, request)
		}
		return err
	})
	return reply, err
}

// CallAtHome is call for a node that was last known to have a session. One that
// has retired before it answered had given that session away.
func (p Procedure[Request, Reply]) CallAtHome(ctx context.Context, x *peering.Conn, request Request) (Reply, error) {
	reply, err := p.Call(ctx, x, request)
	if errors.Is(err, ErrDown) && p.service.HasRetired(x.Member().Shard) {
		err = peering.ErrMoving
	}
	return reply, err
}

// HasRetired reports whether a shard has given its sessions away, and left.
func (b *Service) HasRetired(shard uint32) bool {
	view := b.Peering.Node().View()
	m, _ := view.Member(shard)
	return m.Retired || m.Promoted() && m.State == cluster.Removed
}

// FindHere returns a client's session, if it has settled on this node.
func (b *Service) FindHere(id string) (*broker.Session, error) {
	switch c := b.Broker.Find(id); {
	case c == nil && b.Peering == nil:
		return nil, NoSession(id)
	case c == nil || c.Local() == nil || c.Local().Arriving():
		return nil, peering.ErrMoving
	default:
		return c.Local(), nil
	}
}

// A Selection is some of one client's sessions: its present one, and those that
// it has left to successors. They may be on different nodes.
type Selection struct {
	ClientID string `json:"client"`
	// Live and Ended choose those that MQTT has not ended, and has.
	Live  bool `json:"live,omitempty"`
	Ended bool `json:"ended,omitempty"`
	// Whole waits for their queues to have arrived.
	Whole bool `json:"whole,omitempty"`
}

// Selected finds those of them that this node knows. It needs the state lock.
func (b *Service) Selected(s Selection) []*broker.Subscriber {
	return slices.DeleteFunc(slices.Collect(b.Broker.SessionsOf(s.ClientID)), func(c *broker.Subscriber) bool {
		return c.Ended && !s.Ended || !c.Ended && !s.Live
	})
}

// A Tally is the sessions that a change has been tried on, and the sum of what it counted.
type Tally struct {
	Sessions []session.ID `json:"lineages"`
	Count    int          `json:"count"`
}

// Changing makes the procedure that changes the selected sessions on one node.
func Changing(b *Service, do func(*broker.Worker, *broker.Session) int) func(context.Context, Selection) (Tally, error) {
	return func(ctx context.Context, s Selection) (done Tally, err error) {
		err = b.ChangeHere(ctx, func(w *broker.Worker) error {
			var sessions []*broker.Session
			for _, c := range b.Selected(s) {
				if c.Local() != nil {
					sessions = append(sessions, c.Local())
				}
			}
			if len(sessions) == 0 || slices.ContainsFunc(sessions, (*broker.Session).Arriving) {
				return peering.ErrMoving
			}
			for _, c := range sessions {
				if err := b.Peering.CheckWhole(c); s.Whole && err != nil {
					return err
				}
			}
			for _, c := range sessions {
				done.Sessions, done.Count = append(done.Sessions, c.SessionID.Base()), done.Count+do(w, c)
			}
			return nil
		})
		return done, err
	}
}

// ChangeSessions changes the selected sessions, each at its home. It does not
// begin if one of those is down.
func (b *Service) ChangeSessions(ctx context.Context, p Procedure[Selection, Tally], s Selection) (total Tally, err error) {
	var wanted []session.ID
	begun := false
	err = b.Follow(ctx, func() error {
		for !begun || len(wanted) > 0 {
			homes, err := b.homesOf(ctx, s)
			if err != nil {
				return err
			}
			for i := 0; !begun && i < len(homes); i++ {
				wanted = append(wanted, homes[i].Session)
			}
			begun = true
			at := slices.IndexFunc(homes, func(h Home) bool { return slices.Contains(wanted, h.Session) })
			if at < 0 {
				break
			}
			done, err := p.CallAtHome(ctx, homes[at].Conn, s)
			if err != nil {
				return err
			}
			total.Sessions, total.Count = append(total.Sessions, done.Sessions...), total.Count+done.Count
			before := len(wanted)
			if wanted = slices.DeleteFunc(wanted, func(l session.ID) bool { return slices.Contains(done.Sessions, l) }); len(wanted) == before {
				return peering.ErrMoving
			}
		}
		return nil
	})
	if err != nil || len(total.Sessions) == 0 {
		return total, err
	}
	return total, b.Peering.Confirm(ctx)
}

// homesOf finds the selected sessions. Only the newest can be plain, and then it is live.
func (b *Service) homesOf(ctx context.Context, s Selection) (homes []Home, err error) {
	newest, err := b.HomeOf(ctx, s.ClientID)
	if errors.Is(err, api.ErrNotFound) {
		newest, err = Home{}, nil
	}
	b.Broker.View(func(*broker.Worker) {
		if s.Live && newest.Conn != nil && b.Peering.Find(newest.Session) == nil {
			homes = append(homes, newest)
		}
		for _, c := range b.Selected(s) {
			x, failure := b.Peering.HomeOf(c)
			homes, err = append(homes, Home{Session: c.SessionID.Base(), Conn: x}), cmp.Or(err, failure)
		}
	})
	return homes, err
}
