package peering

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A donor is a twin that has given up its client id and subscriptions. It follows the
// client's session from node to node and gives it its messages there, so each leaves one
// queue and enters the other in the same batch. It stays until every node is up, since
// one that is down may hold more for it. It changes only under the exclusive state lock.
type donor struct {
	*local
	inlet session.Inlet
	// stalled is set while it has to wait for room in the other's queue, or for a node.
	stalled   bool
	inBarrier bool
}

func (t *twins) addDonor(l *local) {
	if t.donors == nil {
		t.donors = make(map[string][]*donor)
	}
	t.donors[l.ClientID] = append(t.donors[l.ClientID], &donor{local: l})
}

func (d *donor) finished() bool { return d.Over() || d.hasLeft() }

func (d *donor) empty() bool { return d.Owed() == 0 && d.Queue.Empty() && !d.Lent() }

func (d *donor) giving() bool { return !d.finished() && !d.empty() && !d.stalled }

func (w *worker) reviewDonors() {
	p, visits := w.p, 0
	if !w.mayMerge() {
		return
	}
	var spent []*donor
	for id, donors := range p.twins.donors {
		donors = slices.DeleteFunc(donors, (*donor).finished)
		if p.twins.donors[id] = donors; len(donors) == 0 {
			delete(p.twins.donors, id)
		}
		for _, d := range donors {
			if d.review(w); !d.finished() && d.empty() && !d.inBarrier {
				spent = append(spent, d)
			}
		}
		if visits++; visits == twinsAtOnce {
			break
		}
	}
	if len(spent) > 0 && p.allUp() {
		w.endDonors(spent)
	}
}

func (d *donor) review(w *worker) {
	p := w.p
	d.Settle(w.Worker, nil)
	switch to := p.broker.Find(d.ClientID); {
	case d.empty():
	case p.broker.Twins()[d.ClientID] != nil: // it is not known yet which goes on
	case to == nil || to.Ended || to.User != d.User || to.SessionID.Base() != d.Merge.Into && to.Replaces == d.Merge.Line:
		d.giveWay(w, "ending a merged session, since the one that was to get its messages is over")
	case to.Local() == nil:
		d.stalled = Unreachable(to)
		d.goTo(w, to)
	case to.Local().Queue.Gated(): // some that it has given may still be on their way
	case !p.broker.Commits().Congested():
		d.give(w, p.localOf(to))
	}
}

// give passes on what is in memory, as far as the other's queue has room, and asks for the next page.
func (d *donor) give(w *worker, to *local) {
	limit := w.Settings().QueueLimit(true)
	d.stalled = false
	fits := func(entry *session.Entry) bool {
		d.stalled = d.stalled || to.Queue.Len() > 0 && to.Queue.Bytes()+entry.Message.Size() > limit
		return !d.stalled
	}
	// A sweep or a successor may have set entries aside, in either queue.
	d.Queue.Retry()
	to.Queue.Retry()
	d.Window.WithdrawFunc(func(flight *session.Flight) bool {
		if fits(&flight.Entry) {
			entry := flight.Entry
			entry.Redelivered = true
			d.pass(w, to, entry)
		}
		return !d.stalled
	})
	for entry, _ := d.Queue.Peek(); entry != nil && fits(entry); entry, _ = d.Queue.Peek() {
		taken := *entry
		d.Take(w.Worker)
		d.pass(w, to, taken)
	}
	d.Fetch(w.Worker)
	to.Schedule(w.Worker)
}

func (d *donor) pass(w *worker, to *local, entry session.Entry) {
	var inlet *session.Inlet
	if entry.QoS > 0 && to.SessionID.Base() == d.Merge.Into { // only that one has kept places
		inlet, entry.Seq = &d.inlet, d.Merge.Seq
		d.Merge.Seq++
	}
	d.StoredQueue.TouchRecord(w.Worker)
	w.Begin(entry.Message, 1)
	defer to.Guard().Unlock()
	to.Arrive(w.Worker, entry, inlet)
}

// endDonors ends those to which nothing more can come. The first barrier brings each message
// to the node that it was sent to, and the second brings it from there.
func (w *worker) endDonors(spent []*donor) {
	for _, d := range spent {
		d.inBarrier = true
	}
	w.barrier(wire.Ping{Deep: true}, func(w *worker) {
		whole := w.p.allUp()
		w.barrier(wire.Ping{Deep: true}, func(w *worker) {
			whole = whole && w.p.allUp() && !w.Closed()
			for _, d := range spent {
				if d.inBarrier = false; whole && !d.finished() && d.empty() {
					d.End(w.Worker)
				}
			}
		})
	})
}
