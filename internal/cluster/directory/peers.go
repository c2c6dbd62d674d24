package directory

import (
	"slices"
	"time"
)

// A Peer is what the owner knows of another shard.
type Peer struct {
	// Incarnation is the one to which there is a connection, or 0.
	Incarnation uint64
	// Awaited is set if, without a connection, it may have sessions that only the directory and
	// its own routes tell of. Nothing that it has not confirmed can be relied on until it is back.
	Awaited bool
}

// A Question asks a peer which directory it uses. The Answer must reach the asker behind all that
// the peer has said of its routes and sessions so far. Either may be lost with the connection.
type Question struct {
	To uint32 `json:"-"`
	Answer
}

// An Answer has the number of its Question.
type Answer struct {
	Number uint64 `json:"number"`
	// Token is that of the partition with the leases. Generation is 0 during a refill.
	Token      string `json:"token"`
	Generation uint64 `json:"generation"`
}

// A peer that is met later than the tokens needs no question: it has to ask this shard before it
// uses them, and then hears of the same ones.
type peer struct {
	Peer
	// unfilled is set until it has said that it has this shard's generation.
	unfilled bool
	// unsynced is set while it may have gone on without this shard: until it has answered, with the
	// same token, since its last notice. Final is set once it is down, and has left no other.
	unsynced, final bool
	downAt          uint64 // the last Seq before it was down
	noticed         uint64
	// question is the number of the one that is open, or 0.
	question uint64
	askAt    time.Time

	watch
}

func (p *peer) matters() bool { return p.Incarnation != 0 || p.Awaited }

func (p *peer) reset(lease bool) {
	p.unfilled, p.question, p.askAt = p.matters(), 0, time.Time{}
	if lease {
		p.unsynced, p.noticed, p.watch = p.matters() && !p.final, 0, watch{suspected: p.suspected}
	}
}

// SetPeer tells of another shard. All that there are must be told before the first exchange.
func (d *Directory) SetPeer(shard uint32, told Peer) {
	p := d.peers[shard]
	if p == nil {
		p = new(peer)
		d.peers[shard] = p
	}
	if told.Incarnation != p.Incarnation {
		p.final, p.downAt, p.question, p.watch = false, d.seq, 0, watch{}
	}
	if p.Peer = told; !p.matters() {
		p.unfilled, p.unsynced = false, false
	}
}

// Missed tells that a peer's connection is ending before that peer is known to wait for this shard,
// so it may have confirmed routes that never came. It must precede the SetPeer that tells of the end.
func (d *Directory) Missed(shard uint32) {
	if p := d.peers[shard]; p != nil {
		p.unsynced, p.question = p.matters(), 0
	}
}

// RemovePeer forgets a shard that is gone for good.
func (d *Directory) RemovePeer(shard uint32) { delete(d.peers, shard) }

// Usable reports whether claims go ahead.
func (d *Directory) Usable() bool {
	for _, p := range d.peers {
		if p.unfilled {
			return false
		}
	}
	return d.Filled()
}

// Awaits reports whether claims or the routing lease wait for a peer.
func (d *Directory) Awaits(shard uint32) bool {
	p := d.peers[shard]
	return p != nil && (p.unfilled || p.unsynced)
}

// review does what is due for each peer, and returns when it, or the lease, is next due.
func (d *Directory) review(now time.Time) (again time.Time) {
	again = d.lease.renewAt
	dueBy := func(at time.Time) {
		if at.Before(again) {
			again = at
		}
	}
	var asked []uint32
	for shard, p := range d.peers {
		if p.watched() {
			dueBy(p.lookAt)
		}
		switch wanted := p.unsynced && d.partitions[0].token != "" || p.unfilled && d.Filled(); {
		case !wanted || p.Incarnation == 0 || p.question != 0:
		case now.Before(p.askAt):
			dueBy(p.askAt)
		default:
			asked = append(asked, shard)
		}
	}
	slices.Sort(asked)
	for _, shard := range asked {
		d.lastQuestion++
		d.peers[shard].question = d.lastQuestion
		d.out.Questions = append(d.out.Questions, Question{To: shard, Answer: d.answer(d.lastQuestion)})
	}
	return again
}

func (d *Directory) answer(number uint64) Answer {
	return Answer{Number: number, Token: d.partitions[0].token, Generation: d.generation}
}

// Asked answers a peer's question. From now on that peer must be waited for again.
func (d *Directory) Asked(from uint32, q Question) Answer {
	if p := d.peers[from]; p != nil {
		p.watch, p.askAt = watch{suspected: p.suspected}, time.Time{}
	}
	d.compare(q.Answer)
	return d.answer(q.Number)
}

// Answered takes a peer's answer.
func (d *Directory) Answered(now time.Time, from uint32, a Answer) {
	p := d.peers[from]
	if p == nil || p.question != a.Number {
		return
	}
	p.question, p.askAt = 0, now.Add(retryPause)
	p.unsynced = p.unsynced && a.Token != d.partitions[0].token
	p.unfilled = p.unfilled && (!d.Filled() || a.Generation != d.generation)
	d.compare(a)
}

// compare has the tokens checked if a peer has others, since either may be behind.
func (d *Directory) compare(a Answer) {
	if a.Token != "" && a.Token != d.partitions[0].token || a.Generation != 0 && d.Filled() && a.Generation != d.generation {
		d.doubt()
	}
}
