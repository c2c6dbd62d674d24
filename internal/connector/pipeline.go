package connector

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// A Pipeline is a [Run] for a target that has many messages under way, and answers each by itself.
// It never waits, so that its sender can go on reading. The sender gives it each delivery with Add,
// sends what Next returns, tells it each answer, and then calls Settle.
//
// Messages go out in order. A refusal starts a [round], which decides what becomes of the message.
type Pipeline struct {
	run *Run
	*round
	// waiting are the deliveries that the target has not accepted, the oldest first. The first
	// few have been sent in this round, and underWay of those have no answer yet.
	waiting        []*inprocess.Delivery
	sent, underWay int
	// given is one above the position of the last delivery.
	given    uint64
	accepted []*inprocess.Delivery
	rested   <-chan time.Time
}

// Pipeline takes the place of the run's Next and Due.
func (r *Run) Pipeline() *Pipeline {
	round := &r.route.round
	round.reconnect()
	return &Pipeline{run: r, round: round, rested: time.After(time.Until(round.restUntil))}
}

// Add takes the port's next delivery.
func (p *Pipeline) Add(d *inprocess.Delivery) {
	p.waiting, p.given = append(p.waiting, d), d.Position+1
}

// Oldest is the first delivery that the target has not accepted or refused for good, or nil.
func (p *Pipeline) Oldest() *inprocess.Delivery {
	for _, d := range p.waiting {
		if !p.skips(d.Position) {
			return d
		}
	}
	return nil
}

// UnderWay counts the deliveries that have been sent, and have no answer.
func (p *Pipeline) UnderWay() int { return p.underWay }

// Slow has one message sent at a time, and one more for each that is accepted.
func (p *Pipeline) Slow() { p.limit = 1 }

// Rested fires when Next may have a delivery again, after a round in which none was accepted.
func (p *Pipeline) Rested() <-chan time.Time { return p.rested }

// Next returns the delivery to send now, or nil. It is the same until Sent, Reject or Drop.
func (p *Pipeline) Next() *inprocess.Delivery {
	for p.sent < len(p.waiting) {
		switch d := p.waiting[p.sent]; {
		case p.skips(d.Position):
			p.sent++
		case !p.admits(d.Position, p.underWay) || p.fruitless > 0 && time.Now().Before(p.restUntil):
			return nil
		case p.fruitless > 0 && !p.run.Port.Holds(d.Position): // an operator has removed it
			p.run.Port.Finish(d)
			p.remove(d.Position)
		default:
			return d
		}
	}
	return nil
}

// Sent follows the sending of that delivery.
func (p *Pipeline) Sent() { p.sent, p.underWay = p.sent+1, p.underWay+1 }

// Reject parks a delivery that the sender knows the target cannot take, in place of sending it.
func (p *Pipeline) Reject(d *inprocess.Delivery, cause error) {
	p.run.Port.Fail(d, cause.Error())
	p.park(d.Position)
}

// Drop gives a delivery up in place of sending it.
func (p *Pipeline) Drop(d *inprocess.Delivery, reason session.DropReason) {
	p.run.Port.Drop(d, reason)
	p.remove(d.Position)
}

func (p *Pipeline) park(position uint64) {
	p.run.Port.Park(position)
	p.remove(position)
}

func (p *Pipeline) remove(position uint64) {
	i, found := 0, len(p.waiting) > 0 && p.waiting[0].Position == position
	if found {
		p.waiting[0], p.waiting = nil, p.waiting[1:]
	} else if i, found = slices.BinarySearchFunc(p.waiting, position, byPosition); found {
		p.waiting = slices.Delete(p.waiting, i, i+1)
	}
	if found && i < p.sent {
		p.sent--
	}
}

func byPosition(d *inprocess.Delivery, position uint64) int { return cmp.Compare(d.Position, position) }

// Accepted notes that the target has a delivery. Settle acknowledges it.
func (p *Pipeline) Accepted(d *inprocess.Delivery) {
	p.underWay--
	p.remove(d.Position)
	p.accepted = append(p.accepted, d)
	for _, guilty := range p.accept(d.Position) {
		p.park(guilty)
	}
}

// Refused notes an answer that blames a delivery. Unless that is final, it is sent again until it
// has had max-deliveries failures.
func (p *Pipeline) Refused(d *inprocess.Delivery, cause error, final bool) {
	p.underWay--
	exhausted := p.run.Port.Fail(d, cause.Error())
	if (final || exhausted) && d.Position < p.proven {
		p.park(d.Position)
		return
	}
	p.refuse(d.Position, p.given, refusal{cause: cause, forGood: final || exhausted, exhausted: exhausted})
}

// Deferred notes that the target cannot take a delivery now, through no fault of the message's.
func (p *Pipeline) Deferred(d *inprocess.Delivery, cause error) {
	p.underWay--
	p.refuse(d.Position, p.given, refusal{cause: cause})
}

// Acknowledge is the part of Settle that must also follow the end of a connection.
func (p *Pipeline) Acknowledge() {
	if len(p.accepted) == 0 {
		return
	}
	p.run.Port.Finish(p.accepted...)
	p.run.Port.Traffic().Sent.Add(uint64(len(p.accepted)))
	clear(p.accepted)
	p.accepted = p.accepted[:0]
	p.noteAccepting(true)
	p.run.route.succeeded()
}

// noteAccepting stores whether the target has accepted the last message that was decided on.
func (p *Pipeline) noteAccepting(accepting bool) {
	if r := p.run; r.judge.Accepting != accepting {
		r.judge.Accepting = accepting
		r.Save(r.source)
	}
}

// Settle acts on the answers so far. If it returns an error, the sender must return that.
func (p *Pipeline) Settle(ctx context.Context) error {
	if p.Acknowledge(); p.begun && p.underWay == 0 && p.Next() == nil && (p.given > p.last || !p.run.Port.Holds(p.last)) {
		return p.endRound(ctx)
	}
	if len(p.waiting) == 0 && !p.begun {
		p.fruitless = 0
		p.run.route.succeeded()
	}
	return nil
}

func (p *Pipeline) endRound(ctx context.Context) error {
	last, route := p.refusal, p.run.route
	if p.sent = 0; p.end() {
		p.rested = time.After(0)
		return nil
	}
	// No message will come to show that the target takes others, but the last one did.
	if len(p.waiting) == 1 && last.exhausted && p.run.judge.Accepting {
		p.park(p.waiting[0].Position)
		p.noteAccepting(false)
		p.fruitless = 0
		route.succeeded()
		return nil
	}
	wait := route.backoff(p.fruitless)
	p.restUntil, p.rested = time.Now().Add(wait), time.After(wait)
	// Only a successor is a reason to close the connection, which may have other work.
	if err := route.failed(ctx, last.cause); !errors.Is(err, errGivenUp) || p.run.Port.InSuccession() {
		return err
	}
	return nil
}
