package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

const applyTimeout = 10 * time.Second

var applyBackoff = sequence.Backoff{First: 20 * time.Millisecond, Most: time.Second}

// file makes the stored bridges agree with this node's settings. In a cluster a bridge runs for as
// long as any node's settings have it, as the node says that last started or changed it.
//
// No slip in a file may cost a message. So a bridge that is missing from it is only stopped, and keeps
// its queue. It is removed if a reload has taken it out and it holds nothing.
type file struct {
	bridges *Bridges
	inFile  rpc.Procedure[string, bool]
	// unsettled fires when something is left to apply.
	unsettled chan struct{}

	mu sync.Mutex
	// applied has, by id, the definitions that this process has put in force.
	applied map[string]string
}

func (f *file) init(b *Bridges) {
	f.bridges, f.applied, f.unsettled = b, make(map[string]string), make(chan struct{}, 1)
	f.inFile = rpc.Define(b.calls, "bridge-in-file", func(_ context.Context, id string) (bool, error) { return f.has(id), nil })
}

func (f *file) has(id string) bool {
	return slices.ContainsFunc(f.bridges.settings().InFile, func(d definition.Bridge) bool { return d.ID == id })
}

// Renames are the sessions that the bridges of some settings take over, for [broker.Parts].
func Renames(bridges []definition.Bridge) map[string]string {
	renames := make(map[string]string)
	for _, d := range bridges {
		if d.TakeOverSession != "" {
			renames[d.TakeOverSession] = inprocess.BridgePrefix + d.ID
		}
	}
	return renames
}

// CheckFile says why the broker would refuse the bridges of some settings. A reload cannot take over a session.
func (b *Bridges) CheckFile(bridges []definition.Bridge, reload bool) error {
	core := b.calls.Broker
	for _, d := range bridges {
		err := b.sessions.Check(connector.Operator, (&terms{Definition: d}).attachment(false))
		core.View(func(*broker.Worker) {
			if old := core.Find(d.TakeOverSession); reload && old != nil && !old.Online() && core.Find(inprocess.BridgePrefix+d.ID) == nil {
				err = errors.New("take-over-session needs a restart")
			}
		})
		if err != nil {
			return fmt.Errorf("bridge %q: %w", d.ID, err)
		}
	}
	return nil
}

// ApplyFile follows a start or a reload. What it cannot do now is left to FollowFile.
func (b *Bridges) ApplyFile(ctx context.Context) {
	if b.file.apply(ctx) != nil {
		select {
		case b.file.unsettled <- struct{}{}:
		default:
		}
	}
}

// FollowFile goes on with that until ctx ends.
func (b *Bridges) FollowFile(ctx context.Context) {
	var retry <-chan time.Time
	for failures := 0; ; {
		select {
		case <-b.file.unsettled:
		case <-retry:
		case <-ctx.Done():
			return
		}
		err := b.file.apply(ctx)
		if err == nil {
			failures, retry = 0, nil
			continue
		}
		const patience = 15
		if failures++; failures == patience && len(b.settings().InFile) > 0 && ctx.Err() == nil || failures == 1 && errors.Is(err, api.ErrConflict) {
			b.log.Warn("the bridges of the settings are not all in force yet", "cause", err.Error())
		}
		retry = time.After(applyBackoff.After(failures))
	}
}

func (f *file) apply(ctx context.Context) (failure error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	b := f.bridges
	if err := b.sessions.CheckServing(); err != nil {
		return err
	}
	for _, d := range b.settings().InFile {
		if err := f.define(ctx, d); err != nil {
			failure = fmt.Errorf("bridge %q: %w", d.ID, err)
		}
	}
	all, err := b.all(ctx)
	for i := range all {
		err = errors.Join(err, f.retire(ctx, &all[i]))
	}
	return errors.Join(failure, err)
}

func (f *file) define(ctx context.Context, d definition.Bridge) error {
	old, err := f.bridges.find(ctx, d.ID)
	if err != nil {
		return err
	}
	// A reload that has not changed it leaves another node's newer definition alone.
	text := encode(d)
	if old == nil || !old.FromFile || old.info.Endpoint.Stopped || text != encode(old.Definition) && text != f.applied[d.ID] {
		if err := f.bridges.define(ctx, terms{Definition: d, FromFile: true}, old); err != nil {
			return err
		}
	}
	f.applied[d.ID] = text
	return nil
}

// retire stops a bridge that has come from a file, if no file has it any more.
func (f *file) retire(ctx context.Context, old *stored) error {
	b, id := f.bridges, old.info.ID[len(inprocess.BridgePrefix):]
	_, takenOut := f.applied[id]
	switch {
	case f.has(id):
		return nil
	case old.info.Endpoint.Kind == "":
		return fmt.Errorf("bridge %q is on node %s, which is down", id, old.info.Node)
	case !old.FromFile || old.info.Endpoint.Stopped && !takenOut:
		return nil
	}
	if kept, err := f.keptElsewhere(ctx, id, takenOut); kept || err != nil {
		if kept {
			delete(f.applied, id)
		}
		return err
	}
	if err := b.attach(ctx, old.attachment(true)); err != nil {
		return err
	}
	now, err := b.find(ctx, id)
	if err != nil || now == nil {
		return err
	}
	if delete(f.applied, id); takenOut && now.info.Queued == 0 && !now.info.Unsettled {
		return b.remove(ctx, now)
	}
	b.log.Warn("a bridge is no longer in the settings, so it is stopped; it keeps its queue until it is put back, or removed with heirmq bridges rm",
		"bridge", id, "queued", now.info.Queued)
	return nil
}

// keptElsewhere reports whether another node's settings have a bridge. A node that is down may be the
// only one whose do, so it is waited for, unless an operator has just taken the bridge out here.
func (f *file) keptElsewhere(ctx context.Context, id string, takenOut bool) (kept bool, err error) {
	calls := f.bridges.calls
	if calls.Peering == nil {
		return false, nil
	}
	answers, err := f.inFile.CallOthers(ctx, id)
	if slices.ContainsFunc(answers, func(o rpc.Outcome[bool]) bool { return o.Reply }) {
		return true, nil
	}
	calls.Broker.View(func(*broker.Worker) {
		if err == nil && !takenOut && slices.ContainsFunc(calls.Peering.View().Members, func(m cluster.Member) bool { return m.State != cluster.Removed && (!m.Live() || m.Promoted()) }) {
			err = fmt.Errorf("bridge %q may be in the settings of a node that is down", id)
		}
	})
	return false, err
}
