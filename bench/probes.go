//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
)

const probeRest = 20 * time.Millisecond

// answer is a kind of thing that a probe waits for.
type answer int

const (
	connackClean answer = iota
	connackPersistent
	connackMoved
	suback
	pubackHealthy
	pubackStranded
)

var answerLabels = [...]string{
	connackClean:      "CONNACK, new and clean",
	connackPersistent: "CONNACK, new and persistent",
	connackMoved:      "CONNACK, from another healthy node",
	suback:            "SUBACK",
	pubackHealthy:     "PUBACK, for a healthy node",
	pubackStranded:    "PUBACK, for the faulty node",
}

type waits struct {
	longestFor [len(answerLabels)]time.Duration
	refusals   int
}

func (w *waits) longest() time.Duration { return slices.Max(w.longestFor[:]) }

func (w *waits) note(kind answer, asked time.Time) {
	w.longestFor[kind] = max(w.longestFor[kind], time.Since(asked))
}

// A probe is a client that makes a few requests in a row, again and again. Neither method waits.
type probe interface {
	begin() error
	// advance reports whether the last answer has come.
	advance(*waits) bool
}

// probes each go at their own pace, so that one's wait does not hide another's.
type probes struct {
	trial           *trial
	all             []probe
	local, stranded []*teller
}

// newProbes takes the sessions that wait on the faulty node, one for each healthy node.
func (t *trial) newProbes(stranded *post) (*probes, error) {
	p, local := &probes{trial: t}, t.newPost("bench/healthy/")
	for node := range t.clients.Ports {
		subscriber := t.loop.ConnectTo(node+1, fmt.Sprint("subscriber-", node), load.Persistent)
		local.expect(subscriber, node, 1)
		subscriber.Subscribe(1, local.topic(node))
		p.local = append(p.local, newTeller(local, node, pubackHealthy))
		p.stranded = append(p.stranded, newTeller(stranded, node, pubackStranded))
		p.all = append(p.all, p.local[node], p.stranded[node],
			t.newCollector(node, load.Clean), t.newCollector(node, load.Persistent),
			&visitor{loop: t.loop, name: fmt.Sprint("clean-", node), node: node, kind: connackClean},
			&visitor{loop: t.loop, name: fmt.Sprint("persistent-", node), node: node, kind: connackPersistent, session: load.Persistent},
			&visitor{loop: t.loop, name: fmt.Sprint("clean-mover-", node), node: node, kind: connackMoved},
			&visitor{loop: t.loop, name: fmt.Sprint("persistent-mover-", node), node: node, kind: connackMoved, session: load.Persistent})
	}
	return p, t.loop.Answered()
}

// run begins each probe at least once, and no more after a time. It returns when all have their answers.
func (p *probes) run(length time.Duration, during fault) (seen waits, err error) {
	busy, rested := make([]bool, len(p.all)), make([]time.Time, len(p.all))
	for start := time.Now(); err == nil; err = errors.Join(err, p.trial.loop.Pause(time.Millisecond)) {
		since := time.Since(start)
		if during != nil {
			err = during(since)
		}
		for index, probe := range p.all {
			if busy[index] && probe.advance(&seen) {
				busy[index], rested[index] = false, time.Now().Add(probeRest)
			} else if !busy[index] && (since < length || rested[index].IsZero()) && time.Now().After(rested[index]) {
				busy[index], err = true, errors.Join(err, probe.begin())
			}
		}
		if since >= length && !slices.Contains(busy, true) {
			break
		}
		if since > length+p.trial.clients.Patience {
			return seen, fmt.Errorf("%w: a request has waited for over %v", load.ErrSilent, p.trial.clients.Patience)
		}
	}
	return seen, err
}

// checkDeliveries makes the waits count only if all that was acknowledged arrives.
func (p *probes) checkDeliveries() error {
	due := 0
	for _, teller := range p.local {
		due += teller.sent
	}
	if err := p.local[0].post.await(due); err != nil {
		return err
	}
	for session, teller := range p.stranded {
		due = teller.post.arrived + teller.sent
		if _, err := (queues{post: teller.post}).resumeSoon(session, p.trial.clients.Ports); err != nil {
			return err
		}
		if err := teller.post.await(due); err != nil {
			return err
		}
	}
	return nil
}

// A teller publishes one message at a time, to the topic with its node's number.
type teller struct {
	post       *post
	client     *load.Client
	kind       answer
	node, sent int
	asked      time.Time
}

func newTeller(post *post, node int, kind answer) *teller {
	client := post.trial.loop.ConnectTo(node, fmt.Sprint("teller-", kind, "-", node), load.Clean)
	return &teller{post: post, client: client, kind: kind, node: node}
}

func (t *teller) begin() error {
	payload := check.NewPayload(t.node, t.post.trial.clients.PayloadBytes)
	check.SetSequence(payload, uint64(t.sent))
	t.sent++
	t.asked = time.Now()
	return t.client.Publish(t.post.topic(t.node), payload, false)
}

func (t *teller) advance(seen *waits) bool {
	seen.note(t.kind, t.asked)
	return t.client.Acknowledged()
}

// A collector subscribes to one new filter after another. It stays connected, since a
// visitor that waits for its CONNACK cannot tell whether a SUBACK would wait too.
type collector struct {
	client  *load.Client
	id      string
	filters int
	asked   time.Time
}

func (t *trial) newCollector(node int, session load.Session) *collector {
	id := fmt.Sprint("collector-", session, "-", node)
	return &collector{client: t.loop.ConnectTo(node, id, session), id: id}
}

func (c *collector) begin() error {
	c.filters++
	c.asked = time.Now()
	c.client.Subscribe(1, fmt.Sprint("bench/", c.id, "/", c.filters))
	return nil
}

func (c *collector) advance(seen *waits) bool {
	seen.note(suback, c.asked)
	return !c.client.Waiting()
}

// A visitor connects, subscribes to a filter of its own, and leaves.
type visitor struct {
	loop    *load.Loop
	name    string
	kind    answer
	session load.Session

	node, visits int
	id           string
	client       *load.Client
	awaits       answer
	leaving      bool
	asked, tried time.Time
}

func (v *visitor) begin() error {
	v.visits++
	if v.id = v.name; v.kind == connackMoved {
		v.node++
	} else {
		v.id = fmt.Sprint(v.name, "-", v.visits)
	}
	v.asked, v.awaits, v.leaving = time.Now(), v.kind, false
	v.connect()
	return nil
}

func (v *visitor) connect() { v.client, v.tried = v.loop.Try(v.node, v.id, v.session), time.Now() }

func (v *visitor) advance(seen *waits) bool {
	if v.leaving {
		return v.client.Closed()
	}
	seen.note(v.awaits, v.asked)
	switch {
	case v.client.Closed():
		if time.Since(v.tried) > probeRest {
			seen.refusals++
			v.awaits = v.kind
			v.connect()
		}
	case v.client.Waiting():
	case v.awaits == suback:
		v.leaving = true
		v.client.Disconnect()
	default:
		if v.kind == connackMoved && v.session == load.Persistent {
			v.session = load.Resumed
		}
		v.asked, v.awaits = time.Now(), suback
		v.client.Subscribe(1, "bench/visitor/"+v.id)
	}
	return false
}
