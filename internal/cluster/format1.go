package cluster

import (
	"encoding/json"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// Import describes a shard for the control log, from a record that a store or Redis format 1
// has of it. Those did not say which copies are complete, so the log will compare them all,
// once the node that last ran the shard has come.
func (r Record) Import(backups int) metadata.Shard {
	s := metadata.Shard{
		ID: r.Shard, Name: r.Name, Group: r.Group, Address: r.Address, Incarnation: r.Incarnation, Epoch: r.Epoch, Host: r.Host,
		Phase: Down, Backups: backups, Awaits: []string{r.Name},
	}
	if r.Promoted() {
		s.Awaits = []string{r.Host.Name}
	}
	if r.State == Removed {
		s.Phase, s.Awaits, s.Lost = Removed, nil, !r.Retired && !r.Promoted()
	}
	return s
}

// A format1 is what is left in Redis of a cluster from before the control log. Its table of
// members keeps a new node from founding an empty cluster in that one's place. Its rosters
// and inboxes hold nothing that the nodes' folders lack.
type format1 struct {
	read    bool
	members []backplane.Run
}

// migrate adds the table to the node's imports, before the machine first hears of Redis, and
// deletes it once every shard has started under the log.
func (f *format1) migrate(c *carrier) error {
	a := c.agent
	status := a.Status()
	if !f.read {
		return f.load(c, status.State == nil)
	}
	if len(f.members) == 0 || !status.Admitted || slices.ContainsFunc(status.State.Shards, func(s metadata.Shard) bool { return s.Compare }) ||
		!slices.ContainsFunc(f.members, func(m backplane.Run) bool { return status.State.Shard(m.Shard) != nil }) {
		return nil
	}
	err := c.redis.DeleteFormat1(a.ctx, f.members)
	if err == nil {
		f.members = nil
	}
	return err
}

func (f *format1) load(c *carrier, imports bool) error {
	a := c.agent
	records, err := c.redis.Format1Members(a.ctx)
	var shards []metadata.Shard
	for _, text := range records {
		var record struct {
			Record
			// The script kept it as text.
			Incarnation uint64 `json:"incarnation,string"`
		}
		if json.Unmarshal([]byte(text), &record) != nil {
			continue
		}
		record.Record.Incarnation = record.Incarnation
		if f.members = append(f.members, record.run()); imports && !record.Volatile {
			shards = append(shards, record.Import(a.options.Backups))
		}
	}
	a.Update(func(r *metadata.Report) { r.Imports = slices.Concat(r.Imports, shards) })
	f.read = err == nil
	return err
}
