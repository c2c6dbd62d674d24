package peering

import (
	"context"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/agreement"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A node reports its access files first on each connection, and again before it puts other
// files in force. A report goes ahead of the outbound queue, so a peer has it before any
// message that the new files have let in, even if the wait for that peer was given up.

// accessPatience is how long a reload waits for a silent node. It is within CallPatience,
// so that an operator's request blames that node, and not all who have waited for it.
const accessPatience = CallPatience / 2

// access changes only under the exclusive state lock.
type access struct {
	table *agreement.Table
	// differences are those that were last logged.
	differences []agreement.Difference
}

// ChangeAccess has apply put other access files in force, once the other nodes know of them.
// It does not wait on a node that is out of touch, where rights must be revocable too.
// Calls must take turns.
func (p *Peering) ChangeAccess(files agreement.Files, apply func()) {
	changed := false
	if p != nil {
		p.exclusively(func(w *worker) {
			if changed = !reflect.DeepEqual(files, p.access.table.Own().Files); changed {
				p.access.table.Begin(files)
				for x := range p.conns() {
					w.reportAccess(x)
				}
				w.reviewAccess()
			}
		})
	}
	if !changed {
		apply()
		return
	}
	if p.InTouch() == nil {
		ctx, cancel := context.WithTimeout(p.ctx, accessPatience)
		defer cancel()
		if err := p.AwaitBarrier(ctx, accessPatience); err != nil {
			p.log.Warn("the new access files apply before every node has heard of them", "cause", err)
		}
	}
	apply()
	p.exclusively(func(w *worker) {
		p.access.table.End()
		for x := range p.conns() { // behind the messages for which the old ACLs have chosen a group's member
			tell(w, x.peer, wire.KindAccess, p.access.table.Own())
		}
		w.reviewAccess()
	})
}

// reportAccess leaves it to its host to speak for a promoted replica.
func (w *worker) reportAccess(x *Conn) {
	if !w.p.Promoted() {
		x.say(w, wire.KindAccess, mustJSON(w.p.access.table.Own()))
	}
}

func (x *Conn) run() agreement.Run {
	return agreement.Run{Node: x.member.Name, Shard: x.member.Shard, Incarnation: x.member.Incarnation}
}

func (w *worker) onAccess(x *Conn, report agreement.Report) {
	w.p.access.table.Hear(x.run(), report)
	w.reviewAccess()
}

func (w *worker) loseAccess(x *Conn) {
	w.p.access.table.Lose(x.run(), time.Now().Add(w.Settings().Succession.RestartGrace))
	w.reviewAccess()
}

// awaitAccess is for a node that begins to serve. It may hold messages that only a node which is down allows.
func (w *worker) awaitAccess() {
	for _, m := range w.p.view.Members {
		w.p.access.table.Await(m.Name, time.Now().Add(w.Settings().Succession.RestartGrace))
	}
	w.reviewDispute()
}

// reviewDispute tells the core whether to withhold what it would deny. A node that is joining
// may not have heard from all. A promoted replica has not heard from the node that it stands
// for, and leaves the verdict to the nodes that take its sessions.
func (w *worker) reviewDispute() {
	p := w.p
	w.SetDisputed(p.access.table.Disputed(time.Now()) || p.stage != serving || p.Promoted())
}

func (w *worker) reviewAccess() {
	w.reviewDispute()
	a := &w.p.access
	differences := a.table.Differences()
	if w.p.Promoted() || reflect.DeepEqual(differences, a.differences) {
		return
	}
	if a.differences = differences; len(differences) == 0 {
		w.Log(slog.LevelInfo, "the running nodes have the same access files again")
	}
	for _, d := range differences {
		groups := make([]string, len(d.Groups))
		for i, names := range d.Groups {
			groups[i] = strings.Join(names, ", ")
		}
		attrs := []slog.Attr{slog.String("setting", d.Setting), slog.String("nodes", strings.Join(groups, " | "))}
		if d.Listener != "" {
			attrs = append(attrs, slog.String("listener", d.Listener))
		}
		w.Log(slog.LevelWarn, "the nodes' access files differ", attrs...)
	}
}

// AccessDifferences lists the files on which the running nodes do not agree. It takes the state lock.
func (p *Peering) AccessDifferences() (differences []agreement.Difference) {
	if p != nil {
		p.shared(func(*worker) { differences = p.access.differences })
	}
	return differences
}
