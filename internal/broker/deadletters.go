package broker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
)

// A client's dead letters lie in a dead-letter queue: a persistent session of their own, with no
// subscriptions and no connection. So they outlive the client's sessions, and are paged, copied,
// backed up and taken over with no code of their own. Each node makes one when it first needs
// it, under a new id, so a client may have several.

// DeadLetters has the dead-letter queues on this node, by [session.Record.DeadLetterKey]. It needs the state lock.
func (b *Broker) DeadLetters() *btree.Map[string, *Session] { return &b.deadLetters }

// DeadLettersOf lists one client's.
func (b *Broker) DeadLettersOf(clientID string) (queues []*Session) {
	b.deadLetters.Ascend(clientID+"\x00", func(_ string, c *Session) bool {
		if c.DeadLettersOf == clientID {
			queues = append(queues, c)
		}
		return c.DeadLettersOf == clientID
	})
	return queues
}

func (w *Worker) deadLetterQueue(clientID string) *Session {
	b := w.broker
	if queues := b.DeadLettersOf(clientID); len(queues) > 0 {
		return queues[0]
	}
	c := b.addSession(&session.Session{Key: b.nextKey(), Record: session.Record{
		ClientID: fmt.Sprintf("%s%x-%.8s", session.DeadLetterPrefix, w.now, rand.Text()), DeadLettersOf: clientID, ExpirySeconds: session.NeverExpires, OfflineSince: w.now,
	}})
	c.place(w)
	c.takeName(w, false)
	c.TouchRecord(w)
	return c
}

// park makes a dead letter of a flight that has failed. The caller takes it out of the window
// under the same hold of the exclusive state lock, so one batch stores both.
func (c *Session) park(w *Worker, flight *session.Flight) {
	origin, entry, history := c.originOf(w, flight), flight.Entry, *flight.History
	if flight.Loan != nil {
		w.repay(flight.Loan)
	}
	history.Alone, history.ParkedAt, entry.History = false, w.now, &history
	queue := w.deadLetterQueue(origin.ClientID)
	queue.Queue.Push(&entry)
	queue.Touch(w)
	c.Touch(w)
	w.commitNow = true

	topic := strings.Clone(entry.Message.Topic)
	if w.broker.stats.Park(w.now) {
		w.Log(slog.LevelWarn, "a message is parked as a dead letter", slog.String("client", origin.ClientID), slog.String("topic", topic),
			slog.Int("failures", history.Failures), slog.String("cause", history.Cause))
	}
	if origin.client == nil {
		w.tell(session.News{ClientID: origin.ClientID, Parked: []string{topic}})
		return
	}
	origin.AddNotice(session.Notice{Topic: topic, ForClient: true, ForSuccessor: flight.Loan != nil || c.participant != nil && c.conn == nil})
	origin.TouchRecord(w)
	origin.client.tellParked(w)
}

// tellParked gives the events about the session's dead letters to those who are there to hear them.
func (c *Session) tellParked(w *Worker) {
	if c.Notices == nil {
		return
	}
	tells := func(to *Session, topic string) bool {
		return to != nil && to.tell(w, succession.Event{Event: "parked", Client: c.ClientID, Topic: topic})
	}
	passed := session.News{ClientID: c.ClientID}
	newest := w.broker.Find(c.ClientID)
	for i := range *c.Notices {
		n := &(*c.Notices)[i]
		n.ForSuccessor = n.ForSuccessor && !tells(c.heir, n.Topic) && c.conn == nil
		if n.ForClient && c.Replaced() && newest != nil && newest.Online() {
			passed.Parked, n.ForClient = append(passed.Parked, n.Topic), false
		}
		n.ForClient = n.ForClient && !tells(c, n.Topic)
	}
	if c.DropToldNotices() {
		c.StoredQueue.TouchRecord(w)
	}
	if passed.Parked != nil {
		w.tell(passed)
	}
}

// DeadLettersLeaving reports whether any are on their way to another node. It needs the state lock.
func (b *Broker) DeadLettersLeaving() bool {
	for _, q := range b.queues {
		if q.DeadLettersOf != "" && !q.Move.PassedOn {
			return true
		}
	}
	return false
}

// Requeue gives a session on this node a dead letter that has been revived. The caller takes it
// out of its dead-letter queue under the same hold of the exclusive state lock. A clean session
// stores its messages from then on, so the message is as safe as it was.
func (w *Worker) Requeue(entry session.Entry, to *Session) {
	w.Hear(session.News{ClientID: to.ClientID, Retry: true})
	w.Begin(entry.Message, 1)
	to.Arrive(w, entry, nil)
}

// ErrNoMember is the failure of RequeueInGroup for a message that is no group's, or that no member may have.
var ErrNoMember = errors.New("no member of a shared group can take the message")

// RequeueInGroup is Requeue for a client that has no session.
func (w *Worker) RequeueInGroup(entry session.Entry) error {
	w.Begin(entry.Message, 1)
	to := w.chooseMember(&entry)
	if to == nil {
		return ErrNoMember
	}
	if w.tell(session.News{ClientID: to.Client.ClientID, Retry: true}); !to.Client.hasRoomFor(w, entry.Message) {
		return refuse.QueueFull
	}
	w.giveTo(to, &entry)
	return nil
}
