// Package directorymodel does in memory what the directory's script does in Redis. The simulation
// runs on it, and a test in backplane compares the two.
package directorymodel

import (
	"errors"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/directory"
)

// ErrOvertaken refuses a request that has arrived after a later one of its member.
var ErrOvertaken = errors.New("the request has been overtaken")

// A Partition is one key of the directory. The zero value is a key that does not exist.
type Partition struct {
	Token string
	// Lists has the members that are listed for each client id.
	Lists map[string][]directory.Member

	server  string
	number  uint64
	members map[directory.Member]member
}

type member struct {
	seq     uint64
	renewal directory.Renewal
	notices map[uint32]uint64
}

// A Server is where a partition is when a request reaches it.
type Server struct {
	ID string
	// NewToken is used if the partition needs one.
	NewToken string
	// Page is how many client ids a sweep looks at in one request.
	Page int
}

// Clone returns a copy, as in a replica or a snapshot. Lists and notices are replaced, never changed, so it shares them.
func (p Partition) Clone() Partition {
	p.Lists, p.members = maps.Clone(p.Lists), maps.Clone(p.members)
	return p
}

// Do carries out a member's request.
func (p *Partition) Do(on Server, from directory.Member, r directory.Request) (directory.Reply, error) {
	if p.Token == "" || p.server != on.ID {
		*p = Partition{Token: on.NewToken, server: on.ID, Lists: make(map[string][]directory.Member), members: make(map[directory.Member]member)}
	}
	if r.Token != p.Token {
		return directory.Reply{Token: p.Token}, nil
	}
	m := p.members[from]
	if m.seq >= r.Seq {
		return directory.Reply{}, ErrOvertaken
	}
	p.number++
	reply := directory.Reply{Token: p.Token, Number: p.number}
	if m.seq = r.Seq; r.Lease != 0 {
		m.renewal, reply.Notices = directory.Renewal{Number: p.number, Lease: r.Lease}, m.notices
	}
	p.members[from] = m
	for _, id := range r.Remove {
		p.strike(id, func(listed directory.Member) bool { return listed == from })
	}
	for i, id := range r.Add {
		if others := p.add(id, from); others != nil {
			if reply.Others == nil {
				reply.Others = make(map[int][]uint32)
			}
			reply.Others[i] = others
		}
	}
	for _, w := range r.Watches {
		reply.Renewals = append(reply.Renewals, p.watch(from.Shard, w))
	}
	if r.Sweep != nil {
		reply.Cursor = p.sweep(from, r.Sweep, on.Page)
	}
	return reply, nil
}

func (p *Partition) strike(id string, gone func(directory.Member) bool) {
	if p.Lists[id] = slices.DeleteFunc(slices.Clone(p.Lists[id]), gone); len(p.Lists[id]) == 0 {
		delete(p.Lists, id)
	}
}

func (p *Partition) add(id string, from directory.Member) (others []uint32) {
	for _, listed := range p.Lists[id] {
		if listed.Shard != from.Shard {
			others = append(others, listed.Shard)
		}
	}
	if !slices.Contains(p.Lists[id], from) {
		p.Lists[id] = append(slices.Clip(p.Lists[id]), from)
	}
	return others
}

func (p *Partition) watch(shard uint32, w directory.Watch) directory.Renewal {
	m := p.members[w.Member]
	if w.Notice && w.Renewal == m.renewal.Number {
		notices := make(map[uint32]uint64)
		maps.Copy(notices, m.notices)
		notices[shard], m.notices = p.number, notices
		p.members[w.Member] = m
	}
	return m.renewal
}

func (p *Partition) sweep(from directory.Member, s *directory.Sweep, page int) (cursor string) {
	gone := func(m directory.Member) bool {
		return slices.Contains(s.Removed, m.Shard) || m.Shard == from.Shard && m.Incarnation < from.Incarnation
	}
	maps.DeleteFunc(p.members, func(m directory.Member, _ member) bool { return gone(m) })
	ids := slices.Sorted(maps.Keys(p.Lists))
	first, _ := slices.BinarySearch(ids, s.Cursor)
	if ids = ids[first:]; len(ids) > page {
		ids, cursor = ids[:page], ids[page]
	}
	for _, id := range ids {
		p.strike(id, gone)
	}
	return cursor
}
