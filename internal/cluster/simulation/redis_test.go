package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A server is one Redis primary.
type server struct {
	identity string
	offset   time.Duration
	down     bool
	dataset
	// saved is its last snapshot, and also what a replica that lags would have.
	saved dataset
}

// A dataset is what the control log keeps in Redis.
type dataset struct {
	// presence is sorted by id.
	presence []written
	round    uint64
	winner   metadata.NodeID
	// recent are the last messages, which an inbox may deliver again after Redis has gone back.
	recent [16]*control.Message
}

type written struct {
	control.Presence
	at time.Duration
}

func (d dataset) clone() dataset {
	d.presence = slices.Clone(d.presence)
	return d
}

func (d *dataset) find(id metadata.NodeID) (at int, found bool) {
	return slices.BinarySearchFunc(d.presence, id, func(p written, id metadata.NodeID) int { return cmp.Compare(p.ID, id) })
}

func (w *world) newServer() *server {
	s := &server{offset: w.between(0, w.lease)}
	w.reset(s, dataset{})
	return s
}

// reset gives a server other data, and so a new identity.
func (w *world) reset(s *server, data dataset) {
	if s.dataset = data.clone(); !w.anonymous {
		s.identity = fmt.Sprintf("redis-%04x", w.random.Uint32())
	}
	for _, message := range data.recent {
		if message != nil && w.chance(0.5) {
			w.deliver(s, message)
		}
	}
}

// visit carries out a poll, which is atomic.
func (w *world) visit(s *server, poll *control.Poll) control.Roll {
	now := w.now + s.offset
	if p := poll.Presence; p != nil {
		if at, found := s.find(p.ID); found {
			if s.presence[at] = (written{*p, now}); poll.Brief && p.Server == s.identity {
				return control.Roll{Micros: (time.Hour + now).Microseconds(), Server: s.identity, Brief: true}
			}
		} else {
			s.presence = slices.Insert(s.presence, at, written{*p, now})
		}
		if poll.Claim.Server != "" && poll.Claim.Server == s.identity && poll.Claim.Round > s.round {
			s.round, s.winner, w.tieWinners = poll.Claim.Round, p.ID, append(w.tieWinners, p.ID)
			w.note("%s wins round %d", p.Name, s.round)
		}
	}
	for _, id := range poll.Forget {
		if at, found := s.find(id); found {
			s.presence = slices.Delete(s.presence, at, at+1)
		}
	}
	roll := control.Roll{
		Micros: (time.Hour + now).Microseconds(), Nodes: make([]control.Listed, len(s.presence)), Server: s.identity, Round: s.round, Winner: s.winner,
	}
	w.listed += len(s.presence)
	for i := range s.presence {
		roll.Nodes[i] = control.Listed{Presence: s.presence[i].Presence, Age: now - s.presence[i].at}
	}
	return roll
}

// A network is how badly the inboxes work at present: the share of the messages that they
// lose, repeat, and hold back for up to two leases. They always reorder.
type network struct{ loss, repeats, delays float64 }

func (w *world) latency() time.Duration { return w.between(100*time.Microsecond, w.slowest) }

// reaches returns the Redis server that a node can use, or nil.
func (n *node) reaches() *server {
	if n.cut || n.server.down {
		return nil
	}
	return n.server
}

// joined reports whether Redis carries data between two nodes.
func joined(a, b *node) bool { return a.reaches() != nil && a.reaches() == b.reaches() }

func (n *node) send(message *control.Message) {
	s := n.reaches()
	if n.sent++; s == nil || n.chance(n.network.loss) {
		return
	}
	s.recent[n.random.IntN(len(s.recent))] = message
	for n.deliver(s, message); n.chance(n.network.repeats); {
		n.deliver(s, message)
	}
}

// deliver gives a message to whichever run reads its inbox by the time that it arrives.
func (w *world) deliver(s *server, message *control.Message) {
	delay := w.latency()
	if w.chance(w.network.delays) {
		delay = w.between(0, pick(w, w.lease/10, 2*w.lease))
	}
	w.after(delay, func() {
		for _, n := range w.nodes {
			if p := n.process; p != nil && p.machine.ID() == message.To && n.reaches() == s {
				p.drive(func(now time.Time) { p.machine.Receive(now, *message) })
			}
		}
	})
}

// poll has one visit under way at a time. Of those that come meanwhile, the last is made next.
func (p *process) poll(poll *control.Poll) {
	if p.polling {
		p.nextPoll = poll
		return
	}
	p.polling, p.nextPoll = true, nil
	p.world.after(p.latency(), func() { // It arrives even if the process has died.
		var roll control.Roll
		s := p.reaches()
		if s != nil {
			roll = p.visit(s, poll)
		}
		p.after(p.latency(), func() {
			if p.polling = false; p.nextPoll != nil {
				p.poll(p.nextPoll)
			}
			if s != nil && !p.chance(p.network.loss/2) {
				p.drive(func(now time.Time) {
					p.observeRoll(&roll)
					p.machine.Rolled(now, roll)
				})
			}
		})
	})
}
