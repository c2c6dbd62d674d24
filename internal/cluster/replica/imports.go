package replica

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

// Records returns all that the node's folder says about shards: the members that its own
// store lists, and each copy's record of its own shard. The control log imports them from a
// folder that has never been under it. The own store must not be in use yet.
func (h *Host) Records() (records []cluster.Record, err error) {
	members, err := h.Store.Rows(store.TableMembers)
	if err != nil {
		return nil, err
	}
	rows, err := h.Store.Rows(store.TableCluster)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(rows, func(key string, _ []byte) bool { return !strings.HasPrefix(key, MemberPrefix) })
	for _, row := range slices.AppendSeq(slices.Collect(maps.Values(members)), maps.Values(rows)) {
		var record cluster.Record
		if err := json.Unmarshal(row, &record); err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	h.each(func(shard uint32, r *replica) {
		for _, copied := range r.Open() {
			if record, _ := recordIn(copied, shard); record.Shard != 0 { // A copy that fails here fails later too, and is logged then.
				records = append(records, record)
			}
		}
	})
	return slices.DeleteFunc(records, func(r cluster.Record) bool { return r.Volatile }), nil
}
