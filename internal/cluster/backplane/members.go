package backplane

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// MaxMembers bounds the members that are not removed.
	MaxMembers = 256
	// maxRemoved bounds the removed members. Beyond it the oldest are forgotten.
	maxRemoved = 512
	// forgetAfter is how long a volatile member is remembered once it is removed.
	forgetAfter = 5 * time.Minute
)

// states are in the order in which an incarnation passes through them.
var states = []string{"joining", "up", "down", removed}

const removed = "removed"

// A Record is a shard's row in the table of members. Its times are milliseconds
// on Redis's clock.
type Record struct {
	Run
	Name     string `json:"name"`
	Group    string `json:"group"`
	Address  string `json:"address"`
	State    string `json:"state"`
	Volatile bool   `json:"volatile"`
	Replicas
	// Notice is the member's metadata, as JSON. The script does not parse it, but does
	// search it for the names of replicas.
	Notice string `json:"notice,omitempty"`
	// Token is random for each attempt at starting a node. By it the script recognizes a
	// join that is repeated because its reply was lost.
	Token string `json:"token"`
	Lease int64  `json:"lease"`
	// Renewed is when the member itself last renewed.
	Renewed int64 `json:"renewed"`
	// Ends is when its lease expires, including any extension after an outage of Redis. For
	// a member that is not live, it is when it went down or was removed.
	Ends int64 `json:"ends"`
	// Since is when it came up.
	Since int64 `json:"since"`
	// Format is set only in the holder of an OtherFormat reply.
	Format int `json:"format,omitempty"`
}

// Merge returns the newer of two records of a shard, or r if neither is newer, and reports
// whether the result differs from r. If either says that the shard has been removed, so
// does the result.
func (r Record) Merge(other Record) (merged Record, ahead bool) {
	merged = r
	later := cmp.Or(cmp.Compare(other.Epoch, r.Epoch), cmp.Compare(other.Incarnation, r.Incarnation))
	if later > 0 || later == 0 && slices.Index(states, other.State) > slices.Index(states, r.State) {
		merged = other
	}
	if later == 0 {
		list := r
		if other.Version > r.Version || other.Version == r.Version && r.Unsure && !other.Unsure {
			list = other
		}
		merged.Backups, merged.Version, merged.Unsure = list.Backups, list.Version, list.Unsure
	}
	if r.State == removed || other.State == removed {
		merged.State = removed
	}
	return merged, merged.Run != r.Run || merged.State != r.State || merged.Version != r.Version || merged.Unsure != r.Unsure
}

// An Action is what a Request asks for. All but Look also declare down those
// whose leases have ended.
type Action string

// The actions.
const (
	// Join gives Self a higher incarnation number. If Self has an Epoch, the join is a
	// takeover by the replica that is first in its Backups.
	Join Action = "join"
	// Renew moves Self to its state, and extends its lease if that state is live.
	Renew Action = "renew"
	// Remove removes the member called Name.
	Remove Action = "remove"
	// Look changes nothing.
	Look Action = "look"
)

// A Request is one atomic change to the table of members.
type Request struct {
	Action Action `json:"action"`
	Self   Record `json:"self"`
	// Restore are a running node's records, to be merged into a table that has lost them.
	// The live ones get a fresh lease.
	Restore []Record `json:"restore,omitempty"`
	// Known are records from a starting node's disk. They are merged too, but never override
	// an incarnation that the table has as live.
	Known []Record `json:"known,omitempty"`
	Name  string   `json:"name,omitempty"`
}

// An Outcome is how a Request ended.
type Outcome string

// The outcomes.
const (
	Done Outcome = "done"
	// OtherFormat: Holder, a node with another Format, is using the cluster's name.
	OtherFormat Outcome = "foreign"
	// Held: Holder has the name or the shard under a lease.
	Held Outcome = "held"
	// NameReserved: Holder, which is down, has the name and another folder.
	NameReserved Outcome = "reserved"
	// TakeoverPending: a backup is taking over Holder, or is about to.
	TakeoverPending Outcome = "awaited"
	// TakenOver: a backup has taken over the shard, which Holder describes.
	TakenOver Outcome = "inherited"
	// ClaimRejected: the replica may not take over, because it is not in sync, another was
	// first, or the shard is not down.
	ClaimRejected Outcome = "outbid"
	// TooManyMembers: the table has MaxMembers.
	TooManyMembers Outcome = "crowded"
	// Removed: the shard that is to join or be removed has been removed.
	Removed Outcome = "removed"
	// Lost: the table lacks Self. The caller should ask again with Restore.
	Lost Outcome = "lost"
	// Expelled: Self's incarnation is over.
	Expelled Outcome = "expelled"
	// Live and Unknown say why a name was not removed.
	Live    Outcome = "live"
	Unknown Outcome = "unknown"
)

// A Reply is the table after a Request.
type Reply struct {
	Outcome Outcome  `json:"outcome"`
	Now     int64    `json:"now"`
	Members []Record `json:"members"`
	// Created differs after Redis has lost the table. It is empty unless the
	// request was carried out.
	Created string `json:"created"`
	// Changed means that a member came or changed its state.
	Changed bool   `json:"changed"`
	Holder  Record `json:"holder"`
	// Replaced is the shard's record from before a join, if it had one.
	Replaced Record `json:"replaced"`
	// Full is set if the request succeeded although Redis is full.
	Full error `json:"-"`
}

// Forgot reports whether a record that the table lacks was dropped on purpose.
func (r *Reply) Forgot(record Record) bool {
	if record.State != removed {
		return false
	}
	count := 0
	for _, member := range r.Members {
		if member.State == removed {
			count++
		}
	}
	return count >= maxRemoved || record.Volatile && r.Now-record.Ends > forgetAfter.Milliseconds()
}

//go:embed members.lua
var membersSource string

// The table's size is bounded, so it is safe to renew leases in a full Redis, with
// allow-oom. The script without that flag is tried first, because an idle node would not
// otherwise learn that Redis is full.
var (
	membersScript     = valkey.NewLuaScript("#!lua\n" + membersSource)
	membersFullScript = valkey.NewLuaScript("#!lua flags=allow-oom\n" + membersSource)
)

// Members carries out a request.
func (c *Client) Members(ctx context.Context, request Request) (Reply, error) {
	var reply Reply
	argument, err := json.Marshal(struct {
		Request
		Format     int   `json:"format"`
		MaxMembers int   `json:"maxMembers"`
		MaxRemoved int   `json:"maxRemoved"`
		Forget     int64 `json:"forget"`
	}{request, Format, MaxMembers, maxRemoved, forgetAfter.Milliseconds()})
	if err != nil {
		return reply, err
	}
	keys := []string{fmt.Sprintf("heirmq:{%s}:v%d:members", c.name, Format), fmt.Sprintf("heirmq:{%s}:format", c.name)}
	result, err := c.run(ctx, membersScript, keys, []string{string(argument)})
	if errors.Is(err, ErrFull) {
		reply.Full = err
		result, err = c.run(ctx, membersFullScript, keys, []string{string(argument)})
	}
	if err != nil {
		return reply, err
	}
	if result.DecodeJSON(&reply) != nil {
		return reply, errReply
	}
	return reply, nil
}
