// Package consolidate makes the store of one standalone broker from the shards in a cluster's
// backup. They are a state that the cluster could have been in, with sessions halfway between
// nodes and messages in outbound queues. It finishes all that, as the cluster would have, and
// leaves out what only a cluster needs.
//
// It holds in memory what a broker does: the sessions with their messages in flight, the tables
// and the list of retained topics. Backlogs and retained payloads pass through a page at a time.
package consolidate

import (
	"fmt"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/store"
)

// A shard is one store of the backup.
type shard struct {
	*store.Store
	// sessions are its clients' sessions, and the stubs of those that have left.
	sessions []*store.Saved
	// outbound has its outbound queues, by the shard that each is for.
	outbound map[uint32]*session.Session
}

// Merge is a [store.Merge].
func Merge(into *store.Store, stores []*store.Store) error {
	out, rows := newOutput(into), make(sharedRows)
	shards := make([]*shard, len(stores))
	for i, each := range stores {
		var err error
		if shards[i], err = load(each, rows, out); err != nil {
			return fmt.Errorf("shard %d: %w", each.Shard(), err)
		}
	}
	if err := rows.write(out); err != nil {
		return err
	}
	if err := mergeSessions(shards, out); err != nil {
		return err
	}
	return out.commit()
}

func load(from *store.Store, rows sharedRows, out *output) (*shard, error) {
	s, own := &shard{Store: from, outbound: make(map[uint32]*session.Session)}, make(sharedRows)
	counters, err := from.Load(store.Visitor{
		Row: own.addRow, Retained: own.retainedIn(from),
		Session: func(saved *store.Saved) error {
			switch queue := &saved.Session; {
			case queue.Outbound != nil:
				s.outbound[queue.Outbound.Shard] = queue
			case queue.SessionID == session.ID{}: // It would pass for the same session as any other without one.
				return fmt.Errorf("the session of client %q has no id in the cluster", queue.ClientID)
			default:
				s.sessions = append(s.sessions, saved)
			}
			return nil
		},
	})
	rows.keepLatest(own)
	out.counters.LastSeq = max(out.counters.LastSeq, counters.LastSeq)
	out.counters.LastTerm = max(out.counters.LastTerm, counters.LastTerm)
	return s, err
}

// eachQueued visits the entries of one of the shard's queues, lane by lane.
func (s *shard) eachQueued(queue *session.Session, visit func(session.Entry) error) error {
	for offset := 0; offset < queue.Queue.Len(); {
		page := queue.Queue.Look(offset, 0).Page // Load has left them all in the store.
		entries, err := s.ReadPage(session.LaneID{Session: queue.Key, Lane: page.Lane}, page.From, page.End)
		if err != nil {
			return fmt.Errorf("shard %d: %w", s.Shard(), err)
		}
		for _, entry := range entries {
			if err := visit(entry); err != nil {
				return err
			}
		}
		offset += len(entries)
	}
	return nil
}
