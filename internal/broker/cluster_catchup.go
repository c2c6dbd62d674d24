package broker

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// greet asks a node for the rows that this one lacks.
func (w *Worker) greet(x *peerConn) { x.say(w, wire.KindHello, mustJSON(w.hello())) }

func (w *Worker) hello() wire.Hello {
	p := w.broker.cluster
	return wire.Hello{Clocks: w.clocks(), Heard: maps.Clone(p.tables.heard), Channels: slices.Sorted(slices.Values(p.options.Channels))}
}

func (w *Worker) onHello(x *peerConn, hello wire.Hello) {
	w.setClocks(hello.Clocks)
	select {
	case <-x.hellos: // the newer asks for no less than is still lacking
	default:
	}
	x.hellos <- hello
}

func (w *Worker) onCaughtUp(x *peerConn, hello wire.Hello) {
	w.setClocks(hello.Clocks)
	t := &w.broker.cluster.tables
	for shard, until := range hello.Heard {
		t.hear(shard, until)
	}
	t.hear(x.member.Shard, hello.Time)
	if !x.caughtUp {
		if own := w.hello().Channels; !slices.Equal(own, hello.Channels) {
			w.note(slog.LevelWarn, "a node has other redis-channels, so some messages will not cross", slog.String("node", x.member.Name),
				slog.String("there", strings.Join(hello.Channels, " ")), slog.String("here", strings.Join(own, " ")))
		}
		x.caughtUp = true
		tell(w, x.link, wire.KindCountMe, struct{}{})
		w.advance()
	}
}

// catchUp brings another node up to date, and again whenever it asks.
func (b *Broker) catchUp(x *peerConn) {
	for err := b.sendRoster(x); err == nil; {
		select {
		case <-x.ctx.Done():
			return
		case theirs := <-x.hellos:
			var ours wire.Hello
			b.exclusively(func(w *Worker) { ours = w.hello() })
			for table := tableRetained; table <= store.TableTags && err == nil; table++ {
				err = b.sendTable(x, table, theirs.Heard)
			}
			if err == nil {
				b.sharing(func(w *Worker) {
					w.postOn(x, []byte{byte(wire.KindCaughtUp)}, &message.Message{Payload: mustJSON(ours)})
				})
			} else if x.ctx.Err() == nil {
				b.cluster.expel(x.member, err)
			}
		}
	}
}

// postOn posts a frame that means nothing on a later wire of the same link.
func (w *Worker) postOn(x *peerConn, envelope []byte, m *message.Message) {
	if x.link.wire == x {
		w.post(x.link, envelope, m, false)
	}
}

type stampedItem struct {
	retained.Item
	stamp   wire.Stamp
	deleted bool
}

// sendTable sends the rows that were stamped after a node last heard from their shards.
func (b *Broker) sendTable(x *peerConn, table store.Table, heard map[uint32]message.Time) error {
	t := &b.cluster.tables
	for from, more := "", true; more; {
		var rows []byte
		var items []stampedItem
		b.exclusively(func(w *Worker) {
			visits, size := 0, int64(0)
			more = false
			t.stamps[table].Ascend(from, func(key string, stamp wire.Stamp) bool {
				if visits++; visits > visitsAtOnce || size+int64(len(rows)) > session.PageBytes {
					from, more = key, true
					return false
				}
				switch {
				case stamp.Time <= heard[stamp.Shard]:
				case table == tableRetained:
					item, found := b.retained.Get(key)
					item.Topic, size = key, size+item.Size
					items = append(items, stampedItem{Item: item, stamp: stamp, deleted: !found})
				default:
					rows = wire.AppendRow(rows, wire.Row{Table: byte(table), Stamp: stamp, Key: key, Value: b.valueOf(table, key)})
				}
				return true
			})
			if len(rows) > 0 {
				w.postOn(x, []byte{byte(wire.KindRows)}, &message.Message{Payload: rows})
			}
		})
		if err := b.sendRetained(x, items); err != nil {
			return err
		}
		if err := b.awaitLink(x); err != nil {
			return err
		}
	}
	return nil
}

// sendRetained may send a message that is newer than its stamp, which its own stamp will follow.
func (b *Broker) sendRetained(x *peerConn, items []stampedItem) error {
	if len(items) == 0 {
		return nil
	}
	var wanted []*retained.Item
	for i := range items {
		if item := &items[i]; !item.deleted && item.Message == nil {
			wanted = append(wanted, &item.Item)
		}
	}
	if len(wanted) > 0 {
		if err := b.readStore(x.ctx, func(s Store) error { return s.ReadRetained(wanted...) }); err != nil {
			return err
		}
	}
	b.sharing(func(w *Worker) {
		for _, item := range items {
			if item.Message == nil {
				item.Message = &message.Message{Topic: item.Topic, Retain: true}
			}
			w.postOn(x, item.stamp.Append([]byte{byte(wire.KindRetained)}), item.Message)
		}
	})
	return nil
}

// awaitLink waits until little that cannot go to the disk is queued for a wire.
func (b *Broker) awaitLink(x *peerConn) error {
	for {
		var waiting int64
		b.sharing(func(*Worker) {
			defer x.link.queue.guard().Unlock()
			waiting = x.link.queue.Queue.TransientBytes()
		})
		if waiting < roomyLinkBytes {
			return x.ctx.Err()
		}
		select {
		case <-x.ctx.Done():
			return x.ctx.Err()
		case <-time.After(orderInterval):
		}
	}
}
