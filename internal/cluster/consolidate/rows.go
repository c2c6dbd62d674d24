package consolidate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// tableRetained stands for the retained messages in the keys of store.TableStamps.
const tableRetained store.Table = 0

// sharedRows are the retained messages and the operators' tables. Every shard has them all, but
// a change may not have reached each yet. As in the running cluster, the later stamp wins.
type sharedRows map[rowKey]version

type rowKey struct {
	table store.Table
	key   string
}

// A version is a row as one shard has it.
type version struct {
	stamp wire.Stamp
	// present is false for a row that has been deleted, of which only the stamp is left.
	present bool
	value   []byte
	// holder has the message, if the row is a retained one.
	holder *store.Store
}

func (r sharedRows) addRow(table store.Table, key string, value []byte) error {
	switch table {
	case store.TableMembers, store.TableRemoteSessions, store.TableCluster:
	case store.TableStamps:
		stamp, _, err := wire.CutStamp(value)
		if err != nil || key == "" {
			return wire.ErrMalformed
		}
		at := rowKey{store.Table(key[0]), key[1:]}
		v := r[at]
		v.stamp = stamp
		r[at] = v
	default:
		at := rowKey{table, key}
		r[at] = version{stamp: r[at].stamp, present: true, value: value}
	}
	return nil
}

func (r sharedRows) retainedIn(holder *store.Store) func(retained.Item) {
	return func(item retained.Item) {
		at := rowKey{tableRetained, item.Topic}
		r[at] = version{stamp: r[at].stamp, present: true, holder: holder}
	}
}

func (r sharedRows) keepLatest(other sharedRows) {
	for at, v := range other {
		if known, found := r[at]; !found || v.stamp.After(known.stamp) {
			r[at] = v
		}
	}
}

func (r sharedRows) write(out *output) error {
	inOrder := func(a, b rowKey) int { return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.key, b.key)) }
	for _, at := range slices.SortedFunc(maps.Keys(r), inOrder) {
		var err error
		switch v := r[at]; {
		case !v.present:
		case at.table == tableRetained:
			err = copyRetained(v.holder, at.key, out)
		default:
			out.batch.PutRow(at.table, at.key, v.value)
			err = out.grow(int64(len(at.key) + len(v.value)))
		}
		if err != nil {
			return err
		}
	}
	clear(r)
	return nil
}

func copyRetained(from *store.Store, topic string, out *output) error {
	item := retained.Item{Topic: topic}
	if err := from.ReadRetained(&item); err != nil {
		return err
	}
	out.batch.PutRetained(item.Message, 0)
	return out.grow(item.Message.Size())
}
