package session

import (
	"cmp"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Line is the same for all the sessions that have replaced one another by clean starts:
// it is when the first of them was born. It is zero outside a cluster.
func (r *Record) Line() message.Time { return cmp.Or(r.Replaces, r.SessionID.Born) }

// A Merge marks a session that is giving its messages to another of the same client.
type Merge struct {
	// Into is the other session's first id, and Line is its line.
	Into ID           `json:"into"`
	Line message.Time `json:"line"`
	// Seq is the place that the next message takes in the other's queue.
	Seq uint64 `json:"seq"`
}

// BeginMerge keeps places in the queue for another session's messages, behind those that
// it has and ahead of those that are yet to come.
func (s *Session) BeginMerge() *Merge {
	m := &Merge{Into: s.SessionID.Base(), Line: s.Line(), Seq: s.Queue.nextSeq}
	s.Queue.nextSeq += lateRoom
	return m
}
