package consolidate

import (
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/store"
)

// A journey is all that the shards have of one session: the stubs that it has left behind, and
// the session itself, unless it has ended.
//
// Each place numbers its entries above those of the place before, and an entry that is passed
// on keeps its number. So the entries need not be sorted: they go into lanes of one queue, which
// merges its lanes by those numbers.
type journey struct {
	// places are in the order of the moves.
	places []*place
	// merged is the session in the new store; nil if it has ended.
	merged *session.Session
	// client is the half from which the session has its window, if it was split.
	client *place
}

// A place is a session, or its stub, on one shard.
type place struct {
	*store.Saved
	// shard is nil if the session is still in the frame that hands it over.
	shard *shard
	// queued, passedOn and direct each take entries in the order of their numbers, so that few
	// lanes are needed.
	queued, passedOn, direct session.Inlet
}

func (p *place) id() session.ID { return p.Session.SessionID }

func (p *place) isStub() bool { return p.Session.Move != nil && p.Session.Move.To != 0 }

// closed reports whether the session's next place no longer waits for this one's messages.
func (p *place) closed() bool { return p.isStub() && p.Session.Move.PassedOn }

func (j *journey) last() *place { return j.places[len(j.places)-1] }

// placeFor finds where a message that is addressed to one of the session's ids joins its order.
func (j *journey) placeFor(id session.ID) *place {
	for _, p := range j.places {
		if p.id().Moves >= id.Moves && !p.closed() {
			return p
		}
	}
	return j.last()
}

// arrive adds an entry that has no number yet, after all that its place has had.
func (j *journey) arrive(id session.ID, entry session.Entry) {
	p := j.placeFor(id)
	entry.Seq = p.Session.Queue.TakeSeq()
	j.merged.Queue.SkipTo(entry.Seq + 1)
	j.merged.Queue.PushEarlier(&p.direct, entry)
}

// passOn adds an entry that a stub has sent with its number.
func (j *journey) passOn(id session.ID, entry session.Entry) {
	j.merged.Queue.PushEarlier(&j.placeFor(id).passedOn, entry)
}

// keep adds an entry from the queue of one of the places.
func (j *journey) keep(p *place, entry session.Entry) {
	if p.closed() && !entry.Redelivered { // The stub would have sent it on as a new message.
		j.arrive(p.id(), entry)
	} else {
		j.merged.Queue.PushEarlier(&p.queued, entry)
	}
}
