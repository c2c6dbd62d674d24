package cluster

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

type (
	// Replicas says where a shard's copies are.
	Replicas = backplane.Replicas
	// A Backup is one of them.
	Backup = backplane.Backup
	// An Host runs a shard from its copy.
	Host = backplane.Host
)

// A Notice is what a member says of itself with each renewal. No disk keeps it.
type Notice struct {
	// Global is set if other nodes are to hold copies of the shard, and Wanted says how many.
	Global bool `json:"global,omitempty"`
	Wanted int  `json:"wanted,omitempty"`
	// Bytes is about the size of such a copy.
	Bytes int64 `json:"bytes,omitempty"`
	// Capacity is the bytes that it offers to other shards, unless its disk is Full.
	Capacity int64  `json:"capacity,omitempty"`
	Full     bool   `json:"full,omitempty"`
	Holds    []Hold `json:"holds,omitempty"`
	Draining bool   `json:"draining,omitempty"`
	// Plan is the coordinator's topology table: for each live shard, those that
	// are to back it up, best first.
	Plan map[uint32][]uint32 `json:"plan,omitempty"`
	// GroupRedis tells one group's Redis from another, and is empty without one.
	GroupRedis string `json:"group_redis,omitempty"`
}

// A Hold is a whole copy that a member has of a shard.
type Hold struct {
	Copy string `json:"copy"`
	// After is the shard's incarnation that has ended, and Position where the copy
	// then stood. They are zero while it is being fed.
	After    uint64 `json:"after,omitempty"`
	Position uint64 `json:"position,omitempty"`
}

// Hold finds a copy among a member's.
func (m Member) Hold(name string) (hold Hold, found bool) {
	at := slices.IndexFunc(m.Notice.Holds, func(h Hold) bool { return h.Copy == name })
	if at < 0 || !m.Live() {
		return hold, false
	}
	return m.Notice.Holds[at], true
}

func encodeNotice(notice Notice) string {
	encoded, _ := json.Marshal(notice) // It has nothing that could fail.
	return string(encoded)
}

// decodeNotice takes one that it cannot read for a node that offers and wants nothing.
func decodeNotice(text string) (notice Notice) {
	_ = json.Unmarshal([]byte(text), &notice)
	return notice
}

// Post changes the node's notice, and has every member hear of it at once. The
// change must replace any list, not edit it.
func (n *Node) Post(change func(*Notice)) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	before := encodeNotice(n.notice)
	if change(&n.notice); encodeNotice(n.notice) != before {
		n.news++
		n.renewNow.raise()
	}
}

// Weigh sets the notice's Bytes, which can wait for the next renewal.
func (n *Node) Weigh(bytes int64) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.notice.Bytes = bytes
}

// Entrust replaces the shard's list of backups, and returns once Redis has it.
// After an error Redis may have either list.
func (n *Node) Entrust(ctx context.Context, backups []Backup) error {
	n.mutex.Lock()
	version := max(n.entrusted.Version, n.self.Version) + 1
	n.entrusted = Replicas{Backups: backups, Version: version}
	n.mutex.Unlock()
	n.renewNow.raise()
	for {
		view := n.View()
		if view.Self.Version >= version {
			return nil
		}
		select {
		case <-view.Outdated:
		case <-ctx.Done():
			return ctx.Err()
		case <-n.ctx.Done():
			return context.Cause(n.ctx)
		}
	}
}

// Retire is Close for a shard that is empty, and ends it for good. If Redis does
// not hear of it, a backup takes over the shard and retires it.
func (n *Node) Retire() {
	n.mutex.Lock()
	n.retiring = true
	n.mutex.Unlock()
	n.Close()
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.self.State, n.self.Retired, n.self.Backups = string(Removed), true, nil
	n.publish()
}
