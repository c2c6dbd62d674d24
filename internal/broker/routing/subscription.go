package routing

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A Client is a session, as far as routing knows it.
type Client[C any] interface {
	comparable
	ID() string
	Tags() tag.Set
	// MayRead asks the ACL.
	MayRead(topic string) auth.Verdict
	// Elsewhere reports whether another node has it.
	Elsewhere() bool
	// OlderThan compares two sessions of one client id, and Replaced reports whether that has a newer one.
	OlderThan(C) bool
	Replaced() bool
	// HasConsumer reports whether anybody takes from its queue, and Load how much waits there.
	HasConsumer() bool
	Load() int
}

// A Subscription is one filter of one session.
type Subscription[C Client[C]] struct {
	// What a lookup reads comes first, so that it costs one cache miss.
	Client C
	Via    *session.Via
	// remote is set if the client is on another node.
	remote bool
	// plain is set while it is in the index, and matches by topic alone.
	plain bool
	// Counted is for a cluster: how it counts in its node's routes.
	Counted byte
	slot    int32
	session.Subscription

	// Pattern is the filter without $share/GROUP/ and $tag/KEYS/; empty for a
	// $heir/ filter.
	Pattern string
	// Request is set for a $heir/ filter.
	Request *succession.Request
	// Keys are the tag keys that the filter or its SUBSCRIBE gave.
	Keys tag.Keys

	// list is the one in the index that holds it, at slot; nil if none does.
	list *members[C]
	// posted is its place in an index by tags.
	posted *tag.Entry[*Subscription[C]]
	// servedAt is its group's turn when it was last chosen.
	servedAt atomic.Uint64
	// Since is for a cluster: the Seq of the first [session.Version] that stands for it, or 0.
	Since uint64
}

// Shared reports whether it is a member of a group.
func (s *Subscription[C]) Shared() bool { return s.Via != nil && s.Via.Share != "" }

// Plain reports whether it is in the index, and gets every message on its topics.
func (s *Subscription[C]) Plain() bool { return s.plain }

// ByTags reports whether it is in the index, and matches by tags.
func (s *Subscription[C]) ByTags() bool { return s.posted != nil }

// Acknowledges reports whether its QoS is above 0.
func (s *Subscription[C]) Acknowledges() bool { return s.QoS > 0 }

// A Stance is what a client asks of all its plain filters.
type Stance struct {
	Standby bool
	Keys    tag.Keys
}

// KeysUnder returns the tag keys in force; nil if it matches by topic alone.
func (s *Subscription[C]) KeysUnder(st Stance) tag.Keys {
	if s.Keys != nil || s.Shared() {
		return s.Keys
	}
	return st.Keys
}

// Refuses reports whether No Local keeps a publisher's message out [MQTT-3.8.3-3].
func (s *Subscription[C]) Refuses(publisher string) bool {
	return s.NoLocal && s.Client.ID() == publisher
}

// Size is what counts against the limit on a client's filters.
func (s *Subscription[C]) Size() int { return len(s.Filter) + len(s.TagKeys) }

// Memory is about what it takes if no other subscription has its filter.
func (s *Subscription[C]) Memory() int64 {
	const ownBytes, groupBytes, nameBytes = 224, 512, 64
	bytes := ownBytes + int64(s.Size()) + TreeBytes(s.Pattern)
	if s.Shared() || s.Keys != nil {
		bytes += groupBytes
	}
	if s.Request != nil || s.Keys != nil { // each has a list of names
		bytes += nameBytes * int64(strings.Count(s.Filter, ",")+strings.Count(s.TagKeys, ","))
	}
	return bytes
}

// TreeBytes is about what a filter takes in a tree of them. Each wildcard is a node of its own.
func TreeBytes(filter string) int64 {
	const branchBytes, nodeBytes = 112, 64
	return int64(branchBytes + len(filter) + nodeBytes*(strings.Count(filter, "+")+strings.Count(filter, "#")))
}

// The filter $heir/tags/KEYS is a request like those of succession, and a new
// one replaces the old in the same way.
const (
	tagKeysPrefix                 = succession.Prefix + "tags/"
	kindTagKeys   succession.Kind = math.MaxUint8
)

// Parse understands a filter, or says what is wrong with it.
func Parse[C Client[C]](c C, asked session.Subscription, maxLevels int) (s *Subscription[C], err error) {
	s = &Subscription[C]{Subscription: asked, Client: c, remote: c.Elsewhere()}
	if asked.ID != 0 {
		s.Via = &session.Via{SubscriptionIDs: []uint32{asked.ID}}
	}
	if keys, found := strings.CutPrefix(asked.Filter, tagKeysPrefix); found {
		s.Request = &succession.Request{Kind: kindTagKeys}
		s.Keys, err = tag.ParseKeys(keys)
		return s, err
	}
	if strings.HasPrefix(asked.Filter, succession.Prefix) {
		request, err := succession.Parse(asked.Filter)
		s.Request = &request
		return s, err
	}
	group, rest, err := topic.SplitShared(asked.Filter)
	if err != nil {
		return nil, err
	}
	if s.Keys, s.Pattern, err = tag.SplitFilter(rest); err != nil {
		return nil, err
	}
	switch {
	case strings.HasPrefix(s.Pattern, succession.Prefix):
		return nil, errors.New("a $heir/ filter can be neither shared nor tagged")
	case s.Keys != nil && (strings.HasPrefix(s.Pattern, topic.SharePrefix) || strings.HasPrefix(s.Pattern, tag.Prefix)):
		return nil, errors.New("a shared filter with tags is $share/GROUP/$tag/KEYS/FILTER")
	case group != "":
		s.Via = &session.Via{SubscriptionIDs: s.Via.IDs(), Share: asked.Filter}
	case s.Keys == nil && asked.TagKeys != "":
		if s.Keys, err = tag.ParseKeys(asked.TagKeys); err != nil {
			return nil, fmt.Errorf("heir-tags: %w", err)
		}
	}
	return s, topic.CheckFilter(s.Pattern, maxLevels)
}
