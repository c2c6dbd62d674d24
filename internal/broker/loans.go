package broker

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// This file follows the messages that a successor has been sent and has not acknowledged.

// loans counts those of one queue.
type loans struct {
	// all and failed need no lock. The latter counts the messages that had failed before.
	all, failed atomic.Int32
	// awaitedUntil is set while the queue waits for the latter. It is under the guard.
	awaitedUntil message.Time
}

func (l *loans) add(loan *session.Loan, count int32) {
	if l.all.Add(count); loan.Failed {
		l.failed.Add(count)
	}
}

// loanPatience is how long a client that is back waits for its successor to finish the messages
// that have failed before. One of them may be about to make the successor fail too, and the rest
// would then come after newer ones.
const loanPatience = time.Second

// awaitLoans begins that wait, if there are any, for a session whose client has yet to be sent anything.
func (c *Session) awaitLoans(w *Worker) {
	if c.lent.failed.Load() == 0 {
		return
	}
	c.lent.awaitedUntil = w.now.Add(loanPatience)
	if flights := c.WithdrawNewerFlights(0, nil); flights != nil {
		c.Queue.Return(flights)
		c.Touch(w)
	}
}

// AwaitsLoans reports whether the guarded queue must keep its messages back. It is woken when that is over.
func (q *StoredQueue) AwaitsLoans(w *Worker) bool {
	l := &q.lent
	if l.awaitedUntil == 0 {
		return false
	}
	if l.failed.Load() == 0 || l.awaitedUntil.Passed(w.now) {
		l.awaitedUntil = 0
		return false
	}
	q.DueBy(w, w.now.Add(timerSlack))
	return true
}

// repay notes that an inherited message has been acknowledged.
func (w *Worker) repay(loan *session.Loan) {
	if origin := w.broker.queue(loan.Origin); origin != nil {
		origin.lent.add(loan, -1)
	}
}

// recallLoans takes what a client has inherited out of its window.
func (c *Session) recallLoans(w *Worker) {
	c.Window.WithdrawFunc(func(flight *session.Flight) bool {
		if flight.Loan != nil {
			w.returns = append(w.returns, *flight)
			c.Touch(w)
		}
		return flight.Loan != nil
	})
}

// returnLoans puts recalled messages back in the queues that they came from,
// for the next successor or for the client itself. No session is guarded.
func (w *Worker) returnLoans() {
	if len(w.returns) == 0 {
		return
	}
	byOrigin := make(map[session.Key][]session.Entry)
	for _, flight := range w.returns {
		flight.Redelivered = true
		byOrigin[flight.Loan.Origin] = append(byOrigin[flight.Loan.Origin], flight.Entry)
	}
	for key, entries := range byOrigin {
		origin := w.broker.queue(key)
		if origin == nil {
			w.Lose(session.DropSessionEnded, len(entries))
			continue
		}
		mu := origin.Guard()
		if origin.client != nil && origin.client.conn == nil {
			oldest := slices.MinFunc(entries, func(a, b session.Entry) int { return cmp.Compare(a.Seq, b.Seq) })
			entries = origin.WithdrawNewerFlights(oldest.Seq+1, entries)
		}
		origin.Queue.Return(entries)
		if c := origin.client; c != nil {
			c.sweeping = !c.consumed() && (c.sweeping || c.dissolving || c.Queue.Shared)
		}
		origin.Touch(w)
		origin.Wake(w)
		mu.Unlock()
	}
	for _, flight := range w.returns { // last, so that a queue which waits for them has them by then
		w.repay(flight.Loan)
	}
	w.returns = emptied(w.returns)
}
