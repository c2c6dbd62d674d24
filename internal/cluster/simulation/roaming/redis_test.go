package roaming

import (
	"slices"
	"strconv"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/directory"
	"github.com/heirmq/heirmq/internal/testkit/directorymodel"
)

// A redis has one side, or two while it is forked. Each process reaches one.
type redis struct {
	w        *world
	sides    [][]key
	snapshot []key
	names    int

	awayUntil, lossyUntil time.Duration
	// unswept has the entries that no shard can know of; see [redis.do].
	unswept map[entry]bool
	// rivals has, for a token, the shards that have gone on to use another while it lasted.
	rivals map[string]map[uint32]bool
}

// A key is a partition, and the server that has it.
type key struct {
	directorymodel.Partition
	server string
}

type entry struct {
	id     string
	member directory.Member
}

func (r *redis) init(w *world, partitions int) {
	r.w, r.unswept, r.rivals = w, make(map[entry]bool), make(map[string]map[uint32]bool)
	r.sides = [][]key{r.elsewhere(make([]key, partitions))}
	r.snapshot = r.elsewhere(r.sides[0])
}

func (r *redis) name() string {
	r.names++
	return "#" + strconv.Itoa(r.names)
}

// elsewhere copies keys to a new server.
func (r *redis) elsewhere(keys []key) (copies []key) {
	server := r.name()
	for _, k := range keys {
		copies = append(copies, key{k.Clone(), server})
	}
	return copies
}

// exchange carries out each request at a time of its own. One that is late arrives after its exchange has failed.
func (r *redis) exchange(p *process, requests []directory.Request, done func([]directory.Reply)) {
	w, side := r.w, p.side
	if w.now < r.awayUntil || w.now < p.cutUntil {
		p.after(w.upTo(200*ms), func() { done(nil) })
		return
	}
	replies, failed, took := make([]directory.Reply, len(requests)), false, time.Duration(0)
	for i, request := range requests {
		wait := w.delay()
		if w.now < r.lossyUntil && w.oneIn(3) {
			wait += w.upTo(pick(w, 30*ms, 600*ms))
		}
		if w.now < r.lossyUntil && w.oneIn(4) {
			failed, wait = true, pick(w, wait, w.upTo(100*ms), w.upTo(2*time.Second))
		} else {
			took = max(took, wait)
		}
		w.after(wait, func() {
			var err error
			if replies[i], err = r.do(side, p, request); err != nil {
				failed = true
			}
		})
	}
	p.after(took+w.delay(), func() {
		if failed {
			done(nil)
		} else {
			done(replies)
		}
	})
}

// do also notes the two ways in which an entry is left behind. The request of an incarnation that
// is over may come after the sweep, and a shard removes its ids only on the side of a fork that it reaches.
func (r *redis) do(side int, p *process, request directory.Request) (directory.Reply, error) {
	k := &r.sides[side%len(r.sides)][request.Partition]
	reply, err := k.Do(directorymodel.Server{ID: k.server, NewToken: r.name(), Page: 4}, p.member, request)
	if err != nil || reply.Token != request.Token {
		return reply, err
	}
	for i, watch := range request.Watches {
		if watch.Notice && reply.Renewals[i].Number == watch.Renewal {
			r.w.checkNotice(p, watch.Member, reply.Token)
		}
	}
	if p.shard.process != p {
		for _, id := range request.Add {
			r.unswept[entry{id, p.member}] = true
		}
	}
	if len(r.sides) > 1 && (len(request.Remove) > 0 || request.Sweep != nil) {
		other := r.sides[1-side%2][request.Partition].Token
		if r.rivals[other] == nil {
			r.rivals[other] = make(map[uint32]bool)
		}
		r.rivals[other][p.member.Shard] = true
		if request.Sweep != nil {
			for _, shard := range request.Sweep.Removed {
				r.rivals[other][shard] = true
			}
		}
	}
	return reply, nil
}

// strayed reports whether an entry is one of those that [redis.do] has noted.
func (r *redis) strayed(k *key, e entry) bool {
	return r.unswept[e] || r.rivals[k.Token][e.member.Shard]
}

func (r *redis) lists(id string, shard uint32) bool {
	return slices.ContainsFunc(r.sides[0], func(k key) bool {
		return slices.ContainsFunc(k.Lists[id], func(m directory.Member) bool { return m.Shard == shard })
	})
}
