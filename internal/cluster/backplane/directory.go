package backplane

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1" //nolint:gosec // Redis names scripts by it.
	_ "embed"     // for the script
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/heirmq/heirmq/internal/cluster/directory"
)

//go:embed directory.lua
var directorySource string

// clusterPartitions is how many keys the directory has in a Redis Cluster, and so over how many
// servers it can spread. Elsewhere it has one, since each costs a command in every exchange.
const clusterPartitions = 32

var errReconnected = fmt.Errorf("%w: it does not answer INFO, so the directory is made anew whenever the server may have changed", ErrBusy)

// A Directory carries out one member's requests to the directory of client ids. One goroutine may use it.
//
// The script tells by INFO whether a partition is still on the server that made it. Where INFO is
// denied, any new connection may lead to another server, and so every partition is discarded
// after one. That is why a Directory must have its Client to itself.
//
// In a Redis Cluster, connections tell nothing: the library opens some to ask for the topology, and
// may follow a failover on one that it has. There the member runs a script that is its alone. Redis
// neither stores nor replicates scripts, so a server that lacks it is not the one that it was.
type Directory struct {
	client *Client
	member string
	// source is the script, and sha its name.
	source, sha string
	// tokens are those last seen, and discard is set for the ones that cannot be relied on.
	tokens  []string
	discard []bool
	// dials is the client's count at the last exchange that has succeeded.
	dials uint64
	// ran is nil unless the script is the member's own, and has the partitions on which that has run.
	// moved is set once the server of one of those has lacked it.
	ran   map[int]bool
	moved bool
}

// Directory returns a member's.
func (c *Client) Directory(member directory.Member) *Directory {
	partitions := c.DirectoryPartitions()
	return &Directory{
		client: c, member: encodeMember(member), source: directorySource, sha: scriptHash(directorySource),
		tokens: make([]string, partitions), discard: make([]bool, partitions),
	}
}

// DirectoryPartitions is the same for every node of a cluster.
func (c *Client) DirectoryPartitions() int {
	if c.location.mode == clustered {
		return clusterPartitions
	}
	return 1
}

func encodeMember(m directory.Member) string { return fmt.Sprintf("%08x%016x", m.Shard, m.Incarnation) }

type requestHead struct {
	Token   string      `json:"token"`
	Discard string      `json:"discard,omitempty"`
	Seq     uint64      `json:"seq"`
	Removes int         `json:"removes"`
	Lease   int64       `json:"lease,omitempty"`
	Watches []watchHead `json:"watches,omitempty"`
	Cursor  string      `json:"cursor,omitempty"`
	Removed []uint32    `json:"removed,omitempty"`
}

type watchHead struct {
	Member  string `json:"member"`
	Notice  bool   `json:"notice"`
	Renewal uint64 `json:"renewal"`
}

type scriptReply struct {
	Token     string            `json:"token"`
	Anonymous bool              `json:"anonymous"`
	Number    uint64            `json:"number"`
	Others    map[int][]uint32  `json:"others"`
	Cursor    string            `json:"cursor"`
	Notices   map[uint32]uint64 `json:"notices"`
	Renewals  [][2]uint64       `json:"renewals"`
}

// Exchange carries out requests in one round trip. If it fails, any of them may have been done.
func (d *Directory) Exchange(ctx context.Context, requests []directory.Request) ([]directory.Reply, error) {
	results, err := d.run(ctx, requests)
	if err != nil {
		return nil, err
	}
	replies, anonymous := make([]directory.Reply, len(requests)), false
	for i, result := range results {
		var r scriptReply
		if result.DecodeJSON(&r) != nil || r.Token == requests[i].Token && len(r.Renewals) != len(requests[i].Watches) {
			return nil, errReply
		}
		replies[i] = directory.Reply{Token: r.Token, Number: r.Number, Others: r.Others, Cursor: r.Cursor, Notices: r.Notices}
		for _, seen := range r.Renewals {
			replies[i].Renewals = append(replies[i].Renewals, directory.Renewal{Number: seen[0], Lease: time.Duration(seen[1]) * time.Millisecond})
		}
		at := requests[i].Partition
		d.tokens[at], d.discard[at], anonymous = r.Token, d.discard[at] && d.tokens[at] == r.Token, anonymous || r.Anonymous
	}
	if anonymous && d.mayHaveMoved(requests) {
		for at := range d.discard {
			d.discard[at] = true
		}
		return nil, errReconnected
	}
	return replies, nil
}

// mayHaveMoved reports whether any partition may be on another server than before an exchange.
func (d *Directory) mayHaveMoved(requests []directory.Request) (moved bool) {
	if d.client.location.mode != clustered {
		before := d.dials
		d.dials = d.client.dials.Load()
		return before != 0 && before != d.dials
	}
	// A new one each time, since the old server may come back with the old script.
	if moved = d.moved; moved || d.ran == nil {
		d.source = directorySource + "-- " + rand.Text()
		d.sha, d.ran, d.moved = scriptHash(d.source), make(map[int]bool), false
		return moved
	}
	for _, r := range requests {
		d.ran[r.Partition] = true
	}
	return false
}

func (d *Directory) run(ctx context.Context, requests []directory.Request) (results []valkey.ValkeyResult, err error) {
	_, err = d.client.do(ctx, 0, func(ctx context.Context, client valkey.Client) valkey.ValkeyResult {
		commands := make([]valkey.Completed, len(requests))
		for i := range requests {
			commands[i] = client.B().Evalsha().Sha1(d.sha).Numkeys(1).Key(d.key(&requests[i])).Arg(d.arguments(&requests[i])...).Build()
		}
		d.client.commands.Add(uint64(len(commands) - 1))
		results = client.DoMulti(ctx, commands...)
		for i := range results {
			if failure, answered := valkey.IsValkeyErr(results[i].Error()); answered && failure.IsNoScript() {
				d.moved = d.moved || d.ran[requests[i].Partition]
				results[i] = client.Do(ctx, client.B().Eval().Script(d.source).Numkeys(1).Key(d.key(&requests[i])).Arg(d.arguments(&requests[i])...).Build())
			}
			if results[i].Error() != nil {
				return results[i]
			}
		}
		return results[0]
	})
	return results, err
}

func (d *Directory) key(r *directory.Request) string {
	return fmt.Sprintf("%sdirectory:%d", d.client.prefixIn(tablesFormat), r.Partition)
}

func (d *Directory) arguments(r *directory.Request) []string {
	head := requestHead{Token: r.Token, Seq: r.Seq, Removes: len(r.Remove), Lease: (r.Lease + time.Millisecond - 1).Milliseconds()}
	if d.discard[r.Partition] {
		head.Discard = d.tokens[r.Partition]
	}
	for _, w := range r.Watches {
		head.Watches = append(head.Watches, watchHead{Member: encodeMember(w.Member), Notice: w.Notice, Renewal: w.Renewal})
	}
	if r.Sweep != nil {
		head.Cursor, head.Removed = cmp.Or(r.Sweep.Cursor, "0"), r.Sweep.Removed
	}
	encoded, _ := json.Marshal(head) // It has nothing that could fail.
	return slices.Concat([]string{string(encoded), d.member, rand.Text()}, r.Remove, r.Add)
}

// scriptHash is the name under which Redis keeps a script.
func scriptHash(source string) string {
	return fmt.Sprintf("%x", sha1.Sum([]byte(source))) //nolint:gosec // Redis has chosen the function.
}
