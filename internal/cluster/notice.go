package cluster

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

type (
	// Replicas lists a shard's in-sync replicas, and records its takeovers.
	Replicas = backplane.Replicas
	// A Backup is one in-sync replica of a shard.
	Backup = backplane.Backup
	// A Host is the node that runs a promoted replica.
	Host = backplane.Host
)

// A Notice is the metadata that a member announces with each renewal of its lease. It is
// not stored on disk.
type Notice struct {
	// Global is set if the shard is to be replicated to other nodes, and Wanted says to how
	// many.
	Global bool `json:"global,omitempty"`
	Wanted int  `json:"wanted,omitempty"`
	// Bytes is roughly the size of one replica of the shard.
	Bytes int64 `json:"bytes,omitempty"`
	// Capacity is the space that the member offers for other shards' replicas, unless its
	// disk is Full. Hosted are the replicas that it hosts.
	Capacity int64           `json:"capacity,omitempty"`
	Full     bool            `json:"full,omitempty"`
	Hosted   []HostedReplica `json:"holds,omitempty"`
	Draining bool            `json:"draining,omitempty"`
	// Plan is set by the coordinator only. For each live shard, it lists the shards whose
	// nodes are to host its replicas, best first.
	Plan map[uint32][]uint32 `json:"plan,omitempty"`
	// GroupRedis is the identity of the Redis that the member uses for its group. It is
	// empty if the member has none.
	GroupRedis string `json:"group_redis,omitempty"`
}

// A HostedReplica describes a complete replica that a member hosts.
type HostedReplica struct {
	Copy string `json:"copy"`
	// Once the replicated shard is down, After is its incarnation that has ended, and
	// Position is the replica's last commit. Both are zero while replication goes on.
	After    uint64 `json:"after,omitempty"`
	Position uint64 `json:"position,omitempty"`
}

// HostedReplica finds a replica, by name, among those that a live member hosts.
func (m Member) HostedReplica(name string) (hold HostedReplica, found bool) {
	at := slices.IndexFunc(m.Notice.Hosted, func(h HostedReplica) bool { return h.Copy == name })
	if at < 0 || !m.Live() {
		return hold, false
	}
	return m.Notice.Hosted[at], true
}

func encodeNotice(notice Notice) string {
	encoded, _ := json.Marshal(notice) // It has nothing that could fail.
	return string(encoded)
}

// decodeNotice returns the zero Notice for text that it cannot read, so that such a member
// offers no space and wants no replicas.
func decodeNotice(text string) (notice Notice) {
	_ = json.Unmarshal([]byte(text), &notice)
	return notice
}

// UpdateNotice changes the node's notice, and notifies every member at once. The change must
// replace a slice or a map, not edit it in place, since others may be reading it.
func (n *Node) UpdateNotice(change func(*Notice)) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	before := encodeNotice(n.notice)
	if change(&n.notice); encodeNotice(n.notice) != before {
		n.noticeVersion++
		n.renewNow.raise()
	}
}

// SetSize sets the notice's Bytes. Unlike UpdateNotice, it waits for the next regular renewal.
func (n *Node) SetSize(bytes int64) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.notice.Bytes = bytes
}

// SetInSyncReplicas replaces the shard's list of in-sync replicas, and returns once Redis
// has it. After an error, Redis may have the old list or the new one.
func (n *Node) SetInSyncReplicas(ctx context.Context, backups []Backup) error {
	n.mutex.Lock()
	version := max(n.inSync.Version, n.self.Version) + 1
	n.inSync = Replicas{Backups: backups, Version: version}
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
