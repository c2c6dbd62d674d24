package broker

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"time"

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
)

// clusterRows gathers what a store holds about a cluster.
type clusterRows struct {
	name    string
	members []cluster.Member
	rosters map[uint32]wire.Roster
	annal   annal
}

func (r *clusterRows) add(p *peers, table store.Table, key string, value []byte) (err error) {
	switch {
	case table == store.TableMembers:
		var member cluster.Member
		err = json.Unmarshal(value, &member)
		r.members = append(r.members, member)
	case table == store.TableCluster && key == keyCluster:
		r.name = string(value)
	case p == nil:
	case table == store.TableCluster && key == keyHeard:
		err = json.Unmarshal(value, &p.tables.heard)
	case table == store.TableCluster && strings.HasPrefix(key, replica.MemberPrefix):
		err = r.annal.load(value)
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
		raise(&p.clock, int64(stamp.Time))
	default:
		err = wire.ErrMalformed
	}
	if err != nil {
		return fmt.Errorf("table %d, row %q: %w", table, key, err)
	}
	return nil
}

// check refuses to run a member's data apart from the members that it knows:
// they hold some of its sessions and messages, and it some of theirs.
func (r *clusterRows) check(p *peers) error {
	if len(r.members) == 0 || p != nil && p.options.Cluster == r.name {
		return nil
	}
	var others []string
	for _, member := range r.members {
		others = append(others, member.Name)
	}
	return fmt.Errorf("the data folder is that of a node in cluster %q, beside %q; it needs --cluster and that cluster's name "+
		"until it has seen the others removed", r.name, others)
}

// restoreCluster brings back the other shards and their ghosts.
func (w *Worker) restoreCluster(rows *clusterRows) error {
	b, p := w.broker, w.broker.cluster
	if p == nil {
		if rows.name != "" { // rows will change without stamps
			w.putRow(store.TableCluster, keyCluster, nil)
		}
		return nil
	}
	p.recallAnnal(rows)
	for _, member := range rows.members {
		l := p.linkTo(member.Shard)
		l.member = member
		updates, err := rows.rosters[member.Shard].Updates()
		if err != nil {
			return err
		}
		stored := len(b.journal.rows)
		for i := range updates {
			w.learn(l, &updates[i])
		}
		b.journal.rows = b.journal.rows[:stored] // they have just been read from there
	}
	for _, remnant := range p.leaving {
		p.detour(remnant)
	}
	if p.newcomer = rows.name != p.options.Cluster; p.newcomer {
		w.stampOldRows()
		w.putRow(store.TableCluster, keyCluster, []byte(p.options.Cluster))
	}
	w.commitNow = true
	b.timers.set(&p.timer, w.now)
	return nil
}

// stampOldRows has what a broker held before it joined a cluster go to the other
// nodes, and lose against any row that they have.
func (w *Worker) stampOldRows() {
	b := w.broker
	oldest := wire.Stamp{Time: 1, Shard: b.shard}
	b.tags.rows.Scan(func(id string, _ *tagRow) bool {
		w.restamp(store.TableTags, id, oldest)
		return true
	})
	for id := range b.estates.assigned {
		w.restamp(store.TableAssignments, id, oldest)
	}
	for _, ban := range b.admission.Bans(time.Now()) {
		w.restamp(store.TableBans, ban.ID, oldest)
	}
	b.retained.Each(func(item *retained.Item) { w.restamp(tableRetained, item.Topic, oldest) })
}
