package peering

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// The keys of store.TableCluster.
const (
	// keyCluster has the cluster's name, once every shared row has a stamp.
	keyCluster = "name"
	keyHeard   = "heard"
	// keyRouting and a shard's key have the wire.Routing of its roster.
	keyRouting = "routing:"
)

// clusterRows gathers what a store holds about a cluster.
type clusterRows struct {
	p       *Peering
	name    string
	members []cluster.Record
	rosters map[uint32]wire.Roster
	heard   map[uint32]wire.Routing
}

// Restorer returns what takes the cluster's part of a store, also for a broker that runs alone.
func (p *Peering) Restorer() broker.Restorer {
	return &clusterRows{p: p, rosters: make(map[uint32]wire.Roster), heard: make(map[uint32]wire.Routing)}
}

func (r *clusterRows) Queue(core *broker.Worker, saved *store.Saved) (taken bool) {
	p, stored := r.p, &saved.Session
	switch {
	case stored.Outbound == nil && (stored.Move == nil || stored.Move.To == 0):
		return false
	case p == nil:
	case stored.Outbound != nil:
		p.addOutbound(workerOf(core), stored)
	default:
		stored.Inbound = nil // it went with the session
		s := &stub{p: p, subscriptions: saved.Subscriptions}
		s.StoredQueue, s.told = core.AddQueue(stored, s), new(announcement)
		p.addStub(s)
		p.raiseClock(s.SessionID.Born)
		s.told.soon(workerOf(core))
	}
	return true
}

func (r *clusterRows) Row(table store.Table, key string, value []byte) (err error) {
	p := r.p
	switch {
	case table == store.TableMembers:
		var member cluster.Record
		err = json.Unmarshal(value, &member)
		r.members = append(r.members, member)
	case table == store.TableCluster && key == keyCluster:
		r.name = string(value)
	case p == nil:
	case table == store.TableCluster && key == keyHeard:
		err = json.Unmarshal(value, &p.tables.heard)
	case table == store.TableCluster && strings.HasPrefix(key, replica.MemberPrefix):
		p.memberKeys = append(p.memberKeys, key)
	case table == store.TableCluster && key == store.KeyOpenedAt:
	case table == store.TableCluster && strings.HasPrefix(key, keyRouting) && len(key) == len(keyRouting)+4:
		var heard wire.Routing
		err = json.Unmarshal(value, &heard)
		r.heard[binary.BigEndian.Uint32([]byte(key[len(keyRouting):]))] = heard
	case table == store.TableRemoteSessions && len(key) > 4:
		shard := binary.BigEndian.Uint32([]byte(key))
		if r.rosters[shard] == nil {
			r.rosters[shard] = make(wire.Roster)
		}
		r.rosters[shard][key[4:]] = value
	case table == store.TableStamps && key != "" && int(key[0]) < len(p.tables.stamps):
		var stamp wire.Stamp
		stamp, _, err = wire.CutStamp(value)
		p.tables.stamps[key[0]].Load(key[1:], stamp)
		p.raiseClock(stamp.Time)
	default:
		err = wire.ErrMalformed
	}
	if err != nil {
		return fmt.Errorf("table %d, row %q: %w", table, key, err)
	}
	return nil
}

// Check refuses a member's data to a broker that runs alone.
func (r *clusterRows) Check() error {
	if r.p != nil {
		return nil
	}
	return r.checkName("")
}

// checkName refuses to run a member's data apart from the members that it knows:
// they hold some of its sessions and messages, and it some of theirs.
func (r *clusterRows) checkName(name string) error {
	if len(r.members) == 0 || name != "" && name == r.name {
		return nil
	}
	var others []string
	for _, member := range r.members {
		others = append(others, member.Name)
	}
	return fmt.Errorf("the data folder is that of a node in cluster %q, beside %q; it needs --cluster and that cluster's name "+
		"until it has seen the others removed", r.name, others)
}

// CheckStore refuses a store that belongs to another cluster, and reports whether it has been in this one.
func CheckStore(s *store.Store, name string) (member bool, err error) {
	var r clusterRows
	for _, table := range []store.Table{store.TableMembers, store.TableCluster} {
		rows, err := s.Rows(table)
		for _, key := range slices.Sorted(maps.Keys(rows)) {
			err = cmp.Or(err, r.Row(table, key, rows[key]))
		}
		if err != nil {
			return false, err
		}
	}
	return r.name == name, r.checkName(name)
}

// Finish brings back the other shards and their remote sessions.
func (r *clusterRows) Finish(core *broker.Worker) error {
	p := r.p
	if p == nil {
		if r.name != "" { // rows will change without stamps
			core.PutRow(store.TableCluster, keyCluster, nil)
		}
		return nil
	}
	w := workerOf(core)
	for _, member := range r.members {
		l := p.peerOf(member.Shard)
		l.member.Record, l.heard = member, r.heard[member.Shard]
	}
	for _, l := range p.locals {
		p.noteNamed(l.Record)
	}
	for _, member := range r.members {
		l := p.peers[member.Shard]
		updates, err := r.rosters[member.Shard].Updates()
		if err != nil {
			return err
		}
		p.restoring = true // so that the rows are not stored again
		for i := range updates {
			l.learn(w, &updates[i])
		}
		p.restoring = false
	}
	for _, s := range p.stubs {
		s.intercept()
	}
	if p.firstJoin = r.name != p.Name(); p.firstJoin {
		w.stampOldRows()
		w.PutRow(store.TableCluster, keyCluster, []byte(p.Name()))
	}
	w.NextCommit()
	p.broker.Timers().Set(p.timer, w.Now())
	return nil
}

// stampOldRows has what a broker held before it joined a cluster go to the other
// nodes, and lose against any row that they have.
func (w *worker) stampOldRows() {
	p := w.p
	oldest := wire.Stamp{Time: 1, Shard: p.broker.Shard()}
	p.broker.EachRow(func(table store.Table, key string) { w.restamp(table, key, oldest) })
	p.broker.RetainedFor("#").Each(func(item *retained.Item) { w.restamp(tableRetained, item.Topic, oldest) })
}
