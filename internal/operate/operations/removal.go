package operations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A removal takes messages out of a client's queues. A node is asked for one stretch of them at
// a time, so that no backlog is too long for a call.
type removal struct {
	Client string `json:"client"`
	// IDs are those that are still to be found; nil for all.
	IDs []string `json:"ids,omitempty"`
	// DeadLetters chooses those, and not the messages that wait. Queue is then the key of the one to go through.
	DeadLetters bool   `json:"dead_letters,omitempty"`
	Queue       string `json:"queue,omitempty"`
	// Retry has them queued for the session To, which is on a shard, if the client HasSession.
	Retry      bool       `json:"retry,omitempty"`
	HasSession bool       `json:"has_session,omitempty"`
	To         session.ID `json:"to,omitzero"`
	Shard      uint32     `json:"shard,omitempty"`
	// Queued is the size of what waits for the client, with what the retry has added.
	Queued int64 `json:"queued,omitempty"`

	// From is where the node goes on. What it has parked Since it began is left, or else a
	// consumer that refuses them all would keep a retry going for good.
	From  bookmark     `json:"from,omitempty"`
	Since message.Time `json:"since,omitempty"`
}

// removed is a node's answer.
type removed struct {
	IDs []string `json:"ids,omitempty"`
	// Next is empty once the node has no more.
	Next   bookmark     `json:"next,omitempty"`
	Since  message.Time `json:"since"`
	Queued int64        `json:"queued,omitempty"`
	// Refusal is why it has stopped short.
	Refusal string `json:"refusal,omitempty"`
}

// RemoveQueued discards one message that waits for a client, in any of its sessions.
func (o *Operations) RemoveQueued(ctx context.Context, client, id string) error {
	_, err := o.remove(ctx, removal{Client: client, IDs: []string{id}})
	return err
}

func (o *Operations) remove(ctx context.Context, r removal) (count int, err error) {
	if err := checkClientID(r.Client); err != nil {
		return 0, err
	}
	chosen := r.IDs != nil
	r.IDs = slices.Compact(slices.Sorted(slices.Values(r.IDs)))
	err = o.service.Follow(ctx, func() error {
		visits, err := o.planRemoval(ctx, &r)
		for i := 0; i < len(visits) && err == nil && (!chosen || len(r.IDs) > 0); i++ {
			var more int
			more, err = o.removeOn(ctx, visits[i], &r)
			count += more
		}
		return err
	})
	switch {
	case err == nil && len(r.IDs) > 0 && r.DeadLetters:
		err = notFound("client %q has no dead letter %.80q", r.Client, r.IDs[0])
	case err == nil && len(r.IDs) > 0:
		err = notFound("no message %.80q waits for client %q", r.IDs[0], r.Client)
	}
	if err != nil && count > 0 {
		return count, fmt.Errorf("%w (the %d before it are done)", err, count)
	}
	return count, err
}

// A visit is to one dead-letter queue, or to all of a client's sessions on one shard.
type visit struct {
	conn  *peering.Conn
	queue string
}

// planRemoval lists the visits, with the oldest dead letters first. It fails if any is out of reach.
func (o *Operations) planRemoval(ctx context.Context, r *removal) (visits []visit, _ error) {
	if r.Retry || !r.DeadLetters {
		if err := o.findReceiver(ctx, r); err != nil {
			return nil, err
		}
	}
	if !r.DeadLetters {
		for _, x := range o.peering.LiveShards() {
			visits = append(visits, visit{conn: x})
		}
		return visits, nil
	}
	answers, err := askEveryShard(ctx, o, o.calls.deadLetterKeys, r.Client)
	for _, answer := range answers {
		for _, key := range answer.Reply {
			visits = append(visits, visit{answer.Conn, key})
		}
	}
	slices.SortFunc(visits, func(a, b visit) int { return cmp.Compare(a.queue, b.queue) })
	return visits, err
}

// removeOn makes a visit, and strikes off the ids that it finds. What it has retried has
// arrived when it returns, so that the next visit's messages come after.
func (o *Operations) removeOn(ctx context.Context, v visit, r *removal) (count int, _ error) {
	for r.Queue, r.From, r.Since = v.queue, "", 0; ; {
		done, err := o.calls.remove.CallAtHome(ctx, v.conn, *r)
		if err != nil {
			return count, err
		}
		count, r.From, r.Since, r.Queued = count+len(done.IDs), done.Next, done.Since, done.Queued
		r.IDs = slices.DeleteFunc(r.IDs, func(id string) bool { return slices.Contains(done.IDs, id) })
		if done.Refusal != "" {
			return count, conflict("%s", done.Refusal)
		}
		if done.Next == "" || r.IDs != nil && len(r.IDs) == 0 {
			return count, o.peering.CatchUp(ctx)
		}
	}
}

// findReceiver finds where a retry sends its messages.
func (o *Operations) findReceiver(ctx context.Context, r *removal) error {
	home, err := o.service.HomeOf(ctx, r.Client)
	if r.HasSession = err == nil; err != nil && !errors.Is(err, api.ErrNotFound) {
		return err
	}
	err = nil
	o.broker.View(func(*broker.Worker) {
		if s := o.receiverOf(r.Client); s != nil {
			home.Session, r.HasSession = s.SessionID.Base(), true
			home.Conn, err = o.peering.HomeOf(s)
		}
	})
	if r.To, r.Shard = home.Session, o.broker.Shard(); home.Conn != nil {
		r.Shard = home.Conn.Member().Shard
	}
	if err != nil || !r.HasSession || !r.Retry {
		return err
	}
	client, err := o.readClient(ctx, r.Client)
	r.Queued = client.QueuedBytes
	return err
}

// receiverOf returns the session that is to have a client's dead letters, if this node knows it.
// While the client has yet to name its successors again, that is the last that it has left to
// them. It needs the state lock.
func (o *Operations) receiverOf(client string) *broker.Subscriber {
	newest := o.newestOf(client)
	if newest != nil && newest.Half.Client {
		return cmp.Or(o.peering.OtherHalf(newest), newest)
	}
	receiver := newest
	for s := range o.broker.SessionsOf(client) {
		if p := s.Participant(); newest.Participant() == nil && p != nil && p.Overlaps() {
			receiver = s
		}
	}
	return receiver
}

// queuesOf finds a client's sessions on this node.
func (o *Operations) queuesOf(client string) queueFinder {
	return func(from string) (key string, found *broker.Session, _ error) {
		for s := range o.broker.SessionsOf(client) {
			if c := s.Local(); c != nil {
				if next := fmt.Sprintf("%016x", c.Key); next >= from && (found == nil || next < key) {
					key, found = next, c
				}
			}
		}
		return key, found, nil
	}
}

func (o *Operations) removeHere(ctx context.Context, r removal) (done removed, err error) {
	find := o.queuesOf(r.Client)
	if done.Since, done.Queued = cmp.Or(r.Since, o.broker.Now()), r.Queued; r.DeadLetters {
		find = o.deadLetterQueue(r.Queue)
	}
	s, err := o.scan(ctx, find, r.From)
	if err != nil {
		return done, err
	}
	if s != nil {
		done.Next = s.after(len(s.Entries) - 1)
	}
	wanted := func(entry session.Entry) bool {
		if r.IDs == nil {
			return entry.History.ParkedAt <= done.Since || entry.History.ParkedAt > o.broker.Now()
		}
		_, found := slices.BinarySearch(r.IDs, entry.ID())
		return found
	}
	// A message may go from a queue to a window and back during a scan, so those come first and last.
	windows := !r.DeadLetters && (r.From == "" || s == nil)
	if !windows && (s == nil || !slices.ContainsFunc(s.Entries, wanted)) {
		if r.IDs == nil { // The rest is newer still.
			done.Next = ""
		}
		return done, nil
	}
	err = o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		if windows && w.RemoveInFlight(r.Client, r.IDs[0]) {
			done.IDs = r.IDs
		} else if s != nil {
			return o.removeFrom(w, &r, s, wanted, &done)
		}
		return nil
	})
	return done, err
}

func (o *Operations) removeFrom(w *broker.Worker, r *removal, s *scanned, wanted func(session.Entry) bool, done *removed) error {
	if err := o.checkSettled(s.queue); err != nil {
		return err
	}
	for i, entry := range s.Entries {
		err := s.queue.Queue.Removable(s.Place(i))
		if errors.Is(err, session.ErrNotThere) || !wanted(entry) {
			continue
		}
		if err == nil && r.Retry {
			err = o.requeue(w, r, entry.Revived())
		}
		switch {
		case errors.Is(err, peering.ErrMoving) && done.IDs == nil:
			return err
		case err != nil:
			done.Refusal = err.Error()
			return nil
		case !r.Retry:
			s.queue.Drop(w, session.DropPurged, 1)
		}
		s.queue.RemoveQueued(w, s.Place(i), &entry)
		done.IDs, done.Queued = append(done.IDs, entry.ID()), r.Queued
	}
	return nil
}

// requeue puts a dead letter on its way in the open batch, which also takes it from its queue.
func (o *Operations) requeue(w *broker.Worker, r *removal, entry session.Entry) error {
	if why := o.broker.StoreRefusal(w.Now()); why != refuse.None {
		return why
	}
	if !r.HasSession {
		err := w.RequeueInGroup(entry)
		if errors.Is(err, broker.ErrNoMember) {
			return fmt.Errorf("%w; connect it, and try again", rpc.NoSession(r.Client))
		}
		return err
	}
	if r.Queued > 0 && r.Queued+entry.Message.Size() > w.Settings().QueueLimit(true) { // or it would push out another
		return errors.New("the client's queue is at max-queue-size; try again once it has room")
	}
	if r.Queued += entry.Message.Size(); r.Shard != o.broker.Shard() {
		return o.peering.Requeue(w, r.Shard, r.Client, r.To, &entry)
	}
	to := o.receiverOf(r.Client)
	if to == nil || to.Local() == nil {
		return peering.ErrMoving
	}
	w.Requeue(entry, to.Local())
	return nil
}
