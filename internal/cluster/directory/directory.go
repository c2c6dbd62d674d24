// Package directory is one shard's side of the directory, a table in Redis that lists for each
// client id the shards that may have something of it: a session, a claim, or messages that the
// client has published and that have yet to arrive. It also keeps the shard's routing lease.
//
// The table is only an index, and Redis may fork or forget. So each partition has a token, which
// is replaced whenever the partition is found empty or on another server. A shard that sees a new
// token refills that partition, and uses the table again only once every peer that matters has
// said that it has refilled the very same one.
//
// A [Directory] has no I/O, clock or goroutine. Its owner carries out [Directory.Next], gives the
// result to [Directory.Done], and acts on [Directory.Take] after every call.
package directory

import (
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	// idsAtOnce bounds the client ids in one exchange, for each kind of change.
	idsAtOnce = 1024
	// retryPause follows an exchange that has failed, and an answer that disagrees.
	retryPause = 50 * time.Millisecond
)

// A Directory is used by one goroutine at a time.
type Directory struct {
	partitions []partition
	// generation stands for all the tokens once this shard has refilled them, and is 0 until then.
	generation uint64
	claims     claims
	peers      map[uint32]*peer
	lease      lease
	sweep      sweep

	adds, removes idSet
	// sent is the exchange under way, and removing the ids in it that are still to be removed.
	sent     []exchange
	removing map[string]struct{}
	seq      uint64
	sentAt   time.Time
	retryAt  time.Time

	lastQuestion uint64
	out          Output
}

type partition struct {
	token string
	// doubted is set until the token has been checked again.
	doubted bool
	// awaitsIDs is set from a new token until the owner calls Refill.
	awaitsIDs bool
	unfilled  []string
}

// An exchange is a request, and what it is for. Its Add has the claims, the adds, and then the refill.
type exchange struct {
	Request
	claims []*claim
	adds   int
}

// An Output is what the owner must do.
type Output struct {
	// Refill asks for a call of [Directory.Refill].
	Refill bool
	// Restarted are the claims whose Listing no longer holds. Each gets another.
	Restarted []string
	Listings  []Listing
	// Shared are ids that a refill has found listed for another shard too.
	Shared    []string
	Questions []Question
	// Excused is set if a peer has become excused.
	Excused bool
}

// New returns the directory of a shard's incarnation. Its routing lease is no longer than maxLease.
func New(partitions int, maxLease time.Duration) *Directory {
	d := &Directory{
		partitions: make([]partition, partitions), peers: make(map[uint32]*peer), removing: make(map[string]struct{}),
		claims: claims{byID: make(map[string]*claim)}, lease: lease{longest: maxLease},
	}
	d.doubt()
	return d
}

// Take returns what has become due since the last call.
func (d *Directory) Take() (out Output) {
	out, d.out = d.out, Output{}
	return out
}

func (d *Directory) partitionOf(id string) int {
	return int(xxhash.Sum64String(id) % uint64(len(d.partitions)))
}

// Refill takes every id for which the shard must be listed. Those of the claims need not be among them.
func (d *Directory) Refill(ids []string) {
	for _, id := range ids {
		if p := &d.partitions[d.partitionOf(id)]; p.awaitsIDs {
			p.unfilled = append(p.unfilled, id)
		}
	}
	for i := range d.partitions {
		d.partitions[i].awaitsIDs = false
	}
	d.noteFilled()
}

// Add lists the shard for an id that has come to it without a claim.
func (d *Directory) Add(id string) {
	d.keep(id)
	d.adds.add(id)
}

// Added reports whether every Add so far has been carried out.
func (d *Directory) Added() bool {
	return d.adds.len() == 0 && !slices.ContainsFunc(d.sent, func(e exchange) bool { return e.adds > 0 })
}

// Remove takes the shard off an id's list. It must have nothing left of that id.
func (d *Directory) Remove(id string) {
	d.adds.remove(id)
	d.removes.add(id)
}

func (d *Directory) keep(id string) {
	d.removes.remove(id)
	delete(d.removing, id)
}

// Filled reports whether the shard is listed for all its ids, as far as it knows.
func (d *Directory) Filled() bool { return d.generation != 0 }

// doubt has every token checked.
func (d *Directory) doubt() {
	for i := range d.partitions {
		d.partitions[i].doubted = true
	}
}

// Next returns the requests of the next exchange. If there are none, it is to be called again
// at the time that it returns, or after any other call.
func (d *Directory) Next(now time.Time) (requests []Request, again time.Time) {
	again = d.review(now)
	if d.sent != nil || now.Before(d.retryAt) {
		return nil, later(again, d.retryAt)
	}
	all := make([]exchange, len(d.partitions))
	if d.Usable() {
		for _, c := range d.claims.take(idsAtOnce) {
			e := &all[d.partitionOf(c.id)]
			e.Add, e.claims = append(e.Add, c.id), append(e.claims, c)
		}
		// These wait too, since a peer that still uses another table would not find them.
		for _, id := range d.adds.take(idsAtOnce) {
			e := &all[d.partitionOf(id)]
			e.Add, e.adds = append(e.Add, id), e.adds+1
		}
	}
	if d.Filled() { // or else the refill could undo a removal
		for _, id := range d.removes.take(idsAtOnce) {
			e := &all[d.partitionOf(id)]
			e.Remove, d.removing[id] = append(e.Remove, id), struct{}{}
		}
		d.sweep.request(all)
	}
	d.requestLease(now, &all[0].Request)
	d.seq, d.sentAt = d.seq+1, now
	for i := range all {
		e, p := &all[i], &d.partitions[i]
		e.Add = append(e.Add, p.unfilled[:min(len(p.unfilled), idsAtOnce/len(all))]...)
		if p.doubted || len(e.Add)+len(e.Remove)+len(e.Watches) > 0 || e.Lease != 0 || e.Sweep != nil {
			e.Partition, e.Token, e.Seq, p.doubted = i, p.token, d.seq, false
			d.sent, requests = append(d.sent, *e), append(requests, e.Request)
		}
	}
	return requests, later(again, now.Add(time.Millisecond))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Done takes a reply for each request of the last exchange, or nil if that has failed.
func (d *Directory) Done(now time.Time, replies []Reply) {
	sent := d.sent
	if d.sent = nil; replies == nil {
		d.retryAt = now.Add(retryPause)
	}
	for i := range sent {
		switch e := &sent[i]; {
		case replies == nil:
			d.partitions[e.Partition].doubted = true
			d.repeat(e)
		case replies[i].Token != e.Token:
			d.repeat(e)
			d.adopt(e.Partition, replies[i].Token)
		}
	}
	// Only now, since a new token for one partition voids the claims in all.
	for i := range replies {
		if e := &sent[i]; replies[i].Token == e.Token {
			d.apply(now, e, &replies[i])
		}
	}
	clear(d.removing)
	for _, p := range d.peers {
		p.noticeSent = false
	}
	d.noteFilled()
}

// repeat puts back what an exchange may not have done.
func (d *Directory) repeat(e *exchange) {
	for _, c := range e.claims {
		d.claims.queue(c)
	}
	for _, id := range e.Add[len(e.claims):][:e.adds] {
		if !d.removes.has(id) {
			d.adds.add(id)
		}
	}
	for _, id := range e.Remove {
		if _, wanted := d.removing[id]; wanted {
			d.removes.add(id)
		}
	}
}

func (d *Directory) apply(now time.Time, e *exchange, reply *Reply) {
	for i, c := range e.claims {
		if c.state == asked && d.claims.byID[c.id] == c {
			c.state, c.number = listed, reply.Number
			d.out.Listings = append(d.out.Listings, Listing{ID: c.id, Number: c.number, Others: reply.Others[i]})
		}
	}
	p, first := &d.partitions[e.Partition], len(e.claims)+e.adds
	for i := first; i < len(e.Add); i++ {
		if len(reply.Others[i]) > 0 {
			d.out.Shared = append(d.out.Shared, e.Add[i])
		}
	}
	if p.unfilled = p.unfilled[len(e.Add)-first:]; len(p.unfilled) == 0 {
		p.unfilled = nil
	}
	if e.Sweep != nil {
		d.sweep.advance(e.Sweep, reply.Cursor, len(d.partitions))
	}
	if e.Lease != 0 {
		d.renewed(now, &e.Request, reply)
	}
	for i, w := range e.Watches {
		d.saw(now, w, reply.Renewals[i])
	}
}

// adopt goes over to a new token of a partition.
func (d *Directory) adopt(index int, token string) {
	if d.generation != 0 {
		d.generation = 0
		d.doubt() // Other partitions have probably changed too.
	}
	d.partitions[index], d.out.Refill = partition{token: token, awaitsIDs: true}, true
	d.out.Restarted = append(d.out.Restarted, d.claims.restart()...)
	d.sweep.restart()
	if index == 0 {
		d.lease.forget()
	}
	for _, p := range d.peers {
		p.reset(index == 0)
	}
}

func (d *Directory) noteFilled() {
	if d.generation != 0 {
		return
	}
	var tokens strings.Builder
	for _, p := range d.partitions {
		if p.token == "" || p.doubted || p.awaitsIDs || len(p.unfilled) > 0 {
			return
		}
		tokens.WriteString(p.token)
	}
	d.generation = xxhash.Sum64String(tokens.String()) | 1
}
