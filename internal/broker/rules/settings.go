// Package rules owns the broker's settings, and the rules for packets and messages that
// depend on nothing else: no session, no lock and no clock.
package rules

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// Settings are what a reload can change.
type Settings struct {
	Node, Version string
	// Group and Address describe the node to operators.
	Group, Address string

	Limits     limits.Limits
	Succession limits.Succession
	Admission  admission.Limits
	// Policy is the global one, which has the listeners'.
	Policy *auth.Policy
	// AllowControlCharacters accepts them in topics, filters, client ids and user names.
	AllowControlCharacters bool
	// SysInterval is how often the $SYS statistics are published; 0 for never.
	SysInterval time.Duration
	// ClientTagKeys are the keys that a client may set in its CONNECT.
	ClientTagKeys []string
	// TagsFrom gives, for a tag key, the attribute of a login that sets it.
	TagsFrom map[string]string
	// Strategies are by the name of a shared group; "" is for all others.
	Strategies map[string]routing.Strategy
}

// StrategyOf returns that of a $share/ filter.
func (s *Settings) StrategyOf(sharedFilter string) routing.Strategy {
	name, _, _ := topic.SplitShared(sharedFilter)
	return cmp.Or(s.Strategies[name], s.Strategies[""], routing.RoundRobin)
}

// TagsAfterLogin adds a login's tags to those given, and sets them all.
func (s *Settings) TagsAfterLogin(set tag.Set, given map[string][]string, identity auth.Identity) (_ tag.Set, faults error) {
	for key, attribute := range s.TagsFrom {
		if values := identity.Attributes[attribute]; len(values) > 0 {
			given[key] = values // a login's word counts for more than the client's
		}
	}
	// Key by key, so that a bad value of the client's cannot keep out its login's.
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if edited, err := set.With(key, given[key]); err == nil {
			set = edited
		} else {
			faults = errors.Join(faults, err)
		}
	}
	return set, faults
}

// Rejects reports whether a full queue refuses publishers, instead of losing its oldest.
func (s *Settings) Rejects() bool { return s.Limits.Overflow == limits.OverflowReject }

// QueueLimit is smaller for a queue that the promise does not cover, and that
// therefore never leaves memory.
func (s *Settings) QueueLimit(durable bool) int64 {
	if durable {
		return cmp.Or(int64(s.Limits.MaxQueueSize), math.MaxInt64)
	}
	return int64(s.Limits.MaxCleanQueueSize)
}

// A client's filters may take 1 KiB for each subscription that it is allowed,
// and at least minFilterKiB.
const minFilterKiB = 1024

// MaxFilterBytes is that limit.
func (s *Settings) MaxFilterBytes() int {
	return max(s.Limits.MaxSubscriptions, minFilterKiB) << 10
}

// LimitExpiry applies the operator's limit to a session expiry interval.
func (s *Settings) LimitExpiry(seconds uint32) uint32 {
	if limit := s.Limits.MaxSessionExpiry; limit > 0 {
		return uint32(min(time.Duration(seconds), limit/time.Second))
	}
	return seconds
}
