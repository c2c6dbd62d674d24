package peering

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// greet asks a node for the rows that this one lacks.
func (w *worker) greet(x *Conn) { x.say(w, wire.KindHello, mustJSON(w.hello())) }

func (w *worker) hello() wire.Hello {
	p := w.p
	return wire.Hello{Clocks: w.clocks(), Heard: maps.Clone(p.tables.heard), Channels: slices.Sorted(slices.Values(p.options.Channels))}
}

func (w *worker) onHello(x *Conn, hello wire.Hello) {
	w.setClocks(hello.Clocks)
	select {
	case <-x.hellos: // the newer asks for no less than is still lacking
	default:
	}
	x.hellos <- hello
}

func (w *worker) onCaughtUp(x *Conn, hello wire.Hello) {
	w.setClocks(hello.Clocks)
	t := &w.p.tables
	for shard, until := range hello.Heard {
		t.hear(shard, until)
	}
	t.hear(x.member.Shard, hello.Time)
	if !x.caughtUp {
		if own := w.hello().Channels; !slices.Equal(own, hello.Channels) {
			w.Log(slog.LevelWarn, "a node has other redis-channels, so some messages will not cross", slog.String("node", x.member.Name),
				slog.String("there", strings.Join(hello.Channels, " ")), slog.String("here", strings.Join(own, " ")))
		}
		x.caughtUp = true
		w.later(func(w *worker) { tell(w, x.peer, wire.KindCountMe, struct{}{}) }) // behind word of the sessions that it has sent
		w.advance()
	}
}

// catchUp brings another node up to date, and again whenever it asks.
func (p *Peering) catchUp(x *Conn) {
	for err := p.sendRoster(x); err == nil; {
		select {
		case <-x.ctx.Done():
			return
		case theirs := <-x.hellos:
			var ours wire.Hello
			p.exclusively(func(w *worker) { ours = w.hello() })
			for table := tableRetained; table < store.Tables && err == nil; table++ {
				err = p.sendTable(x, table, theirs.Heard)
			}
			if err == nil {
				p.shared(func(w *worker) {
					w.postOn(x, []byte{byte(wire.KindCaughtUp)}, &message.Message{Payload: mustJSON(ours)})
				})
			} else if x.ctx.Err() == nil {
				p.expel(x.member, err)
			}
		}
	}
}

// postOn posts a frame that means nothing on a later connection of the same peer.
func (w *worker) postOn(x *Conn, envelope []byte, m *message.Message) {
	if x.peer.conn == x {
		w.post(x.peer, envelope, m, false)
	}
}

type stampedItem struct {
	retained.Item
	stamp   wire.Stamp
	deleted bool
}

// sendTable sends the rows that were stamped after a node last heard from their shards.
func (p *Peering) sendTable(x *Conn, table store.Table, heard map[uint32]message.Time) error {
	t := &p.tables
	for from, more := "", true; more; {
		var rows []byte
		var items []stampedItem
		p.exclusively(func(w *worker) {
			visits, size := 0, int64(0)
			more = false
			t.stamps[table].Ascend(from, func(key string, stamp wire.Stamp) bool {
				if visits++; visits > walk.AtOnce || size+int64(len(rows)) > session.PageBytes {
					from, more = key, true
					return false
				}
				switch {
				case stamp.Time <= heard[stamp.Shard]:
				case table == tableRetained:
					item, found := p.broker.RetainedFor(key).Get(key)
					item.Topic, size = key, size+item.Size
					items = append(items, stampedItem{Item: item, stamp: stamp, deleted: !found})
				default:
					rows = wire.AppendRow(rows, wire.Row{Table: byte(table), Stamp: stamp, Key: key, Value: p.broker.EncodeRow(table, key)})
				}
				return true
			})
			if len(rows) > 0 {
				w.postOn(x, []byte{byte(wire.KindRows)}, &message.Message{Payload: rows})
			}
		})
		if err := p.sendRetained(x, items); err != nil {
			return err
		}
		if err := p.awaitRoom(x); err != nil {
			return err
		}
	}
	return nil
}

// sendRetained may send a message that is newer than its stamp, which its own stamp will follow.
func (p *Peering) sendRetained(x *Conn, items []stampedItem) error {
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
		if err := p.broker.Commits().ReadStore(x.ctx, func(s commit.Store) error { return s.ReadRetained(wanted...) }); err != nil {
			return err
		}
	}
	p.shared(func(w *worker) {
		for _, item := range items {
			if item.Message == nil {
				item.Message = &message.Message{Topic: item.Topic, Retain: true}
			}
			w.postOn(x, item.stamp.Append([]byte{byte(wire.KindRetained)}), item.Message)
		}
	})
	return nil
}

// awaitRoom waits until little that cannot go to the disk is queued for a connection.
func (p *Peering) awaitRoom(x *Conn) error {
	for {
		var waiting int64
		p.shared(func(*worker) {
			defer x.peer.queue.Guard().Unlock()
			waiting = x.peer.queue.Queue.TransientBytes()
		})
		if waiting < shortQueueBytes {
			return x.ctx.Err()
		}
		select {
		case <-x.ctx.Done():
			return x.ctx.Err()
		case <-time.After(orderInterval):
		}
	}
}
